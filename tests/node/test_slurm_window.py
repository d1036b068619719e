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


@pytest.mark.parametrize("step", ["held", "release"])
def test_after_a_kill_the_node_stays_out_and_the_next_run_puts_it_back(node, monkeypatch, step):
    write(node, "repairing")
    drain_before_our_write(node, monkeypatch, then_kill=True)
    with pytest.raises(SystemExit):
        write(node, step)
    assert not node.truth["in_service"]
    with stops(Reason.FOREIGN_FENCE, "Their drain stands"):
        write(node, "repairing")
    node.scheduler.unreserve()
    assert (node.machine.drain_reason, node.machine.is_reserved) == (THEIRS, False)


def test_a_reservation_is_extended_and_never_shortened(node):
    for seconds in (600, 7200, 600):
        node.scheduler.reserve(seconds)
    assert node.machine.reserved_until > time.time() + 7000
