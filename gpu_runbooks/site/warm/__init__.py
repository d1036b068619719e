"""Starts playbooks as forks of a process that has already loaded Ansible, which takes longer than most of them."""
