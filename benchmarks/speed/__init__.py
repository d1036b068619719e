"""gpu-runbooks against ansible-rulebook on the same lab. docs/speed.md has the method and the figures."""
