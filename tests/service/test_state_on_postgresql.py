"""One settings file has one database with PostgreSQL too, and a lost one is not taken for a new one."""

import pytest
from sqlalchemy import text

from gpu_runbooks.settings import load
from gpu_runbooks.store.database import Store, StoreDown
from tests.support.in_process import command
from tests.support.released import restore_sqlite
from tests.unit.test_state import CONFIG, databases, paused


def test_a_login_without_the_services_variable_is_refused(postgresql, monkeypatch, tmp_path):
    CONFIG.write_text("mode: auto")
    monkeypatch.setenv("GPU_RUNBOOKS_DATABASE_URL", postgresql.new_database())
    Store.for_repairs(load(None)).check()
    monkeypatch.delenv("GPU_RUNBOOKS_DATABASE_URL")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "root"))
    assert "GPU_RUNBOOKS_DATABASE_URL, which sudo drops" in command("pause", status=2)["error"]
    assert databases(tmp_path) == []


def test_a_database_that_was_emptied_is_lost(postgresql):
    CONFIG.write_text(f"state_dir: state\ndatabase_url: {postgresql.new_database()}")
    running = Store.for_repairs(load(None))
    command("pause")
    running.check()
    assert "is in order" in command("database", "new", status=2)["error"]
    with running.engine.begin() as connection:
        connection.execute(text("DROP SCHEMA public CASCADE; CREATE SCHEMA public"))
    with pytest.raises(StoreDown):
        running.check()
    assert "has been emptied" in command("resume", status=2)["error"]
    command("database", "new")
    assert paused(Store.for_repairs(load(None))) == ["fleet"]


def test_a_move_from_sqlite_keeps_the_pauses_and_the_open_breakers(postgresql, tmp_path):
    restore_sqlite(tmp_path / "state")
    CONFIG.write_text(f"state_dir: state\ndatabase_url: {postgresql.new_database()}")
    store = Store.for_repairs(load(None))
    with store.reading() as tx:
        assert (tx.pauses.active()[0].comment, list(tx.breakers.open())) == ("firmware", ["fleet"])


def test_database_move_takes_every_row_along_and_new_ids_go_on_from_there(postgresql, tmp_path):
    restore_sqlite(tmp_path / "state")
    CONFIG.write_text("state_dir: state")
    assert "name the new database first" in command("database", "move", status=2)["error"]
    before = [command(*it) for it in (("incidents",), ("audit",), ("show", "1"))]
    with Store.of(load(None)).writing() as tx:
        tx.heartbeat.record(load(None))
    CONFIG.write_text(f"state_dir: state\ndatabase_url: {postgresql.new_database()}")
    assert "Stop it first" in command("database", "move", status=2)["error"]
    with Store.in_folder(tmp_path / "state").writing() as tx:
        tx.heartbeat.record(None)
        for it in tx.incidents.unresolved():
            tx.incidents.change(it.id, claim=None)
    assert command("database", "move")["rows"] > 20
    assert [command(*it) for it in (("incidents",), ("audit",), ("show", "1"))] == before
    assert command("pause", "--comment", "new")["pauses"]
    assert "no SQLite database" in command("database", "move", status=2)["error"]
    assert len(list((tmp_path / "state").glob("moved-*.db"))) == 1
