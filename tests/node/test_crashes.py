"""A run is killed at each of its commands. The next must finish the job and repeat no action."""

import errno
import os
import signal

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.acts import reset
from ansible_collections.gpu.runbooks.plugins.module_utils.base import host
from ansible_collections.gpu.runbooks.plugins.module_utils.base.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.repair import ledger, lifecycle, validation
from tests.support.node import stops


def killed_at(node, command, after):
    run = node.fenced()
    child = os.fork()
    if child == 0:
        real = host.run

        def run_or_die(argv, *arguments, **options):
            fatal = command in " ".join(argv)
            result = None if fatal and not after else real(argv, *arguments, **options)
            return os.kill(os.getpid(), signal.SIGKILL) if fatal else result

        host.run = run_or_die
        try:
            node.reset(run)
        finally:
            os._exit(0)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    return run


@pytest.mark.parametrize(
    ("command", "after", "reason"),
    [
        ("stop dcgm-exporter", False, Reason.REPAIRED),
        ("stop nvidia-dcgm", True, Reason.REPAIRED),
        ("rmmod", True, Reason.REPAIRED),
        ("--gpu-reset", True, Reason.VALIDATED),
        ("-pm 1", False, Reason.VALIDATED),
        ("start dcgm-exporter", True, Reason.VALIDATED),
    ],
)
def test_the_next_run_restores_and_finishes(node, command, after, reason):
    node.inject("xid119", "mig")
    before = node.as_found()
    dead = killed_at(node, command, after)

    assert node.repair() is Reason.LEASE_HELD
    assert node.repair(dead_run=dead.id) is reason, node.message
    assert node.as_found() == before
    assert node.truth == {"in_service": True, "healthy": True, "drain_reason": None, "actions": ["reset"]}
    assert (ledger.load().debts, ledger.load().repair, ledger.load().lease) == ([], None, None)


def test_an_issued_reset_is_not_issued_again_even_if_it_never_ran(node):
    node.inject("xid119")
    before = node.as_found()
    dead = killed_at(node, "--gpu-reset", after=False)
    assert node.repair(force=True, dead_run=dead.id) is Reason.FAULT_PERSISTS
    assert (node.truth["in_service"], node.truth["actions"]) == (False, [])
    assert node.as_found() == before


def test_a_run_killed_before_its_release_is_released_by_the_next(node):
    node.inject("xid119")
    dead = node.fenced()
    node.reset(dead)
    validation.validate(dead, node.settings)
    assert node.repair(dead_run=dead.id) is Reason.VALIDATED
    assert node.truth["in_service"]


def test_a_run_killed_after_its_release_fences_nothing(node):
    node.inject("xid119")
    dead = node.fenced()
    node.reset(dead)
    validation.validate(dead, node.settings)
    node.fence(dead).release()
    commands = node.machine.commands
    assert node.repair(dead_run=dead.id) is Reason.NO_FAULT
    assert node.machine.commands == commands
    assert ledger.load().repair is None


def test_an_incident_never_gets_a_second_reset_after_a_failed_one(node):
    node.inject("incurable")
    assert [node.repair(incident="7"), node.repair(incident="7")] == [Reason.FAULT_PERSISTS] * 2
    assert node.truth["actions"] == ["reset"]


def test_the_runner_does_not_repeat_a_reset_that_has_just_failed_by_hand(node):
    node.inject("incurable")
    assert node.repair() is Reason.FAULT_PERSISTS
    node.settings.supersedes = "7"
    assert (node.repair(incident="7"), node.truth["actions"]) == (Reason.FAULT_PERSISTS, ["reset"])


def test_a_full_disk_keeps_no_service_stopped(node, monkeypatch):
    def no_room(file, text):
        raise OSError(errno.ENOSPC, "No space left on device")

    node.inject("xid119")
    before, run = node.as_found(), node.fenced()
    reset.prepare(run, node.settings)
    assert node.as_found() != before
    monkeypatch.setattr(host, "write_durably", no_room)
    with stops(Reason.LEDGER_UNUSABLE, "No space"):
        lifecycle.finish(run, Reason.LEDGER_UNUSABLE, node.settings)
    assert node.as_found() == before
