"""These tests need a real PostgreSQL, and fail without one. .ci/run installs it."""

import pytest

from gpu_runbooks.settings import Settings
from gpu_runbooks.store.database import Store
from tests.support import postgresql as server
from tests.support.service import configure


@pytest.fixture(scope="session")
def postgresql():
    with server.running() as running:
        yield running


@pytest.fixture
def store(postgresql):
    store = Store.of(Settings(database_url=postgresql.new_database()))
    yield store
    store.engine.dispose()


@pytest.fixture(params=["sqlite", "postgresql"])
def either_database(request, lab):
    if request.param == "postgresql":
        configure(lab, database_url=request.getfixturevalue("postgresql").new_database())


@pytest.fixture
def shift():
    """`on_shift` puts the shift in its place, since that exists only while the simulation runs."""
