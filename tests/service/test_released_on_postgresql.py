"""The database that the release 0c8ad1a wrote on PostgreSQL opens whole."""

import psycopg
import pytest

from tests.support.released import RELEASED
from tests.unit.test_released_formats import CONFIG, TestDatabase, fleet, store, stored  # noqa: F401


@pytest.fixture
def database(postgresql):
    url = postgresql.new_database()
    with psycopg.connect(url) as connection:
        connection.execute((RELEASED / "postgresql.sql").read_text())
    CONFIG.write_text(f"state_dir: state\ndatabase_url: {url}\n")
    return url.replace("postgresql:", "postgresql+psycopg:")
