from pathlib import Path

import pytest

from gpu_runbooks import settings
from gpu_runbooks.errors import BadInput
from gpu_runbooks.settings.sections import read_secret


def load(folder, text):
    (folder / "config.yml").write_text(text)
    return settings.load(folder / "config.yml")


def test_paths_are_relative_to_the_file_and_its_ansible_cfg_is_used(tmp_path):
    site = tmp_path / "site"
    site.mkdir()
    for name in ("hosts", "ansible.cfg"):
        (site / name).touch()
    read = load(site, "inventory: hosts\nstate_dir: state\n")
    assert (read.inventory, read.state_dir, read.ansible_config) == (
        [site / "hosts"],
        site / "state",
        site / "ansible.cfg",
    )


def test_an_empty_file_gives_the_defaults(tmp_path):
    assert load(tmp_path, "# nothing yet\n").model_dump() == settings.Settings().model_dump()


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        ("mode: always", "mode: "),
        ("mod: auto", "mod: no such field"),
        ("changes: {bios: {task: a.yml}}", "changes.bios.task: no such field; there are tasks, then"),
        ("changes: {tasks: {task: a.yml}}", "changes.tasks.task: no such field; there are tasks, then"),
        ("modes: [{mode: auto, group: a}]", "modes.0.group: no such field; there are mode, groups"),
        ("fleet:\n\xa0\xa0breaker: 5", r"'\\xa0\\xa0breaker': no such field"),
        ("inventory: missing.yml", "inventory.0: .*missing.yml does not exist"),
        ("group: gpu*", "group: "),
        ("playbook_timeout: soon", "playbook_timeout: "),
        ("state_dir: ''", "state_dir: "),
        ("version: 2", "version: .*upgrade"),
        ("- mode", "expected an object"),
        ("prometheus: {url: 'http://p', nccl_time: step_seconds}", "prometheus.nccl_time: .*picks its series"),
        ("prometheus: {url: 'http://p', labels: ['a\"b']}", "prometheus.labels"),
        ("prometheus: {url: 'http://p', window: 30d}", "prometheus.window"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, saying):
    with pytest.raises(BadInput, match=saying):
        load(tmp_path, text)


def test_times_as_people_write_them(tmp_path):
    read = load(
        tmp_path, "approval_expiry: 4h\nfleet: {breaker_window: 600}\nnotifications: {digest_at: 8:30}\nservice:\n"
    )
    assert (read.approval_expiry, read.fleet.breaker_window, str(read.notifications.digest_at)) == (
        14400,
        600,
        "08:30:00",
    )


def test_a_token_in_place_of_its_file_is_not_shown(tmp_path):
    with pytest.raises(BadInput, match="expected the path of a file") as refusal:
        read_secret(load(tmp_path, "service: {token_file: hunter2}").service.token_file, "service.token_file")
    assert "hunter2" not in str(refusal.value)


def test_a_secrets_file_that_never_ends_is_refused():
    with pytest.raises(BadInput, match="must hold one line"):
        read_secret(Path("/dev/zero"), "service.token_file")


def test_the_database_url_can_be_in_a_file_and_then_outranks_the_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_RUNBOOKS_DATABASE_URL", "postgresql://other/runbooks")
    with pytest.raises(BadInput, match="database_url_file: expected the path of a file"):
        load(tmp_path, "database_url_file: url")
    (tmp_path / "url").write_text("postgresql://db/runbooks\r\n")
    read = load(tmp_path, "database_url_file: url")
    assert (read.database_url.get_secret_value(), read.is_database_in_file) == ("postgresql://db/runbooks", True)
    with pytest.raises(BadInput, match="not both"):
        load(tmp_path, "{database_url_file: url, database_url: 'postgresql://db/runbooks'}")
