"""Playbooks that are forked from the warm process behave as if each were started afresh."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
import yaml

from gpu_runbooks.executors.executor import Play, PlayObserver
from gpu_runbooks.executors.local import LocalExecutor
from gpu_runbooks.settings import load
from tests.support.commands import break_node, machine, set_variables, until

COLD = "starts slowly"


def diagnose(executor):
    played = executor.run(Play("investigate", ["gpu01"]), PlayObserver())
    assert COLD not in played.output
    return played.artifacts["gpu_runbooks"]["gpu01"]["run"]["diagnosis"]


def look(executor):
    return diagnose(executor)["verdict"]


def test_one_process_serves_until_the_inventory_changes_and_leaves_nothing_behind(lab):
    executor = LocalExecutor(load(lab.config))
    assert look(executor) == "healthy"
    first, folder = executor._warm._process, executor._warm.folder
    assert (look(executor), executor._warm._process) == ("healthy", first)
    lab.inventory.write_text(lab.inventory.read_text().replace("vars:\n", "vars:\n        runbook_expected_gpus: 9\n"))
    assert "8 of 9" in str(diagnose(executor)["findings"])
    set_variables(lab, runbook_expected_gpus=10)
    assert "8 of 10" in str(diagnose(executor)["findings"])
    until(lambda: first.returncode is not None and not folder.exists(), 20)


def test_a_dynamic_inventory_is_asked_for_each_playbook(lab, tmp_path):
    group, listing = yaml.safe_load(lab.inventory.read_text())["all"]["children"]["gpu_nodes"], tmp_path / "listing"
    (tmp_path / "hosts.py").write_text(f"#!{sys.executable}\nprint(open({str(listing)!r}).read())\n")
    (tmp_path / "hosts.py").chmod(0o755)
    executor = LocalExecutor(load(lab.config).model_copy(update={"inventory": [tmp_path / "hosts.py"]}))
    for gpus, verdict in ((8, "healthy"), (9, "faulty")):
        nodes = {"hosts": ["gpu01"], "vars": {**group["vars"], "runbook_expected_gpus": gpus}}
        listing.write_text(json.dumps({"gpu_nodes": nodes, "_meta": {"hostvars": group["hosts"]}}))
        assert look(executor) == verdict


def test_a_playbook_still_runs_if_the_process_dies_and_the_next_gets_a_new_one(lab):
    executor = LocalExecutor(load(lab.config))
    executor.get_ready()
    # As if it died just after it had been found alive.
    executor._warm.is_good_for = lambda _: True
    executor._warm._process.kill()
    played = executor.run(Play("investigate", ["gpu01"]), PlayObserver())
    assert COLD in played.output
    assert played.artifacts["gpu_runbooks"]["gpu01"]["reason"] == "diagnosed"
    del executor._warm.is_good_for
    assert look(executor) == "healthy"


@pytest.mark.parametrize("how", ["stopped", "killed"])
def test_a_playbook_that_is_ended_takes_no_further_step(lab, how):
    break_node(lab, "xid119", "stuck_job")
    executor, owners = LocalExecutor(load(lab.config)), []

    class Ender(PlayObserver):
        def should_stop(self):
            if machine(lab).drain_reason and not owners:
                ledger = json.loads((lab.node("gpu01") / "root/var/lib/gpu-runbooks/ledger.json").read_text())
                owners.append(ledger["lease"]["owner"]["pid"])
                if how == "killed":
                    os.kill(owners[0], signal.SIGKILL)
            return bool(owners) and how == "stopped"

    played = executor.run(Play("gpu_reset", ["gpu01"]), Ender())
    assert (played.killed, played.artifacts) == (True, {})
    until(lambda: not Path(f"/proc/{owners[0]}").exists(), 5)
