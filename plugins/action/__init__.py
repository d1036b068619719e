"""Ansible's main process imports this package while it parses a play, so the guard is in place before any task."""

from ..plugin_utils.ansible_compat import dropped_tasks

dropped_tasks.install_guard()
