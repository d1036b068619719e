"""The runner uses the site's own Ansible set-up."""

import json
import sys

import pytest
import yaml

from gpu_runbooks.executors.executor import Play, PlayObserver
from gpu_runbooks.executors.local import LocalExecutor
from gpu_runbooks.settings import load
from tests.support.commands import SCRIPTS, cli, execute

SECRET = "correct-horse-battery"


def test_a_dynamic_inventory_with_vault_and_the_sites_ansible_cfg(lab, tmp_path):
    site, group = tmp_path / "site", yaml.safe_load(lab.inventory.read_text())["all"]["children"]["gpu_nodes"]
    (site / "group_vars").mkdir(parents=True)
    host = "gpu01.dc.example"
    listing = {"h100": {"children": ["rack1"]}, "rack1": [host], "_meta": {"hostvars": {host: group["hosts"]["gpu01"]}}}
    (site / "hosts.py").write_text(f"#!{sys.executable}\nprint({json.dumps(listing)!r})\n")
    (site / "hosts.py").chmod(0o755)
    (site / "group_vars/h100.yml").write_text(yaml.safe_dump({**group["vars"], "runbook_expected_gpus": 9}))
    (site / "password").write_text(SECRET)
    execute(
        SCRIPTS / "ansible-vault", "encrypt", "--vault-password-file", site / "password", site / "group_vars/h100.yml"
    )
    # An older copy of the collection on the site's path must not shadow the runner's own.
    (site / "collections/ansible_collections/gpu/runbooks/roles").mkdir(parents=True)
    (site / "ansible.cfg").write_text("[defaults]\ninventory = hosts.py\ncollections_path = collections\n")
    (site / "config.yml").write_text("group: h100\nstate_dir: state\n")

    status, answer = cli(site / "config.yml", "plan", "-", payload={"node": "gpu01"})
    assert status == 2
    assert "inventory: " in answer["error"]

    with (site / "ansible.cfg").open("a") as config:
        config.write("vault_password_file = password\n")
    _, answer = cli(site / "config.yml", "run", "-", payload={"node": "GPU01:9400"})
    assert (answer["incidents"][0]["node"], answer["incidents"][0]["reason"]) == (host, "approval_needed"), answer
    assert "8 of 9" in lab.show()["gpu01"]["drain_reason"]
    assert SECRET.encode() not in (site / "state/gpu-runbooks.db").read_bytes()


def test_host_key_checking_stays_as_the_site_set_it(lab, tmp_path):
    ssh = lab.node("gpu01") / "ssh"
    ssh.write_text(f'#!/bin/sh\necho "$@" > "{tmp_path}/arguments"\nexit 255\n')
    LocalExecutor(load(lab.config)).run(Play("investigate", ["gpu01"]), PlayObserver())
    assert "gpu01" in (tmp_path / "arguments").read_text()
    assert "StrictHostKeyChecking=no" not in (tmp_path / "arguments").read_text()


def test_a_play_that_matches_no_host_gives_no_outcome(lab):
    played = LocalExecutor(load(lab.config).model_copy(update={"group": "nobody"})).run(
        Play("gpu_reset", ["gpu01"]), PlayObserver()
    )
    assert "No host matches" in played.output
    assert played.artifacts == {}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("hosts.yml", f"gpu_nodes:\n\tpassword: {SECRET}\n", "line 2: Tabs"),
        ("hosts.ini", f"[gpu_nodes]\ngpu01 ansible_password='{SECRET}\n", "`ansible-inventory --graph` says why"),
    ],
)
def test_an_inventory_that_does_not_parse_is_explained_without_its_secrets(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    (tmp_path / "config.yml").write_text(f"inventory: {name}\n")
    status, answer = cli(tmp_path / "config.yml", "plan", "-", payload={"node": "gpu01"})
    assert (status, cause in answer["error"], SECRET in answer["error"]) == (2, True, False), answer
