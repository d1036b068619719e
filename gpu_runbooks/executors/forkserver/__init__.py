"""A process that has Ansible loaded, and forks for each playbook."""
