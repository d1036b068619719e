"""The operator's console: pages that `serve` renders, behind sign-in."""
