"""Opening and migrating the database."""

import logging
from datetime import datetime

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, text

from gpu_runbooks.errors import BadInput
from gpu_runbooks.settings import Settings
from gpu_runbooks.settings.file import DATABASE_FILE
from gpu_runbooks.store import database, tables
from gpu_runbooks.store.database import Store, StoreDown
from tests.support.fleet import RESET


def test_the_migrations_give_todays_schema(store):
    store.prepare()
    with store.engine.connect() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == str(database.REVISION)


@pytest.mark.parametrize("revision", [1, 2, 3, 4])
def test_an_older_database_is_migrated_whole_and_its_incident_goes_on(store, make_fleet, revision):
    then, old = datetime.fromisoformat("2027-01-04 11:00"), MetaData()
    incident = {"node": "n1", "listens_to": "n1", "state": "waiting", "version": 3, "reason": "jobs_running"}
    attempt = {"runbook": RESET, "owner": {}, "signals_seen": 1, "reason": "jobs_running", "message": "", "phases": {}}
    run = {"runbook": RESET, "fenced": True, "suspects": [{"pci": "0000:3b:00", "uuid": "GPU-1", "serial": "1650"}]}
    rows = {
        "incidents": {**incident, "message": "Waiting.", "opened_at": then, "wake_at": then}
        | ({"is_out": True} if revision > 2 else {}),
        "signals": {"incident_id": 1, "received_at": then, "body": {"node": "n1", "xid": 119}},
        "attempts": {**attempt, "incident_id": 1, "started_at": then, "ended_at": then, "run": run},
    }
    with store.engine.begin() as connection:
        database.migrate(connection, revision)
        old.reflect(connection)
        for table, row in rows.items():
            connection.execute(old.tables[table].insert(), row)
    fleet = make_fleet()
    assert (fleet.incident().signals[0].xid, fleet.incident().is_out, fleet.incident().message) == (
        119,
        True,
        "Waiting.",
    )
    with store.reading() as tx:
        assert [it.id for it in tx.lists.page(9, board="1650")] == [1]
    fleet.fail("n1", is_fenced=True)
    fleet.work()
    assert (fleet.endings(), fleet.acts) == ([("n1", "recovered", "repaired")], {"n1": [RESET]})


def test_a_database_from_a_newer_release_is_refused(store):
    store.prepare()
    with store.engine.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '99'"))
    with pytest.raises(BadInput, match="newer release"):
        Store(store.engine, "it").prepare()


def test_a_broken_file_is_refused_and_left(tmp_path):
    (tmp_path / DATABASE_FILE).write_text("not a database, but long enough to have had a header" * 9)
    with pytest.raises(StoreDown, match=r"state_dir: .* cannot be opened"):
        Store.in_folder(tmp_path).prepare()
    assert (tmp_path / DATABASE_FILE).read_text().startswith("not a database")


@pytest.mark.parametrize("url", ["mysql://a:hunter2@db/x", "hunter2", "postgresql://a:b@hunter2@db/x"])
def test_a_bad_database_url_is_named_without_its_password(url):
    with pytest.raises(BadInput, match="database_url: ") as refusal:
        Store.of(Settings(database_url=url))
    assert "hunter2" not in str(refusal.value)


def test_any_text_can_be_stored_and_what_is_rolled_back_is_not_logged(store, caplog):
    caplog.set_level(logging.WARNING, "gpu_runbooks")
    with store.writing() as tx:
        tx.audit.record("paused", "a\0b\ud800'; --")
    caplog.set_level(logging.INFO, "gpu_runbooks")
    with store.writing() as tx:
        tx.audit.record("opened", "once")

    def fail_after_writing():
        with store.writing() as tx:
            tx.audit.record("resumed", "never")
            raise KeyError

    with pytest.raises(KeyError):
        fail_after_writing()
    with store.reading() as tx:
        assert [entry.detail for entry in tx.audit.latest(None)] == ["a b?'; --", "once"]
    assert [record.fields["action"] for record in caplog.records if record.name.endswith("audit")] == ["opened"]
