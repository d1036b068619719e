"""The report's queries, with this folder's `store`."""

from tests.unit.test_report_of_the_runner import *  # noqa: F403
