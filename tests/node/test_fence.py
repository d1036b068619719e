import contextlib

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.base import host
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import conclusion, validation
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.fence import Fence
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.ledger import update_ledger
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from tests.support.node import stops


@pytest.fixture(params=["slurm", "none"])
def node(request, make_node):
    node = make_node(scheduler=request.param)
    node.inject("xid119")
    return node


def test_dry_run_effect_and_repetition(node):
    run = node.begin()
    assert Fence(node.scheduler, run, node.policy, check_mode=True).apply()
    assert node.truth["in_service"]
    assert [node.fence(run).apply(), node.fence(run).apply()] == [True, False]
    assert node.truth["drain_reason"].startswith(f"gpu-runbooks[{run.incident}/{run.id}] repairing: Xid 119 on GPU 3")
    assert ("advisory" in run.steps[-1].summary) is (node.machine.scheduler == "none")


def test_someone_elses_fence_is_kept_until_handed_over(node):
    node.inject("admin_drain")
    assert node.repair() is Reason.FOREIGN_FENCE
    assert (node.truth["drain_reason"], node.truth["actions"]) == ("replacing a fan, do not resume", [])
    node.policy.take_over = True
    assert node.repair(take_over=True) is Reason.REPAIRED


def test_an_adopted_reason_stays_readable_through_a_hold(node):
    node.inject("nhc_drain")
    run = node.fenced()
    node.fence(run).hold("device_busy")
    assert "] held: device_busy, Xid 119" in node.truth["drain_reason"]
    assert "was: NHC: check_gpu_xid: Xid 119 in the kernel log" in node.truth["drain_reason"]


def test_a_hold_does_not_bring_back_a_fence_that_was_lifted(node):
    run = node.fenced()
    node.scheduler.release()
    with stops(Reason.FENCE_LIFTED):
        node.fence(run).hold("device_busy")
    assert node.truth["in_service"]


@pytest.mark.parametrize(
    ("stopped", "reported"),
    [(Reason.DEVICE_BUSY, Reason.FENCE_LIFTED), (Reason.FAULT_PERSISTS, Reason.FAULT_PERSISTS)],
)
def test_an_outcome_does_not_say_fenced_once_the_fence_is_known_to_be_gone(node, stopped, reported):
    failure = {"stop_reason": stopped.value, "msg": "It failed."}
    outcome = conclusion.without_fence(conclusion.conclude("gpu01", node.fenced(), failure, "", check_mode=False))
    assert outcome.reason is reported
    assert outcome.message.startswith("It failed. The node is no longer fenced.")


def test_nothing_is_adopted_unless_the_site_says_so(node):
    node.inject("nhc_drain")
    node.policy.adopt = []
    assert node.repair() is Reason.FOREIGN_FENCE


def test_a_quarantine_is_left_alone_by_repairs(node):
    run = node.begin()
    node.fence(run).apply("quarantined")
    assert node.repair(dead_run=run.id) is Reason.FOREIGN_FENCE


def test_work_is_waited_for_over_several_runs_and_never_ended(node):
    node.inject("stuck_job")
    node.policy.drain_wait, node.policy.drain_deadline = 0, 1000
    assert node.repair(incident="7") is Reason.JOBS_RUNNING
    with update_ledger() as ledger:
        ledger.repair.since -= 1000
    assert node.repair(incident="7") is Reason.DRAIN_DEADLINE
    assert node.repair(incident="8") is Reason.JOBS_RUNNING
    assert len(node.machine.processes) == 1
    assert (node.truth["in_service"], node.truth["actions"]) == (False, [])


def test_an_undrain_cancels_the_run_and_the_incident(node):
    run = node.fenced()
    node.scheduler.release()
    with stops(Reason.FENCE_LIFTED):
        node.drain(run)
    node.policy.already_fenced = True
    assert node.repair(dead_run=run.id) is Reason.FENCE_LIFTED
    assert node.truth["in_service"]


def test_a_reason_changed_during_the_repair_is_not_lifted(node):
    run = node.fenced()
    node.reset(run)
    validation.validate(run, node.settings)
    node.scheduler.fence("mine now")
    with stops(Reason.FOREIGN_FENCE):
        node.fence(run).release()
    assert not node.fence(run).hold("foreign_fence")
    assert node.truth["drain_reason"] == "mine now"


def test_no_release_without_validation(node):
    run = node.fenced()
    with stops(Reason.NOT_VALIDATED):
        node.fence(run).release()


def test_a_note_that_a_person_adds_to_our_reason_makes_the_fence_theirs(node):
    run = node.fenced()
    node.scheduler.fence(f"{node.truth['drain_reason']} -- PSU swap, do not resume")
    assert node.repair(dead_run=run.id) is Reason.FOREIGN_FENCE


@pytest.mark.parametrize(("hostname", "trusted"), [("GPU01.example.org", False), ("gpu07", True), ("gpu07", False)])
def test_slurms_node_must_be_this_machine(make_node, hostname, trusted):
    node = make_node()
    node.inject("xid119")
    run = node.begin()
    run.hostname, node.policy.trust_node_name = hostname, trusted
    is_refused = hostname == "gpu07" and not trusted
    with stops(Reason.BAD_SETTING, "this machine is gpu07") if is_refused else contextlib.nullcontext():
        node.fence(run).apply()
    assert node.truth["in_service"] is is_refused


def test_the_fence_is_the_last_thing_that_is_read(make_node, monkeypatch):
    node = make_node()
    run = host.run

    def drain_as_the_jobs_are_listed(argv, timeout):
        if argv[0] == "squeue":
            node.inject("admin_drain")
        return run(argv, timeout)

    monkeypatch.setattr(host, "run", drain_as_the_jobs_are_listed)
    assert node.scheduler.read().fenced
