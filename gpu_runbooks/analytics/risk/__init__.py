"""Which nodes are the most likely to fail next."""
