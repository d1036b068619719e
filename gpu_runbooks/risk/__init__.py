"""Which nodes are likeliest to fail next week, and why."""
