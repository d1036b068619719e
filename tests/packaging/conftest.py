import pytest


@pytest.fixture
def quick_playbooks():
    """No caches: each installation must pack its own modules."""
