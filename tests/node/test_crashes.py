"""A run is killed at a command. The next must finish the job on the same rung, and repeat no act that was made."""

import contextlib
import errno
import os
import signal

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.actions import external, reset, restart
from ansible_collections.gpu.runbooks.plugins.module_utils.base import host
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import (
    attempts,
    conclusion,
    inspection,
    lease,
    validation,
)
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.ledger import Phase, load_ledger, update_ledger
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from tests.support.node import stops


def killed_at(node, command, after, runbook="gpu_reset", **request):
    run = node.fenced(node.new_run("7", runbook=runbook), **request)
    child = os.fork()
    if child == 0:
        real = host.run

        def run_or_die(argv, *arguments, **options):
            fatal = command in " ".join(argv)
            result = None if fatal and not after else real(argv, *arguments, **options)
            return os.kill(os.getpid(), signal.SIGKILL) if fatal else result

        host.run = run_or_die
        try:
            node.act(run)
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
    assert (load_ledger().rollback, load_ledger().repair, load_ledger().lease) == ([], None, None)


@pytest.mark.parametrize(
    ("fault", "runbook", "command", "action"),
    [
        ("xid119", "gpu_reset", "--gpu-reset", "reset"),
        ("sxid_fatal", "gpu_reset", "--gpu-reset", "reset"),
        ("remap_pending", "page_retirement", "--gpu-reset", "reset"),
        ("driver_mismatch", "driver_reload", "rmmod nvidia_uvm", "reload"),
        ("xid79", "drain_and_reboot", "shutdown", "reboot"),
    ],
)
def test_an_act_that_was_issued_and_never_made_keeps_its_rung(node, fault, runbook, command, action):
    node.inject(fault)
    before = node.as_found()
    dead = killed_at(node, command, after=False, runbook=runbook)
    assert node.repair(runbook=runbook, dead_run=dead.id) is Reason.REPAIRED, node.message
    assert (node.truth["actions"], node.truth["healthy"], node.as_found()) == ([action], True, before)


@pytest.mark.parametrize(
    ("fault", "runbook", "command"),
    [
        ("remap_pending", "page_retirement", "--gpu-reset"),
        ("driver_mismatch", "driver_reload", "modprobe nvidia"),
        ("xid79", "drain_and_reboot", "shutdown"),
    ],
)
def test_an_act_whose_effect_shows_is_not_made_again(node, fault, runbook, command):
    node.inject(fault)
    dead = killed_at(node, command, after=True, runbook=runbook)
    assert (node.repair(runbook=runbook, dead_run=dead.id), len(node.truth["actions"])) == (Reason.VALIDATED, 1)


def test_an_act_is_tried_once_more_and_then_left_to_a_person_on_the_same_rung(node):
    node.inject("xid119")
    dead = killed_at(node, "--gpu-reset", after=False)
    dead = killed_at(node, "--gpu-reset", after=False, dead_run=dead.id)
    assert (node.repair("7", dead_run=dead.id), node.truth["in_service"]) == (Reason.ACT_UNPROVEN, False)
    node.inspect()
    assert node.last_run.next_runbook == "gpu_reset"
    assert (node.repair(), node.truth["actions"]) == (Reason.REPAIRED, ["reset"])


def test_a_reboot_whose_step_dies_before_the_command_is_not_waited_for(node):
    node.inject("xid79")
    run = killed_at(node, "shutdown", after=False, runbook="drain_and_reboot")
    with stops(Reason.UNREACHABLE, "before the restart was issued"):
        node.await_boot(run)


def test_a_later_run_that_found_the_node_unreachable_does_not_wait_for_a_reboot_that_was_never_issued(node):
    node.inject("xid79")
    killed_at(node, "shutdown", after=False, runbook="drain_and_reboot")
    later = node.new_run(runbook="drain_and_reboot")
    later.node_is_down, later.expires_at = True, float("inf")
    node.fence(later).apply()
    with stops(Reason.UNREACHABLE, "before the restart was issued"):
        node.await_boot(later)


@pytest.mark.parametrize("sign", ["systemd is stopping", "the command is running"])
def test_a_reboot_that_may_be_under_way_is_not_issued_again(node, monkeypatch, sign):
    node.inject("xid79")
    dead = killed_at(node, "shutdown", after=False, runbook="drain_and_reboot")
    with contextlib.ExitStack() as stack:
        if sign == "the command is running":
            stack.enter_context(lease.restart_lock())
        else:
            with node.change() as machine:
                machine.refusals["systemctl is-system-running"] = (1, "stopping")
        assert node.repair(runbook="drain_and_reboot", dead_run=dead.id) is Reason.BOOT_TIMED_OUT
    assert node.truth["actions"] == []


