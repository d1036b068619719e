"""The fork server: a process that has Ansible loaded and forks once for each playbook, to save Ansible's start-up time.

This package holds all of the runner's uses of private parts of Ansible, CPython and ptyprocess.
"""
