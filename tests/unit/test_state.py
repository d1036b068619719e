"""One settings file has one database, whoever runs the command, and a lost one is never taken for a new one."""

import os
import pwd
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma.cases import Case, CaseStore
from gpu_runbooks.errors import BadInput
from gpu_runbooks.settings import Settings, load
from gpu_runbooks.settings.file import DATABASE_FILE
from gpu_runbooks.store.database import Store, StoreDown
from tests.support.fleet import Fleet
from tests.support.in_process import command
from tests.support.released import CASE, read, restore_sqlite

SERVICE, STRANGER = 64001, 64002
CONFIG = Path("gpu-runbooks.yml")
DAMAGE = {
    "deleted": Path.unlink,
    "emptied": lambda file: os.truncate(file, 0),
    "cut to a byte": lambda file: os.truncate(file, 1),
    "cut short": lambda file: os.truncate(file, 8192),
    "overwritten": lambda file: file.write_text("no database" * 99),
}
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be several users")


def paused(store):
    with store.reading() as tx:
        return [it.scope for it in tx.pauses.active()]


def databases(folder):
    return list(folder.rglob(DATABASE_FILE))


@pytest.fixture
def log_in(tmp_path, monkeypatch):
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.delenv("SUDO_USER", raising=False)

    def log_in(name):
        monkeypatch.setenv("HOME", str(tmp_path / name))
        return tmp_path / name / ".local/state/gpu-runbooks"

    return log_in


@pytest.fixture
def machine(monkeypatch):
    """A folder that other users can reach, with the settings and the home of the service's user."""
    monkeypatch.delenv("XDG_STATE_HOME")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        for user in (0, SERVICE, STRANGER):
            (folder / str(user)).mkdir()
            os.chown(folder / str(user), user, user)
        config = folder / str(SERVICE) / CONFIG
        config.write_text("mode: auto\n")
        os.chown(config, SERVICE, SERVICE)
        monkeypatch.setattr(
            pwd, "getpwuid", lambda uid: pwd.struct_passwd(("u", "", uid, uid, "", f"{name}/{uid}", ""))
        )
        monkeypatch.setenv("GPU_RUNBOOKS_CONFIG", str(config))
        monkeypatch.setenv("HOME", str(folder / "0"))
        # Whatever is imported late is imported now, while its files can be read.
        command("audit")
        yield config


@contextmanager
def being(user):
    home = os.environ["HOME"]
    os.environ["HOME"] = pwd.getpwuid(user).pw_dir
    os.setresuid(user, user, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)
        os.environ["HOME"] = home


@pytest.mark.parametrize("written", ["mode: auto", "state_dir: ~/gpu/state"])
@pytest.mark.parametrize("is_service_first", [True, False])
def test_a_pause_from_another_login_stops_the_service(log_in, tmp_path, written, is_service_first):
    CONFIG.write_text(written)
    if is_service_first:
        log_in("service")
        Store.for_repairs(load(None)).prepare()
    log_in("root")
    command("pause")
    cases = load(None).rma_dir
    log_in("service")
    fleet = Fleet(Store.for_repairs(load(None)))
    fleet.break_and_work("n1")
    assert (fleet.acts, fleet.incident().reason, len(databases(tmp_path))) == ({}, "paused", 1)
    assert load(None).rma_dir == cases


def test_the_settings_file_may_be_reached_by_another_path(log_in, tmp_path):
    CONFIG.write_text("mode: auto")
    Path("etc").mkdir()
    Path("etc/config.yml").symlink_to(CONFIG.absolute())
    log_in("service")
    service = Store.for_repairs(load(None))
    log_in("root")
    command("--config", "etc/config.yml", "pause")
    assert paused(service) == ["fleet"]


def test_the_releases_database_becomes_everyones(log_in, tmp_path):
    CONFIG.write_text("mode: auto")
    restore_sqlite(log_in("service"))
    service = Store.for_repairs(load(None))
    assert paused(service) == ["fleet", "node n3"]
    log_in("root")
    command("resume", "--pause", "1")
    command("breaker", "reset", "--trip", "1")
    with service.reading() as tx:
        assert tx.breakers.open() == {}
    assert (paused(service), len(databases(tmp_path))) == (["node n3"], 1)


def test_the_service_does_not_leave_its_old_database_for_one_that_another_login_began(log_in):
    CONFIG.write_text("mode: auto")
    old = log_in("service")
    restore_sqlite(old)
    log_in("another")
    command("pause")
    log_in("service")
    with pytest.raises(BadInput, match=f"and {old} have a database. Set state_dir"):
        Store.for_repairs(load(None))


def test_without_the_settings_file_a_control_is_refused_where_nothing_has_run(log_in, tmp_path):
    log_in("root")
    for control in (["pause"], ["resume"], ["breaker", "reset"]):
        assert "sudo drops GPU_RUNBOOKS_CONFIG" in command(*control, status=2)["error"]
    assert databases(tmp_path) == []
    service = Store.for_repairs(Settings())
    with service.writing() as tx:
        tx.heartbeat.record(Settings())
    command("pause")
    assert paused(service) == ["fleet"]


def test_the_containers_variable_holds_for_every_login(log_in, monkeypatch, tmp_path):
    CONFIG.write_text("mode: auto")
    monkeypatch.setenv("GPU_RUNBOOKS_STATE_DIR", str(tmp_path / "volume"))
    log_in("root")
    command("pause")
    monkeypatch.delenv("GPU_RUNBOOKS_STATE_DIR")
    command("pause")
    assert databases(tmp_path) == [tmp_path / "volume" / DATABASE_FILE]


