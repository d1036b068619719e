"""The ranking's queries, with this folder's `store`."""

from tests.unit.test_risk_store import *  # noqa: F403
