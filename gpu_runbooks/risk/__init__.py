"""Ranks nodes by their chance of failing in the next seven days."""