@needs_root
@pytest.mark.parametrize("first", ["the release", "the service", "root"])
def test_what_root_writes_stays_the_service_users(machine, first):
    state = machine.parent / ".local/state/gpu-runbooks"
    with being(SERVICE):
        if first == "the service":
            Store.for_repairs(load(machine)).prepare()
    if first == "the release":
        restore_sqlite(state)
        for path in machine.parent.rglob("*"):
            os.chown(path, SERVICE, SERVICE)
    command("pause")
    case = Case.from_dict(read(CASE) | {"stage": "filed"})
    with being(SERVICE):
        CaseStore(load(machine).rma_dir).save(case)
    command("rma", "number", case.id, "RMA-1")
    assert {it.stat().st_uid for it in (state, *state.rglob("*"))} == {SERVICE}
    with being(SERVICE):
        assert "fleet" in paused(Store.for_repairs(load(machine)))
        command("pause", "--comment", "it can still write")
        assert command("rma", "close", case.id)["cases"][0]["vendor_number"] == "RMA-1"
    assert databases(machine.parent.parent) == [state / DATABASE_FILE]


@needs_root
@pytest.mark.parametrize("has_run", [True, False])
def test_a_login_that_may_not_write_gets_an_error_and_no_database(machine, has_run):
    with being(SERVICE):
        if has_run:
            Store.for_repairs(load(machine)).prepare()
    with being(STRANGER):
        for arguments in [["pause"], *[["incidents"], ["rma", "list"]] * has_run]:
            assert command(*arguments, status=2)["error"].startswith("state_dir: ")
    assert len(databases(machine.parent.parent)) == has_run


@needs_root
def test_root_does_not_guess_between_its_own_old_database_and_the_service_users(machine):
    for home in (Path.home(), machine.parent):
        restore_sqlite(home / ".local/state/gpu-runbooks")
    assert "have a database. Set state_dir" in command("pause", status=2)["error"]


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_lost_database_stops_everything_until_a_person_starts_afresh(damage, tmp_path):
    CONFIG.write_text("state_dir: state")
    running = Store.for_repairs(load(None))
    command("pause")
    running.check()
    assert "is in order" in command("database", "new", status=2)["error"]
    DAMAGE[damage](tmp_path / "state" / DATABASE_FILE)
    for attempt in (running.check, lambda: paused(running), lambda: Store.for_repairs(load(None)).prepare()):
        with pytest.raises(StoreDown):
            attempt()
    for arguments in (["resume"], ["pause"], ["incidents"]):
        assert "`gpu-runbooks database new`" in command(*arguments, status=2)["error"]

    command("database", "new")
    assert len(list(tmp_path.glob("state/damaged-*"))) == (damage != "deleted")
    with pytest.raises(StoreDown, match="restart it"):
        running.check()
    restarted = Store.for_repairs(load(None))
    assert paused(restarted) == ["fleet"]
    assert (command("resume"), paused(restarted)) == ({"pauses": []}, [])


def test_the_releases_database_is_not_new_once_emptied(tmp_path):
    restore_sqlite(tmp_path / "state")
    os.truncate(tmp_path / "state" / DATABASE_FILE, 0)
    with pytest.raises(StoreDown, match="has been emptied"):
        Store.in_folder(tmp_path / "state").prepare()


def test_a_linked_folder_that_is_gone_is_a_lost_database(log_in):
    CONFIG.write_text("mode: auto")
    state = log_in("service")
    command("pause")
    shutil.rmtree(state)
    assert "is gone" in command("resume", status=2)["error"]
    assert [it["scope"] for it in command("database", "new")["pauses"]] == ["fleet"]


def test_a_running_service_does_not_take_up_a_database_that_a_command_has_made_in_its_place(tmp_path):
    CONFIG.write_text("state_dir: state")
    running = Store.for_repairs(load(None))
    command("pause")
    running.check()
    shutil.rmtree(tmp_path / "state")
    command("database", "new")
    with pytest.raises(StoreDown, match="another database"):
        paused(running)


def test_a_backup_that_is_put_back_is_used_at_once(tmp_path):
    fleet = Fleet(Store.in_folder(tmp_path))
    fleet.control.pause("fleet", None)
    backup = shutil.copy(tmp_path / DATABASE_FILE, tmp_path / "backup")
    (tmp_path / DATABASE_FILE).unlink()
    with pytest.raises(StoreDown):
        fleet.report("n1")
    backup.rename(tmp_path / DATABASE_FILE)
    fleet.store.check()
    assert (fleet.report("n1").stored, paused(fleet.store)) == (1, ["fleet"])


def test_status_gives_the_mode_of_the_running_service_and_not_of_the_edited_file():
    Path("hosts").write_text("[gpu_nodes]\nn1\n")
    CONFIG.write_text("inventory: hosts\nmode: observe")
    for running, mode in ((Settings(mode="auto"), "auto"), (None, "observe")):
        with Store.of(load(None)).writing() as tx:
            tx.heartbeat.record(running)
        assert command("status")["mode"] == mode


@pytest.mark.parametrize("is_left_empty", [False, True])
def test_a_named_folder_that_is_wiped_is_a_lost_database_and_another_folder_is_not(tmp_path, is_left_empty):
    CONFIG.write_text("state_dir: state")
    command("pause")
    shutil.rmtree(tmp_path / "state")
    if is_left_empty:
        (tmp_path / "state").mkdir()
    with pytest.raises(StoreDown, match="is gone"):
        Store.for_repairs(load(None)).prepare()
    assert "is gone" in command("incidents", status=2)["error"]
    assert [it["scope"] for it in command("database", "new")["pauses"]] == ["fleet"]
    CONFIG.write_text("state_dir: elsewhere")
    assert paused(Store.for_repairs(load(None))) == []
