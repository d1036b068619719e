"""The web console, which `serve` mounts behind a sign-in."""