def about_to_lose_power(node):
    node.inject("incurable")
    run = node.fenced(node.new_run(runbook="power_cycle"))
    restart.prepare(run, node.settings)
    restart.issue(run, node.settings, by_bmc=True)
    return run


def test_a_board_is_not_sent_back_for_a_power_cycle_that_never_reached_the_bmc(node):
    dead = about_to_lose_power(node)
    assert node.repair(runbook="power_cycle", dead_run=dead.id) is Reason.FAULT_PERSISTS
    assert node.truth["actions"] == ["power_cycle"]


def test_a_power_cycle_that_left_the_node_in_its_boot_has_not_failed(node):
    conclusion.finish(about_to_lose_power(node), Reason.BOOT_TIMED_OUT, node.settings)
    node.inspect()
    assert node.last_run.failed == []


@pytest.mark.parametrize(("cause", "age", "counts"), [("", 0, True), ("watchdog expired", 0, False), ("", 7200, False)])
def test_a_boot_with_another_cause_is_not_a_killed_runs_power_cycle(node, cause, age, counts):
    dead = about_to_lose_power(node)
    with node.change() as machine, update_ledger() as ledger:
        machine.boot(cold=False)
        ledger.attempts[-1].started_at -= age
    run = node.fenced(node.new_run(runbook="power_cycle"), dead_run=dead.id)
    node.await_boot(run)
    attempts.explain_boot(run, cause, node.settings)
    with stops(Reason.FAULT_PERSISTS if counts else Reason.OTHER_FAULT):
        validation.validate(run, node.settings)
    conclusion.finish(run, Reason.OTHER_FAULT, node.settings)
    node.inspect()
    assert (node.last_run.next_runbook == "rma") is counts


def test_a_sites_role_that_was_cut_short_is_neither_run_again_nor_followed_by_a_reboot(node):
    node.inject("xid119")
    dead = node.fenced(node.new_run(runbook="site_mps"))
    assert external.issue(dead, node.settings)
    assert node.repair(runbook="site_mps", dead_run=dead.id) is Reason.ACT_UNPROVEN
    assert node.repair(runbook="site_mps") is Reason.ACT_UNPROVEN
    node.inspect()
    assert (node.last_run.failed, node.truth["actions"]) == ([], [])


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
    assert load_ledger().repair is None


def test_an_incident_never_gets_a_second_reset_after_a_failed_one(node):
    node.inject("incurable")
    assert [node.repair(incident="7"), node.repair(incident="7")] == [Reason.FAULT_PERSISTS] * 2
    assert node.truth["actions"] == ["reset"]


def test_the_runner_does_not_repeat_a_reset_that_has_just_failed_by_hand(node):
    node.inject("incurable")
    assert node.repair() is Reason.FAULT_PERSISTS
    node.settings.supersedes = "7"
    assert (node.repair(incident="7"), node.truth["actions"]) == (Reason.FAULT_PERSISTS, ["reset"])


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_full_disk_keeps_no_service_stopped(node, monkeypatch, is_killed):
    def no_room(file, text):
        raise OSError(errno.ENOSPC, "No space left on device")

    node.inject("xid119")
    before, run = node.as_found(), node.fenced()
    reset.prepare(run, node.settings)
    assert node.as_found() != before
    monkeypatch.setattr(host, "write_durably", no_room)
    if is_killed:
        with stops(Reason.LEASE_HELD):
            node.begin()
        assert node.as_found() != before
        assert node.begin(dead_run=run.id).ledger_error
    else:
        with stops(Reason.LEDGER_UNUSABLE, "No space"):
            conclusion.finish(run, Reason.LEDGER_UNUSABLE, node.settings)
    assert node.as_found() == before


def test_a_symptom_that_a_killed_run_has_caused_itself_does_not_prove_its_reset(node):
    node.inject("sxid_fatal")
    run = node.fenced()
    reset.prepare(run, node.settings)
    attempts.advance(run, node.settings, Phase.ISSUED)
    inspection.investigate(node.new_run(runbook="investigate"), node.settings, run.id, check_mode=False)
    node.repair(dead_run=run.id)
    assert (node.truth["actions"], node.truth["healthy"], node.truth["in_service"]) == (["reset"], True, True)
