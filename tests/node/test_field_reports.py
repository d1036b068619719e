"""Ways in which repairs have gone wrong at other sites, where it takes a node's log and ledger to show them."""

import os
from dataclasses import replace

import pytest

from ansible_collections.gpu.runbooks.plugins.action.step import ActionModule
from ansible_collections.gpu.runbooks.plugins.module_utils.base.probe import ProcessId
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import conclusion
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.ledger import load_ledger
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason, Stop
from gpu_runbooks.engine.controller import Controller
from gpu_runbooks.executors.executor import PlayResult
from gpu_runbooks.executors.local import LocalExecutor
from gpu_runbooks.inventory.hosts import Inventory
from gpu_runbooks.model.signal import Signal
from gpu_runbooks.settings import Settings
from tests.support.fleet import POWER_CYCLE, REBOOT, RESET
from tests.support.node import stops

HERE = ProcessId.of(os.getpid())
DEAD, ELSEWHERE = replace(HERE, started="1"), replace(HERE, boot_id="another machine")


class OnTheNode(LocalExecutor):
    def run(self, play, observer):
        node = self.node
        if play.playbook == "investigate":
            node.inspect()
            node.fence(node.last_run).query()
            node.outcome = conclusion.conclude("gpu01", node.last_run, {}, "", check_mode=False)
        else:
            node.repair(play.variables["runbook_incident"], runbook=play.playbook)
        return PlayResult({"gpu_runbooks": {"gpu01": node.outcome.to_dict()}})


@pytest.fixture
def alert(node, store):
    def alert(**fields):
        executor, inventory = OnTheNode(Settings(needs_approval=[])), Inventory({"gpu01": []}, [], "gpu_nodes")
        executor.node = node
        driver = Controller(store, executor.settings, inventory, executor)
        (incident,) = driver.handle([Signal(node="gpu01", **fields)], "the sender")
        return incident.state, incident.runbooks

    return alert


def test_a_fault_that_returns_after_each_repair_climbs_from_incident_to_incident(node, alert):
    for rung in (RESET, REBOOT, POWER_CYCLE):
        node.inject("xid119")
        assert alert() == ("recovered", [rung])
    node.inject("xid119")
    node.inspect()
    assert node.last_run.next_runbook == "rma"


def test_a_repair_by_hand_counts_in_the_runners_ladder(node, alert):
    node.inject("xid119")
    assert node.repair() is Reason.REPAIRED
    node.inject("xid119")
    assert (alert(), node.truth["actions"]) == (("recovered", [REBOOT]), ["reset", "reboot"])


def test_a_repair_that_failed_by_hand_is_not_tried_again_by_the_runner(node, alert):
    node.inject("xid79_cold")
    assert node.repair(runbook=REBOOT) is Reason.FAULT_PERSISTS
    assert (alert(), node.truth["actions"]) == (("recovered", [POWER_CYCLE]), ["reboot", "power_cycle"])


def test_a_reboot_that_never_happens_is_an_ending_and_gives_the_lease_back(node):
    node.inject("xid79")
    node.settings.reboot_command = ["logger"]
    assert (node.repair(runbook=REBOOT), node.outcome.held) == (Reason.BOOT_TIMED_OUT, True)
    assert (load_ledger().lease, load_ledger().unvalidated) == (None, None)
    node.inspect()
    assert node.last_run.next_runbook == POWER_CYCLE


def test_a_flood_of_xids_is_one_finding_and_one_reset(node, alert):
    node.inject("xid119")
    with node.change() as machine:
        for line in range(2900):
            machine.log_xid(machine.gpus[3], 95, f"pid={line % 29}, Uncontained")
    assert [finding.code for finding in node.inspect().findings].count(95) == 1
    assert (alert(xid=95), node.truth["actions"]) == (("recovered", [RESET]), ["reset"])


def test_remaps_in_a_row_do_not_climb_the_ladder(node, alert):
    for _ in range(3):
        node.inject("remap_pending")
        assert alert(xid=63) == ("recovered", ["page_retirement"])


def test_the_exporter_is_restarted_and_its_stuck_gauge_repairs_nothing(node, alert):
    node.inject("xid119")
    assert [alert(xid=119), alert(xid=119)] == [("recovered", [RESET]), ("no_action", [])]
    order = ["stop dcgm-exporter", "--gpu-reset", "start dcgm-exporter"]
    assert [words for command in node.machine.commands for words in order if words in command] == order


@pytest.mark.parametrize(
    ("logged", "alerted", "ending"), [((62, 45), 45, ("recovered", [RESET])), ((45,), 79, ("no_action", []))]
)
def test_the_nodes_log_chooses_the_runbook_and_not_the_alerts_code(node, alert, logged, alerted, ending):
    node.settings.xid_stale_after = 600
    with node.change() as machine:
        for code in logged:
            machine.log_xid(machine.gpus[3], code, "pid=1")
    assert alert(fault="xid", xid=alerted) == ending


class Begin(ActionModule):
    """The controller's half of the first step, with the node's half in this process."""

    def __init__(self, node):
        self.node = node

    def _execute(self, arguments, variables):
        try:
            self.node.begin(self.node.new_run("7"), dead_run=arguments.get("dead_run"))
        except Stop as stop:
            return stop.as_result()
        return {}


@pytest.mark.parametrize(
    ("owner", "incident", "supersedes", "is_taken"),
    [
        pytest.param(ELSEWHERE, "7", "7", True, id="its own incident's"),
        pytest.param(ELSEWHERE, "8", "7", False, id="another incident's"),
        pytest.param(ELSEWHERE, "7", "", False, id="not asked to"),
        pytest.param(HERE, "7", "7", False, id="provably alive"),
        pytest.param(DEAD, "8", "", True, id="provably dead"),
    ],
)
def test_whose_lease_is_taken_over(node, owner, incident, supersedes, is_taken):
    node.inject("xid119")
    earlier = node.fenced(replace(node.new_run(), incident=incident), controller=owner)
    result = Begin(node)._step({"settings": {"supersedes": supersedes}}, {})
    expected = (None, node.last_run.id) if is_taken else ("lease_held", earlier.id)
    assert (result.get("stop_reason"), load_ledger().lease.run) == expected
    if is_taken:
        with stops(Reason.LEASE_LOST):
            node.reset(earlier)
    assert node.truth["actions"] == []
