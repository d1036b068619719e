"""Tries to lose a node: disturbs many incidents of the real service at every step. See docs/testing.md#fault-run."""
