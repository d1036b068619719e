"""A repair accepts the snapshot of its incident's inspection, but only while the node has not changed."""

import uuid
from dataclasses import replace

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import conclusion
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.ledger import state_file
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from tests.support.commands import contents
from tests.support.node import pass_time

FILE = "recent-evidence.json"


@pytest.fixture
def node(make_node):
    node = make_node()
    node.settings = replace(node.settings, supersedes="7-beef")
    return node


def is_reused(node, runbook="gpu_reset"):
    inspected_at = node.snapshot.taken_at
    node.begin(node.new_run(runbook=runbook, force=True))
    return node.snapshot.taken_at == inspected_at


def log_a_line(node):
    with node.change() as machine:
        machine.log("eth0: link up")


def let_another_run_pass(node):
    evidence, seen = state_file(FILE).read_text(), node.snapshot
    conclusion.finish(node.begin(), Reason.APPROVAL_NEEDED, node.settings)
    state_file(FILE).write_text(evidence)
    node.snapshot = seen


def boot_with_the_same_log(node):
    with node.change() as machine:
        machine.boot_id = str(uuid.uuid4())


CHANGES = {
    "a kernel message": log_a_line,
    "time": lambda node: pass_time(node, 20),
    "another run": let_another_run_pass,
    "a boot": boot_with_the_same_log,
    "another incident": lambda node: setattr(node.settings, "supersedes", "8-beef"),
    "other settings": lambda node: setattr(node.settings, "expected_gpus", 8),
    "a cut-off file": lambda node: state_file(FILE).write_text('{"snapshot": {'),
}


def test_the_repair_that_follows_at_once_does_not_read_the_node_again(node):
    node.inject("xid119")
    node.inspect()
    assert is_reused(node)
    assert not state_file(FILE).exists()


@pytest.mark.parametrize("change", CHANGES)
def test_the_node_is_read_again_after(node, change):
    node.inject("xid119")
    node.inspect()
    CHANGES[change](node)
    assert not is_reused(node)


@pytest.mark.parametrize(
    ("faults", "runbook"),
    [
        ("xid13", "gpu_reset"),
        ("driver_mismatch", "driver_reload"),
        ("mount_hung", "drain_and_reboot"),
        ("xid79 stuck_job", "drain_and_reboot"),
        ("remap_failure", "rma"),
        ("xid119", "burn_in"),
    ],
)
def test_health_a_live_symptom_hung_work_and_a_case_always_rest_on_a_new_reading(node, faults, runbook):
    node.inject(*faults.split())
    node.inspect()
    assert not is_reused(node, runbook)


def test_a_run_by_hand_reads_the_node_itself(node):
    node.settings.supersedes = ""
    node.inject("xid119")
    node.inspect()
    assert not is_reused(node)


def test_a_dry_run_saves_nothing(node):
    node.inject("xid119")
    before = contents(node.root)
    node.inspect(check_mode=True)
    assert contents(node.root) == before


def test_a_fault_that_has_gone_silently_since_is_not_repaired(node):
    node.inject("xid119")
    node.inspect()
    with node.change() as machine:
        machine.gpus[3].wedged, machine.gpus[3].recovery_action = False, 0
    node.repair()
    assert (node.truth["actions"], node.truth["in_service"]) == ([], True)
