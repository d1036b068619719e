"""Ansible skips a play that matches no host, and exits 0. Ours fail."""

import pytest
import yaml

from tests.support.commands import ROOT, SCRIPTS, execute

INVENTORY = {
    "gpu_nodes": {"hosts": {"gpu01": None, "gpu02": None}},
    "prometheus": {"hosts": {"head": None}},
    "empty": {"hosts": {}},
}


@pytest.fixture
def play(tmp_path):
    (tmp_path / "hosts.yml").write_text(yaml.safe_dump(INVENTORY))

    def play(name, arguments):
        done = execute(SCRIPTS / "ansible-playbook", ROOT / f"playbooks/{name}.yml", *arguments.split())
        return done.returncode, " ".join((done.stdout + done.stderr).split())

    return play


@pytest.mark.parametrize("file", sorted(ROOT.glob("playbooks/*.yml")), ids=lambda file: file.stem)
def test_each_playbook_checks_its_hosts_first(file):
    assert yaml.safe_load(file.read_text())[0]["hosts"].startswith("{{ lookup('gpu.runbooks.hosts', ")


@pytest.mark.parametrize(
    ("name", "arguments", "said"),
    [
        ("gpu_reset", "--limit gpu01", "the inventory has no host at all"),
        ("maintain", "-i hosts.yml -e runbook_group=empty", "group 'empty' is empty"),
        ("health_check", "-i hosts.yml -e runbook_group=gpu_node", "no group or host 'gpu_node'"),
        ("investigate", "-i hosts.yml --limit head", "--limit 'head' leaves no host of 'gpu_nodes'"),
        ("deploy_monitoring", "-i hosts.yml --tags export --limit head", "leaves no host of 'localhost'"),
        ("deploy_monitoring", "-i head,", "no group or host 'gpu_nodes'"),
        ("deploy_monitoring", "-i hosts.yml --tags grafana", "no group or host 'grafana'"),
        ("deploy_monitoring", "-i hosts.yml -e monitoring_grafana_hosts=graf", "no group or host 'graf'"),
        ("deploy_monitoring", "-i hosts.yml --tags prometheus -e runbook_group=gpus", "no group or host 'gpus'"),
        ("deploy_monitoring", "-i hosts.yml --tags exporter --limit head", "leaves no host of 'gpu_nodes'"),
    ],
)
def test_a_playbook_that_would_reach_no_host_fails_and_says_why(play, name, arguments, said):
    status, output = play(name, arguments)
    assert (status != 0, said in output, "TASK" in output) == (True, True, False), output


@pytest.mark.parametrize(
    ("name", "arguments", "said"),
    [
        ("doctor", "-i hosts.yml -e runbook_group=gpu*:!gpu01 --limit gpu02,head --list-hosts", "hosts (1): gpu02"),
        ("doctor", "--syntax-check", "doctor.yml"),
        ("deploy_monitoring", "-i hosts.yml --limit head --list-hosts", "hosts (1): head"),
        ("deploy_monitoring", "--tags export --list-hosts", "hosts (1): localhost"),
    ],
)
def test_a_pattern_an_optional_play_and_a_syntax_check_still_pass(play, name, arguments, said):
    status, output = play(name, arguments)
    assert (status, said in output) == (0, True), output
