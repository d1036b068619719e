"""A person drains a lab node between our last reading and our write."""

import time

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.base import host
from ansible_collections.gpu.runbooks.plugins.module_utils.model.marker import Marker
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from tests.support.node import stops

THEIRS = "replacing a fan, do not resume"


def write(node, step):
    node.scheduler.read()
    if step == "release":
        node.scheduler.release()
    else:
        node.scheduler.fence(str(Marker("7", "0a1b", step, "Xid 119")))


def drain_before_our_write(node, monkeypatch, *, then_kill=False):
    run = host.run

    def interrupted(argv, timeout):
        if "NodeName=gpu01" not in argv:
            return run(argv, timeout)
        monkeypatch.setattr(host, "run", run)
        node.inject("admin_drain")
        done = run(argv, timeout)
        if then_kill:
            raise SystemExit
        return done

    monkeypatch.setattr(host, "run", interrupted)


@pytest.mark.parametrize("work", [(), ("stuck_job",)])
@pytest.mark.parametrize("step", ["repairing", "held", "release"])
def test_their_drain_is_put_back(node, monkeypatch, step, work):
    node.inject(*work)
    if step != "repairing":
        write(node, "repairing")
    drain_before_our_write(node, monkeypatch)
    with stops(Reason.FOREIGN_FENCE, "Their drain stands"):
        write(node, step)
    assert (node.machine.drain_reason, node.machine.is_reserved) == (THEIRS, False)


@pytest.mark.parametrize(
    ("step", "work"), [("repairing", ()), ("repairing", ["stuck_job"]), ("held", ["stuck_job"]), ("release", ())]
)
def test_after_a_kill_the_node_stays_out_and_the_next_run_puts_it_back(node, monkeypatch, step, work):
    node.inject(*work)
    if step != "repairing":
        write(node, "repairing")
    drain_before_our_write(node, monkeypatch, then_kill=True)
    with pytest.raises(SystemExit):
        write(node, step)
    assert not node.truth["in_service"]
    with stops(Reason.FOREIGN_FENCE, "Their drain stands"):
        write(node, "repairing")
    node.scheduler.unreserve()
    assert (node.machine.drain_reason, node.machine.is_reserved) == (THEIRS, False)


def test_a_write_by_another_run_of_ours_is_not_taken_for_a_persons_drain(node):
    write(node, "repairing")
    with node.change() as machine:
        machine.drain_reason = str(Marker("7", "dead", "restarting", "Xid 119"))
    with stops(Reason.LEASE_LOST, "Run dead"):
        node.scheduler.fence(str(Marker("7", "0a1b", "held", "Xid 119")))


def undrain(node):
    with node.change() as machine:
        machine.drain_reason = None


def test_a_drain_that_its_owner_has_lifted_is_not_put_back(node):
    node.inject("stuck_job", "admin_drain")
    undrain(node)
    write(node, "repairing")
    write(node, "held")
    assert Marker.parse(node.machine.drain_reason).stage == "held"


@pytest.mark.parametrize(("was_fenced", "reason"), [(True, Reason.FENCE_LIFTED), (False, Reason.REPAIRED)])
def test_an_undrain_cancels_the_incident_of_a_run_that_died_before_it_reported_its_fence(node, was_fenced, reason):
    node.inject("xid119")
    killed = (node.fenced if was_fenced else node.begin)(node.new_run("7"))
    undrain(node)
    node.policy.may_be_fenced = True
    assert node.repair("7", dead_run=killed.id) is reason


def test_that_undrain_still_counts_if_the_run_that_found_it_died_too(node):
    node.inject("xid119")
    killed = node.fenced(node.new_run("7"))
    undrain(node)
    node.policy.may_be_fenced = True
    assert [node.repair("7", dead_run=killed.id), node.repair("7")] == [Reason.FENCE_LIFTED] * 2


def test_the_reservation_of_a_run_that_died_is_not_overlooked_under_a_persons_drain(node):
    node.inject("xid119")
    killed = node.fenced(node.new_run("7"))
    node.scheduler.reserve(600)
    node.inject("admin_drain")
    node.settings.rules = {"xid_119": "ignore"}
    assert node.repair("7", dead_run=killed.id) is Reason.FOREIGN_FENCE


def test_a_repair_that_was_admitted_for_a_drained_node_does_not_take_it_out_anew(node):
    node.inject("xid119", "nhc_drain")
    node.policy.only_if_out = True
    undrain(node)
    assert (node.repair(), node.truth["in_service"]) == (Reason.STOPPED, True)
    node.inject("nhc_drain")
    assert node.repair() is Reason.REPAIRED


def test_the_reservation_of_a_run_that_died_shows_as_ours_once_the_drain_is_gone(node):
    run = node.new_run()
    node.scheduler.reserve(600)
    node.fence(run).query()
    assert (run.fenced, "gpu-runbooks-gpu01" in run.fence_reason) == (True, True)


def test_a_repaired_node_that_a_person_has_drained_since_is_not_called_back_in_service(node):
    node.inject("admin_drain")
    node.policy.already_fenced = True
    assert node.repair(already_fenced=True) is Reason.FOREIGN_FENCE


def test_a_reservation_is_extended_and_never_shortened(node):
    for seconds in (600, 7200, 600):
        node.scheduler.reserve(seconds)
    assert node.machine.reserved_until > time.time() + 7000
