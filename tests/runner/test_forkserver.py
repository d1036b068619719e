"""A playbook that the fork server starts behaves like one started as an ordinary process."""

import json
import os
import re
import signal
import sys
from pathlib import Path

import ptyprocess
import pytest
import yaml
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible.template import is_trusted_as_template

from gpu_runbooks.executors.executor import Play, PlayObserver
from gpu_runbooks.executors.forkserver import compact_inventory
from gpu_runbooks.executors.local import LocalExecutor
from gpu_runbooks.lab.fleet import Lab
from gpu_runbooks.settings import load
from tests.support.commands import break_node, execute, hook, machine, set_variables, until

COLD = "starts slowly"


def diagnose(executor):
    result = executor.run(Play("investigate", ["gpu01"]), PlayObserver())
    assert COLD not in result.output
    return result.artifacts["gpu_runbooks"]["gpu01"]["run"]["diagnosis"]


def verdict_of(executor):
    return diagnose(executor)["verdict"]


def test_one_process_serves_until_the_inventory_changes_and_leaves_nothing_behind(lab):
    executor = LocalExecutor(load(lab.config))
    assert verdict_of(executor) == "healthy"
    first, folder = executor._server._process, executor._server.folder
    assert (verdict_of(executor), executor._server._process) == ("healthy", first)
    lab.inventory.write_text(lab.inventory.read_text().replace("vars:\n", "vars:\n        runbook_expected_gpus: 9\n"))
    assert "8 of 9" in str(diagnose(executor)["findings"])
    set_variables(lab, runbook_expected_gpus=10)
    assert "8 of 10" in str(diagnose(executor)["findings"])
    until(lambda: first.returncode is not None and not folder.exists(), 20)


def test_an_untested_ansible_core_gets_no_server_and_the_same_repair(tmp_path, monkeypatch):
    def repair(name):
        lab = Lab.create(tmp_path / name, nodes=1)
        break_node(lab, "xid119")
        # A setting from each source that the server loads ahead, or that each fork must read again.
        lab.inventory.write_text(lab.inventory.read_text().replace("vars:\n", "vars:\n        from_inventory: a\n"))
        text = "{{ from_inventory }} {{ from_host_vars }} {{ ansible_forks }} {{ ansible_limit is defined }}"
        hooks = hook(tmp_path, "hook", {"ansible.builtin.debug": {"msg": f"saw {text}"}})
        set_variables(lab, from_host_vars="b", runbook_before_drain=hooks)
        executor = LocalExecutor(load(lab.config))
        result = executor.run(Play("gpu_reset", ["gpu01"]), PlayObserver())
        assert "saw a b 7 True" in result.output, result.output
        outcome = result.artifacts["gpu_runbooks"]["gpu01"]
        trace = re.findall(r"^(TASK \[.*\]|(?:ok|changed|skipping|fatal): \[.*?\])", result.output, re.MULTILINE)
        return (COLD in result.output, executor._server._process is None), (outcome["reason"], lab.show(), trace)

    (tmp_path / "home/.ansible.cfg").write_text("[defaults]\nforks = 7\ninternal_poll_interval = 0.005\n")
    warm_is_cold, warm = repair("warm")
    monkeypatch.setattr("ansible.release.__version__", "2.99.0")
    cold_is_cold, cold = repair("cold")
    assert (warm_is_cold, cold_is_cold) == ((False, False), (True, True))
    assert (warm[0], warm[1]["gpu01"]["actions"], len(warm[2]) > 20) == ("repaired", ["reset"], True)
    assert warm == cold


@pytest.mark.parametrize(("version", "delay"), [(ptyprocess.__version__, 0), ("0.99.0", 0.1)])
def test_the_delay_after_a_playbook_is_skipped_only_on_the_tested_ptyprocess(version, delay):
    # In a process of its own, because the change is to the class.
    program = f"""
import ptyprocess
from gpu_runbooks.executors.forkserver.process import skip_pty_close_delay
ptyprocess.__version__ = {version!r}
skip_pty_close_delay()
child = ptyprocess.PtyProcess.spawn(["true"])
before = child.delayafterclose
child.wait()
print(before, child.delayafterclose)
"""
    assert execute(sys.executable, "-c", program).stdout == f"0.1 {delay}\n"


