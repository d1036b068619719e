"""The runner's data types: signals, incidents, approvals and reports about a node."""
