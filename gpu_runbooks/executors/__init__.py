"""What runs the playbooks: this machine, or AWX."""