def test_a_dynamic_inventory_is_asked_for_each_playbook(lab, tmp_path):
    group, listing = yaml.safe_load(lab.inventory.read_text())["all"]["children"]["gpu_nodes"], tmp_path / "listing"
    (tmp_path / "hosts.py").write_text(f"#!{sys.executable}\nprint(open({str(listing)!r}).read())\n")
    (tmp_path / "hosts.py").chmod(0o755)
    executor = LocalExecutor(load(lab.config).model_copy(update={"inventory": [tmp_path / "hosts.py"]}))
    for gpus, verdict in ((8, "healthy"), (9, "faulty")):
        nodes = {"hosts": ["gpu01"], "vars": {**group["vars"], "runbook_expected_gpus": gpus}}
        listing.write_text(json.dumps({"gpu_nodes": nodes, "_meta": {"hostvars": group["hosts"]}}))
        assert verdict_of(executor) == verdict


def test_a_playbook_still_runs_if_the_process_dies_and_the_next_gets_a_new_one(lab):
    executor = LocalExecutor(load(lab.config))
    executor.get_ready()
    # As if it died just after it had been found alive.
    executor._server.is_current = lambda _: True
    executor._server._process.kill()
    result = executor.run(Play("investigate", ["gpu01"]), PlayObserver())
    assert COLD in result.output
    assert result.artifacts["gpu_runbooks"]["gpu01"]["reason"] == "diagnosed"
    del executor._server.is_current
    assert verdict_of(executor) == "healthy"


def test_a_stop_is_checked_for_again_and_again_during_one_quiet_task(lab, tmp_path):
    break_node(lab, "xid119")
    running, checks = tmp_path / "running", []
    quiet = {"raw": f"touch '{running}'; sleep 4; rm '{running}'"}
    set_variables(lab, runbook_before_drain=hook(tmp_path, "quiet", quiet))

    class Stopper(PlayObserver):
        def should_stop(self):
            checks.append(running.exists())
            return sum(checks) >= 2

    assert LocalExecutor(load(lab.config)).run(Play("gpu_reset", ["gpu01"]), Stopper()).killed
    assert machine(lab).actions == []


@pytest.mark.parametrize("how", ["stopped", "killed"])
def test_a_playbook_that_is_ended_takes_no_further_step(lab, how):
    break_node(lab, "xid119", "stuck_job")
    executor, owners = LocalExecutor(load(lab.config)), []

    class Stopper(PlayObserver):
        def should_stop(self):
            if machine(lab).drain_reason and not owners:
                ledger = json.loads((lab.node("gpu01") / "root/var/lib/gpu-runbooks/ledger.json").read_text())
                owners.append(ledger["lease"]["owner"]["pid"])
                if how == "killed":
                    os.kill(owners[0], signal.SIGKILL)
            return bool(owners) and how == "stopped"

    result = executor.run(Play("gpu_reset", ["gpu01"]), Stopper())
    assert (result.killed, result.artifacts) == (True, {})
    until(lambda: not Path(f"/proc/{owners[0]}").exists(), 5)


def test_the_compact_inventory_keeps_every_value_and_which_ones_may_be_templates(tmp_path):
    variables = "{rack: r1, same: r1, count: 8, twice: '{{ count * 2 }}', raw: !unsafe '{{ 1 }}', word: !unsafe r1}"
    source = tmp_path / "inventory.yml"
    source.write_text(f"all: {{children: {{gpu_nodes: {{vars: {{list: [a, b]}}, hosts: {{gpu01: {variables}}}}}}}}}")

    def described(inventory):
        (host,) = inventory.get_hosts("gpu_nodes")
        values = inventory.groups["gpu_nodes"].get_vars() | host.get_vars()
        return {name: (it, is_trusted_as_template(it)) for name, it in values.items()}

    compact = described(compact_inventory.read([str(source)]))
    assert compact == described(InventoryManager(DataLoader(), [str(source)]))
    assert [compact[name][1] for name in ("rack", "twice", "raw", "word")] == [True, True, False, False]


def test_an_inventory_whose_groups_overlap_in_a_long_chain_is_read_whole(tmp_path):
    source = tmp_path / "hosts.ini"
    source.write_text("".join(f"[pair{it}]\nnode{it}\nnode{it + 1}\n" for it in range(500)))
    assert len(compact_inventory.read([str(source)]).hosts) == 501
