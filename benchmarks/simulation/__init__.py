"""Runs the real engine, roles, modules and Slurm client on a simulated clock and host, and disturbs them."""

from . import kernel

# Before the product is imported, since some of its defaults keep a reference to the clock.
kernel.take_over_the_clock()
