"""Takes each guard out of a copy of the tree, and sees that a test then fails. See docs/testing.md."""
