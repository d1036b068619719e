"""The console's own tests, with this folder's `store`."""

from tests.unit.test_console import *  # noqa: F403
