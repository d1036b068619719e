"""Ansible imports this in its main process while it parses a play that has one of our steps, so before any task."""

from ..plugin_utils.ansible_compat import dropped_tasks

dropped_tasks.forbid()
