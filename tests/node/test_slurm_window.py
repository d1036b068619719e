"""A person drains or undrains a lab node between our last reading and our write."""

import time

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.base import host
from ansible_collections.gpu.runbooks.plugins.module_utils.model.marker import Marker
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.scheduler import Tag
from gpu_runbooks.lab.standins import slurm
from tests.support.node import stops

THEIRS = "replacing a fan, do not resume"


def write(node, step, adopted=""):
    node.scheduler.read()
    if step == "release":
        node.scheduler.release()
    else:
        node.scheduler.fence(str(Marker("7", "0a1b", step, "Xid 119", adopted)))


def drain(node):
    node.inject("admin_drain")


def undrain(node):
    with node.change() as machine:
        machine.drain_reason = None


def before_our_write(node, monkeypatch, person, *, then_kill=False):
    run = host.run

    def interrupted(argv, timeout):
        if "NodeName=gpu01" not in argv:
            return run(argv, timeout)
        monkeypatch.setattr(host, "run", run)
        person(node)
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
    before_our_write(node, monkeypatch, drain)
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
    before_our_write(node, monkeypatch, drain, then_kill=True)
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


def test_that_undrain_counts_although_the_run_had_acted(node):
    node.inject("xid119")
    killed = node.fenced(node.new_run("7"))
    node.act(killed)
    undrain(node)
    node.policy.may_be_fenced = True
    assert (node.repair("7", dead_run=killed.id), node.machine.drain_reason) == (Reason.FENCE_LIFTED, None)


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


def adopt(node):
    node.inject("nhc_drain")
    # slurmdbd keeps one event a second.
    time.sleep(1)
    theirs = node.scheduler.read().reason
    write(node, "repairing", theirs)
    time.sleep(1)
    return theirs


def test_an_adopted_drain_is_not_put_back_once_the_log_is_rotated(node):
    adopted = adopt(node)
    (node.lab.folder / slurm.LOG).write_text("")
    write(node, "held", adopted)
    write(node, "release")
    assert node.truth["in_service"]


def test_an_adopted_drain_is_not_put_back_on_a_spare_that_was_parked_again(node):
    node.scheduler.tag(Tag("h100", "gpu01"))
    node.inject("xid119", "nhc_drain")
    assert node.repair() is Reason.REPAIRED
    assert Marker.parse(node.machine.drain_reason).stage == "spare"
    write(node, "release")
    assert node.truth["in_service"]


def test_an_adopted_drain_is_not_put_back_after_a_killed_release(node, monkeypatch):
    adopt(node)
    before_our_write(node, monkeypatch, lambda node: None, then_kill=True)
    with pytest.raises(SystemExit):
        write(node, "release")
    assert node.scheduler.unreserve()
    assert node.truth["in_service"]


def test_a_takeover_does_not_undo_an_undrain(node, monkeypatch):
    node.inject("nhc_drain")
    before_our_write(node, monkeypatch, undrain)
    with stops(Reason.FENCE_LIFTED):
        write(node, "repairing", node.machine.drain_reason)
    assert node.truth["in_service"]


@pytest.mark.parametrize(
    ("person", "reason", "left"), [(lambda node: None, Reason.NO_FAULT, None), (drain, Reason.FOREIGN_FENCE, THEIRS)]
)
def test_our_own_undrain_before_a_kill_is_not_taken_for_a_persons(node, monkeypatch, person, reason, left):
    write(node, "repairing")
    before_our_write(node, monkeypatch, person, then_kill=True)
    with pytest.raises(SystemExit):
        write(node, "release")
    node.policy.already_fenced = True
    assert node.repair(already_fenced=True) is reason
    assert (node.machine.drain_reason, node.machine.is_reserved) == (left, False)


def test_a_release_reservation_does_not_vouch_for_a_later_act(node, monkeypatch):
    write(node, "repairing")
    before_our_write(node, monkeypatch, lambda node: None, then_kill=True)
    with pytest.raises(SystemExit):
        write(node, "release")
    node.scheduler.reserve(600)
    node.policy.already_fenced = True
    assert node.repair(already_fenced=True) is Reason.FENCE_LIFTED


def test_a_drain_that_adds_to_the_adopted_reason_is_put_back_after_a_kill(node, monkeypatch):
    adopted = adopt(node)

    def amend(node):
        with node.change() as machine:
            machine.drain_reason = f"{adopted}, {THEIRS}"

    before_our_write(node, monkeypatch, amend, then_kill=True)
    with pytest.raises(SystemExit):
        node.scheduler.fence(str(Marker("7", "0a1b", "restarting", "Xid 119", adopted)))
    with stops(Reason.FOREIGN_FENCE, THEIRS):
        write(node, "repairing")


def test_a_node_that_has_just_become_idle_is_still_read_directly_before_the_write(node, monkeypatch):
    write(node, "repairing")
    write(node, "release")
    run, calls = host.run, []
    monkeypatch.setattr(host, "run", lambda argv, timeout: calls.append(" ".join(argv)) or run(argv, timeout))
    with node.change() as machine:
        machine.idle_since = time.time() + 60
    write(node, "repairing")
    written = next(at for at, call in enumerate(calls) if call.startswith("scontrol update"))
    assert calls[written - 1] == "scontrol --all show node gpu01"
