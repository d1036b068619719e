"""/healthz and database_up say whether a signal can be stored."""

import os

import pytest
from sqlalchemy import event

from tests.support.service import alert
from tests.unit.test_api import client, fleet  # noqa: F401


def health(client):  # noqa: F811
    return client.get("/healthz").status_code, "gpu_runbooks_database_up 1.0" in client.get("/metrics").text


@pytest.mark.parametrize("damage", [os.unlink, lambda file: os.truncate(file, 0)], ids=["deleted", "emptied"])
def test_a_lost_database_shows_before_any_signal_comes(fleet, client, damage):  # noqa: F811
    assert health(client) == (200, True)
    damage(fleet.store.folder.database)
    assert health(client) == (503, False)
    assert client.post("/api/v1/alertmanager", json=alert("n1")).status_code == 503


def test_a_database_that_may_not_grow_is_down_until_it_may(fleet, client):  # noqa: F811
    def allow(pages):
        event.listen(fleet.store.engine, "checkout", lambda it, *_: it.execute(f"PRAGMA max_page_count = {pages}"))

    assert health(client) == (200, True)
    allow(1)
    assert client.post("/api/v1/diagnoses", json={"node": "n1", "detail": "x" * 9000}).status_code == 503
    assert health(client) == (503, False)
    allow(9999)
    assert health(client) == (200, True)
