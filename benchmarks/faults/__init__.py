"""Tries to lose a node: many incidents through the real service, disturbed at every step. See docs/fault-run.md."""
