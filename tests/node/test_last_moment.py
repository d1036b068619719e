"""Things change while an act is prepared, so each act checks again. Here only that later check can help."""

import os
import signal
from dataclasses import dataclass

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.actions import external, reload, reset, restart
from ansible_collections.gpu.runbooks.plugins.module_utils.base import host
from ansible_collections.gpu.runbooks.plugins.module_utils.base.probe import Report
from ansible_collections.gpu.runbooks.plugins.module_utils.evidence import holders
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import conclusion, lease, quiesce
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.ledger import Phase, load_ledger
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from tests.support.node import stops


@dataclass
class Act:
    runbook: str
    fault: str
    prepare: object
    perform: object


RESET = Act("gpu_reset", "xid119", reset.prepare, reset.perform)
RELOAD = Act("driver_reload", "driver_mismatch", reload.prepare, reload.perform)
REBOOT = Act("drain_and_reboot", "xid79", restart.prepare, lambda run, _, it: restart.issue(run, it, by_bmc=False))


def acts(*chosen):
    return pytest.mark.parametrize("act", chosen, ids=lambda act: act.runbook)


def fenced_for(act, node):
    node.inject(act.fault)
    return node.fenced(node.new_run(runbook=act.runbook))


def set_the_switch(node):
    (node.root / "etc/gpu-runbooks/stop").touch()


@pytest.fixture
def before(node, monkeypatch):
    """Has something happen as a certain command starts. It is given the command's options."""

    def arrange(command, event):
        run = host.run

        def run_after_it(argv, timeout, **options):
            if command in " ".join(argv):
                event(**options)
            return run(argv, timeout, **options)

        monkeypatch.setattr(host, "run", run_after_it)

    return arrange


@acts(RELOAD, REBOOT)
def test_the_switch_stops_both_halves_of_an_act(node, act):
    run = fenced_for(act, node)
    node.settings.stop = True
    with stops(Reason.STOP_SWITCH):
        act.prepare(run, node.settings)
    assert load_ledger().attempts == []

    node.settings.stop = False
    prepared = act.prepare(run, node.settings)
    set_the_switch(node)
    with stops(Reason.STOP_SWITCH):
        act.perform(run, prepared, node.settings)
    assert node.truth["actions"] == []


@pytest.mark.parametrize(("last", "never"), [("stop dcgm-exporter", "stop nvidia-dcgm"), ("stop nvidia-dcgm", "-pm 0")])
def test_the_switch_stops_the_freeing_at_its_next_step_and_all_is_put_back(node, before, last, never):
    run, found = fenced_for(RESET, node), node.as_found()
    before(last, lambda **_: set_the_switch(node))
    with stops(Reason.STOP_SWITCH, "All that was stopped is restored"):
        reset.prepare(run, node.settings)
    assert [command for command in node.machine.commands if never in command] == []
    assert node.as_found() == found


@acts(RESET, RELOAD)
def test_a_user_who_comes_while_the_gpus_are_freed_stops_the_preparation(node, before, act):
    run = fenced_for(act, node)
    before("stop nvidia-dcgm", lambda **_: node.inject("stray_process"))
    with stops(Reason.DEVICE_BUSY, "held open by"):
        act.prepare(run, node.settings)


@acts(RESET, RELOAD)
def test_a_user_who_comes_after_that_stops_the_act_before_it_is_issued(node, act):
    run = fenced_for(act, node)
    prepared = act.prepare(run, node.settings)
    node.inject("stray_process")
    with stops(Reason.DEVICE_BUSY, "held open by"):
        act.perform(run, prepared, node.settings)
    assert load_ledger().attempts[-1].phase is Phase.INTENT


@acts(RESET, RELOAD, REBOOT)
def test_nothing_is_begun_under_a_user_nor_when_users_cannot_be_seen(node, monkeypatch, act):
    run = fenced_for(act, node)
    node.inject("stray_process")
    for step in (act.prepare, external.accept_visit):
        with stops(Reason.DEVICE_BUSY):
            step(run, node.settings)
    monkeypatch.setattr(quiesce, "current_holders", lambda _: Report([], "permission denied"))
    with stops(Reason.COULD_NOT_CHECK, "who holds the GPUs"):
        act.prepare(run, node.settings)
    assert load_ledger().attempts == []


@acts(RESET, RELOAD, REBOOT)
def test_a_fault_is_not_even_fenced_for_an_act_that_could_not_see_users(node, monkeypatch, act):
    node.inject(act.fault)
    monkeypatch.setattr(holders, "scan", lambda _: 1 / 0)
    assert (node.repair(runbook=act.runbook), node.truth["in_service"]) == (Reason.COULD_NOT_CHECK, True)


def test_a_reload_is_written_down_before_a_module_goes_and_is_done_once(node, before):
    run, phases = fenced_for(RELOAD, node), set()
    before("rmmod", lambda **_: phases.add(load_ledger().attempts[-1].phase))
    snapshot = reload.prepare(run, node.settings)
    assert [reload.perform(run, snapshot, node.settings) for _ in range(2)] == [True, False]
    assert reload.prepare(run, node.settings) is None
    assert (phases, node.truth["actions"]) == ({Phase.ISSUED}, ["reload"])
    assert run.steps[-1].summary == "an action was issued already, so none is repeated"


def test_a_driver_whose_fault_no_longer_counts_is_not_reloaded(node):
    run = fenced_for(RELOAD, node)
    node.settings.rules = {"driver_mismatch": "ignore"}
    assert (reload.prepare(run, node.settings), load_ledger().attempts) == (None, [])


def test_a_reboot_is_issued_once(node):
    run = fenced_for(REBOOT, node)
    restart.prepare(run, node.settings)
    restart.issue(run, node.settings, by_bmc=True)
    with stops(Reason.PREPARE_FAILED, "issued it already"):
        restart.issue(run, node.settings, by_bmc=False)
    assert node.truth["actions"] == []


def test_a_dropped_connection_does_not_interrupt_an_act(node, before):
    run, hangups = fenced_for(RESET, node), []
    before("systemctl stop", lambda **_: signal.raise_signal(signal.SIGHUP))
    usual = signal.signal(signal.SIGHUP, lambda *_: hangups.append("it would have died"))
    try:
        assert reset.prepare(run, node.settings)
    finally:
        signal.signal(signal.SIGHUP, usual)
    assert hangups == []


def test_a_reset_that_outlives_its_module_keeps_every_other_step_away(node, before, monkeypatch):
    dead, inherited = fenced_for(RESET, node), []

    def die(keep_open, **_):
        inherited.extend(map(os.dup, keep_open))
        raise SystemExit

    before("--gpu-reset", die)
    with pytest.raises(SystemExit):
        node.reset(dead)
    commands = node.machine.commands
    monkeypatch.setattr(host, "poll", lambda look, *_, **__: look())
    with stops(Reason.RESET_TIMED_OUT, "still stuck"), lease.action_lock():
        pass
    with stops(Reason.ACTION_IN_FLIGHT):
        conclusion.finish(dead, Reason.STEP_FAILED, node.settings)
    with stops(Reason.ACTION_IN_FLIGHT):
        node.begin(dead_run=dead.id)
    assert node.machine.commands == commands
    os.close(*inherited)
