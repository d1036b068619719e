import time

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.actions import restart
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import conclusion, validation
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.ledger import load_ledger, state_file
from ansible_collections.gpu.runbooks.plugins.module_utils.model.marker import Marker
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from tests.support.fleet import REBOOT
from tests.support.node import stops


def test_one_reboot_that_says_why_stays_fenced_and_restores_a_lost_gpus_mig(node):
    node.inject("mig")
    before = node.as_found()
    node.inspect()
    node.inject("xid79")
    assert node.repair("7", runbook=REBOOT) is Reason.REPAIRED, node.message
    assert "drain_and_reboot for incident 7" in state_file("restarts.log").read_text()
    commands = node.machine.commands
    assert "] restarting: " in commands[commands.index("shutdown -r now") - 1]
    assert [it for it in commands[: commands.index("shutdown -r now")] if "UNDRAIN" in it] == []
    assert node.as_found() == before
    assert (node.repair(runbook=REBOOT), node.truth["actions"]) == (Reason.NO_FAULT, ["reboot"])


def test_a_silent_node_that_answers_again_is_power_cycled_only_if_its_fault_needs_that(node):
    node.inject("xid79_cold")
    assert node.repair(runbook="power_cycle", was_silent=True) is Reason.WRONG_RUNBOOK
    assert (f"The node needs {REBOOT}." in node.message, node.truth["actions"], node.truth["in_service"]) == (
        True,
        [],
        True,
    )
    assert node.repair(runbook=REBOOT) is Reason.FAULT_PERSISTS
    assert node.repair(runbook="power_cycle", was_silent=True) is Reason.REPAIRED


def prepared(node):
    node.inject("xid79")
    run = node.fenced(node.new_run(runbook=REBOOT))
    restart.prepare(run, node.settings)
    return run


def issued(node):
    """By a command that returns, and has yet to take effect."""
    run, node.settings.reboot_command = prepared(node), ["logger"]
    restart.issue(run, node.settings, by_bmc=False)
    return run


@pytest.mark.parametrize("boot_id", [None, "", "Connection closed by remote host"])
def test_only_a_new_and_well_formed_boot_id_proves_the_reboot(node, boot_id):
    run = issued(node)
    if boot_id is not None:
        (node.root / "proc/sys/kernel/random/boot_id").write_text(boot_id)
    assert not restart.resume_after_boot(run, node.settings, None, "")


@pytest.mark.parametrize(("booted", "reason"), [(True, Reason.VALIDATED), (False, Reason.BOOT_TIMED_OUT)])
def test_after_a_kill_the_next_run_waits_for_the_boot_and_issues_no_other(node, booted, reason):
    dead = issued(node)
    if booted:
        with node.change() as machine:
            machine.boot(cold=False)
    assert node.repair(runbook=REBOOT, dead_run=dead.id) is reason, node.message
    assert (node.truth["actions"], node.truth["in_service"]) == (["reboot"] * booted, booted)


def test_an_xid_from_the_first_moments_of_the_new_boot_counts(node, monkeypatch):
    node.inject("xid79")
    resume_after_boot = restart.resume_after_boot

    def log_first(*arguments):
        with node.change() as machine:
            machine.kernel_log.insert(0, (5, "NVRM: Xid (PCI:0000:5d:00): 62, halted"))
        return resume_after_boot(*arguments)

    monkeypatch.setattr(restart, "resume_after_boot", log_first)
    assert node.repair(runbook=REBOOT) is Reason.FAULT_PERSISTS


def test_a_gpu_that_a_reboot_leaves_missing_gets_a_power_cycle_before_any_rma(node):
    node.inspect()
    node.inject("xid79_cold")
    assert node.repair(runbook=REBOOT) is Reason.FAULT_PERSISTS
    node.inspect()
    assert node.last_run.next_runbook == "power_cycle"
    assert node.repair(runbook="power_cycle") is Reason.REPAIRED


def test_a_node_that_someone_else_has_rebooted_meanwhile_is_only_validated(node):
    node.inject("xid79")
    node.inspect()
    node.reboot()
    assert (node.repair(runbook=REBOOT), node.truth["actions"]) == (Reason.VALIDATED, [])


def test_a_reboot_command_that_fails_is_no_reason_to_cut_the_power(node):
    node.inject("xid79")
    with node.change() as machine:
        machine.refusals["shutdown"] = (1, "Access denied")
    assert node.repair(runbook=REBOOT) is Reason.PREPARE_FAILED
    node.settings.reboot_command = ["logger"]
    assert node.repair(runbook=REBOOT) is Reason.BOOT_TIMED_OUT


@pytest.mark.parametrize(
    ("faults", "reason"), [(["remap_failure"], Reason.WRONG_RUNBOOK), (["xid79", "stray_process"], Reason.DEVICE_BUSY)]
)
def test_refusals(node, faults, reason):
    node.inject(*faults)
    assert (node.repair(runbook=REBOOT, force=True), node.truth["actions"]) == (reason, [])


def down(node, runbook):
    """Forced, because the lab's node stays up for the test to read, and so Slurm still hears from it."""
    run = node.new_run(runbook=runbook)
    run.force = True
    run.node_is_down, run.acts, run.down_since, run.expires_at = True, True, time.time(), float("inf")
    return run


def test_a_node_that_is_down_because_it_is_booting_is_waited_for(node):
    node.inject("xid79")
    node.fence(node.fenced()).apply("restarting")
    run = down(node, "power_cycle")
    node.fence(run).apply()
    assert (run.acts, run.awaits_boot) == (False, True)


def test_the_fence_keeps_the_record_of_a_power_cut_while_the_ledger_cannot_take_it(node):
    node.scheduler.fence(str(Marker("7", "dead", "restarting", "power_cycle", down_since=1000, is_cut=True)))
    run = node.new_run(runbook="power_cycle")
    run.ledger_error, run.expires_at = "The disk is full.", float("inf")
    node.fence(run).apply()
    marker = Marker.parse(node.scheduler.read().reason)
    assert (marker.run, marker.down_since, marker.is_cut) == (run.id, 1000, True)


def test_a_dead_node_is_taken_from_slurm_for_a_power_cycle_but_not_for_a_reboot(node):
    node.inject("stuck_job", "unreachable")
    node.scheduler.fence("Not responding")
    with stops(Reason.UNREACHABLE):
        node.fence(down(node, REBOOT)).apply()
    run = down(node, "power_cycle")
    assert (node.fence(run).apply(), node.drain(run)) == (True, False)


def test_a_node_that_only_we_cannot_reach_keeps_its_jobs(node):
    node.inject("stuck_job")
    run = down(node, "power_cycle")
    node.fence(run).apply()
    with stops(Reason.DRAIN_DEADLINE):
        node.drain(run)


def test_a_node_that_answers_again_from_its_old_boot_was_not_power_cycled(node):
    run = down(node, "power_cycle")
    assert not restart.resume_after_boot(run, node.settings, None, "", down_for=600)
    with node.change() as machine:
        machine.boot(cold=True)
    assert restart.resume_after_boot(run, node.settings, None, "", down_for=600)


def test_a_dead_node_can_be_quarantined_and_is_then_not_turned_on(node):
    node.fence(down(node, "quarantine")).apply("quarantined")
    with stops(Reason.FOREIGN_FENCE):
        node.fence(down(node, "power_cycle")).apply()


def test_slurmd_counts_the_mig_devices_only_once_they_are_back(node):
    node.inject("mig")
    with node.change() as machine:
        machine.services["slurmd"] = "failed"
    node.repair(force=True, gpu="3")
    on_the_node = [command for command in node.machine.commands if not command.startswith("scontrol")]
    assert on_the_node[-1] == "systemctl restart slurmd.service"


def test_a_job_that_starts_after_the_last_fence_check_stops_the_reboot(node):
    run = prepared(node)
    node.inject("stuck_job")
    with stops(Reason.DEVICE_BUSY):
        restart.issue(run, node.settings, by_bmc=False)
    assert node.truth["actions"] == []


def test_a_reboot_that_a_lost_connection_kept_from_being_issued_has_not_failed(node):
    run = prepared(node)
    with stops(Reason.UNREACHABLE, "before the restart was issued"):
        restart.resume_after_boot(run, node.settings, None, "")
    assert (node.repair(runbook=REBOOT, dead_run=run.id), node.truth["actions"]) == (Reason.REPAIRED, ["reboot"])


def about_to_be_power_cycled_while_down(node):
    run = down(node, "power_cycle")
    node.fence(run).apply("repairing")
    node.fence(run).apply("restarting")
    return run


def power_cycled_while_down(node):
    run = about_to_be_power_cycled_while_down(node)
    with node.change() as machine:
        machine.boot(cold=True)
    return run


def test_the_fence_of_a_run_that_died_while_the_node_was_down_is_lifted_by_the_next(node):
    power_cycled_while_down(node)
    assert (node.repair(runbook="power_cycle"), node.truth["in_service"]) == (Reason.VALIDATED, True)
    assert (node.repair(runbook="power_cycle"), node.truth["actions"]) == (Reason.NO_FAULT, ["power_cycle"])


@pytest.mark.parametrize(("ending", "acts_again"), [(Reason.UNREACHABLE, False), (Reason.BOOT_TIMED_OUT, True)])
def test_a_node_that_falls_silent_before_its_restart_is_judged_gets_no_second(node, ending, acts_again):
    first = power_cycled_while_down(node)
    restart.resume_after_boot(first, node.settings, None, "", down_for=600)
    node.fence(first).apply()
    node.fence(first).hold(ending.value)
    second = down(node, "power_cycle")
    node.fence(second).apply()
    assert second.acts is acts_again


def with_a_reboot_that_hangs(node):
    node.inject("incurable")
    run = node.fenced(node.new_run(runbook=REBOOT))
    restart.prepare(run, node.settings)
    restart.issue(run, node.settings, by_bmc=True)
    return run


def judged():
    return [(attempt.runbook, attempt.result) for attempt in load_ledger().attempts]


@pytest.mark.parametrize("runbook", ["power_cycle", REBOOT, "gpu_reset"])
def test_a_power_cycle_that_only_the_fence_knows_of_is_judged_and_not_repeated(node, runbook):
    node.inject("incurable")
    power_cycled_while_down(node)
    assert node.repair(runbook=runbook) is Reason.FAULT_PERSISTS, node.message
    assert (node.truth["actions"], node.last_run.resumed_runbook) == (["power_cycle"], "power_cycle")
    node.inspect()
    assert (judged(), node.last_run.next_runbook) == ([("power_cycle", "fault_persists")], "rma")


@pytest.mark.parametrize("killed", ["never", "while the node boots", "before the node is asked", "after it is asked"])
def test_a_power_cycle_after_a_reboot_that_hung_counts_once_on_the_boards_ladder(node, killed):
    dead = with_a_reboot_that_hangs(node)
    run = power_cycled_while_down(node)
    if killed == "while the node boots":
        run = down(node, REBOOT)
        node.fence(run).apply()
    if killed != "before the node is asked":
        assert restart.resume_after_boot(run, node.settings, None, "", down_for=600)
        dead = run
    if killed in ("never", "while the node boots"):
        node.fence(run).apply()
        with stops(Reason.FAULT_PERSISTS):
            validation.validate(run, node.settings)
        conclusion.finish(run, Reason.FAULT_PERSISTS, node.settings)
    else:
        assert node.repair(runbook="power_cycle", dead_run=dead.id) is Reason.FAULT_PERSISTS, node.message
    assert judged() == [(REBOOT, "boot_timed_out"), ("power_cycle", "fault_persists")]
    node.inspect()
    assert (node.last_run.next_runbook, node.truth["actions"]) == ("rma", ["power_cycle"])


def test_a_power_cycle_that_was_announced_but_never_made_does_not_count(node):
    node.inject("xid119")
    about_to_be_power_cycled_while_down(node)
    assert (node.repair(), judged()) == (Reason.REPAIRED, [("gpu_reset", "repaired")])


def test_a_power_cycle_that_only_waits_for_anothers_reboot_is_not_counted_as_made(node):
    node.fence(with_a_reboot_that_hangs(node)).apply("restarting")
    run = down(node, "power_cycle")
    node.fence(run).apply()
    with node.change() as machine:
        machine.boot(cold=False)
    assert restart.resume_after_boot(run, node.settings, None, "", down_for=600)
    assert (run.resumed_runbook, judged()) == (REBOOT, [(REBOOT, None)])


def test_a_restart_that_was_announced_before_a_long_silence_but_never_issued_does_not_count(node):
    node.fence(prepared(node)).apply("restarting")
    run = down(node, "power_cycle")
    node.fence(run).apply()
    assert restart.resume_after_boot(run, node.settings, None, "", down_for=600)
    with stops(Reason.OTHER_FAULT, f"Run {REBOOT}"):
        validation.validate(run, node.settings)
    assert (judged(), run.resumes) == ([(REBOOT, None)], False)


@pytest.mark.parametrize(("ending", "counts"), [(Reason.HOOK_FAILED, True), (Reason.BMC_FAILED, False)])
def test_a_hold_keeps_the_power_cut_in_the_fence_unless_the_bmc_refused_it(node, ending, counts):
    node.inject("incurable")
    node.fence(power_cycled_while_down(node)).hold(ending.value)
    node.repair()
    assert judged() == [("power_cycle" if counts else "gpu_reset", "fault_persists")]


def test_a_run_that_waits_for_a_power_cut_that_was_never_made_does_not_count_it_as_failed(node):
    node.inject("xid119")
    about_to_be_power_cycled_while_down(node)
    waiting = down(node, "power_cycle")
    node.fence(waiting).apply()
    with stops(Reason.UNREACHABLE, "never cut"):
        node.await_boot(waiting)
    node.fence(waiting).hold(Reason.UNREACHABLE.value)
    assert (node.repair(), node.truth["actions"]) == (Reason.REPAIRED, ["reset"])


def test_a_run_that_comes_late_to_its_own_power_cycle_does_not_enter_it_again(node):
    late = power_cycled_while_down(node)
    assert node.repair(runbook="power_cycle") is Reason.VALIDATED
    with stops(Reason.FENCE_LIFTED):
        node.await_boot(late)
    assert judged() == [("power_cycle", "repaired")]


def test_another_boot_does_not_make_two_power_cycles_of_one(node):
    dead = power_cycled_while_down(node)
    restart.resume_after_boot(dead, node.settings, None, "", down_for=600)
    with node.change() as machine:
        machine.boot(cold=False)
    assert node.repair(runbook="power_cycle", dead_run=dead.id) is Reason.VALIDATED
    assert judged() == [("power_cycle", "repaired")]


@pytest.mark.parametrize("meanwhile", ["nothing", "a run that gets no approval", "a run that dies once it has fenced"])
def test_a_boot_that_comes_after_its_deadline_is_still_the_power_cycles(node, meanwhile):
    node.inject("incurable")
    node.fence(power_cycled_while_down(node)).hold(Reason.BOOT_TIMED_OUT.value)
    dead = None
    if meanwhile == "a run that gets no approval":
        asking = down(node, "power_cycle")
        node.fence(asking).apply()
        node.fence(asking).hold(Reason.APPROVAL_NEEDED.value)
    elif meanwhile == "a run that dies once it has fenced":
        dead = node.fenced(node.new_run(runbook="power_cycle")).id
    assert node.repair(runbook="power_cycle", dead_run=dead) is Reason.FAULT_PERSISTS, node.message
    assert (node.truth["actions"], judged()) == (["power_cycle"], [("power_cycle", "fault_persists")])


def test_a_node_that_stays_dead_past_the_boot_deadline_can_be_power_cycled_again(node):
    node.fence(about_to_be_power_cycled_while_down(node)).hold(Reason.BOOT_TIMED_OUT.value)
    for _ in range(2):
        again = down(node, "power_cycle")
        node.fence(again).apply()
        assert again.acts
        node.fence(again).hold(Reason.APPROVAL_NEEDED.value)


@pytest.mark.parametrize("fenced_by", ["a run that got no approval", "a power cycle whose boot timed out"])
def test_an_unknown_xid_keeps_a_node_that_was_fenced_while_down_out_until_it_has_a_rule(node, fenced_by):
    if fenced_by == "a run that got no approval":
        node.fence(down(node, "power_cycle")).apply()
        node.reboot()
    else:
        node.fence(power_cycled_while_down(node)).hold(Reason.BOOT_TIMED_OUT.value)
    with node.change() as machine:
        machine.log_xid(machine.gpus[3], 999, "something new")
    for _ in range(2):
        assert (node.repair(already_fenced=True), node.truth["in_service"]) == (Reason.COULD_NOT_CHECK, False)
    node.settings.rules = {"xid_999": "ignore"}
    assert (node.repair(already_fenced=True), node.truth["in_service"]) == (Reason.VALIDATED, True), node.message


def test_a_reboot_uses_up_its_rung_although_the_ledger_was_lost_with_it(node):
    node.inject("xid79_cold")
    run = node.fenced(node.new_run(runbook=REBOOT))
    node.restart(run)
    for copy in (state_file("ledger.json"), node.root / "run/gpu-runbooks/ledger.json"):
        copy.unlink()
    node.await_boot(run)
    assert [(it.runbook, it.phase.value) for it in load_ledger().attempts] == [(REBOOT, "done")]


def test_a_reboot_that_only_the_runner_remembers_is_not_repeated(node):
    node.inject("xid79_cold")
    assert node.repair("7", runbook=REBOOT) is Reason.FAULT_PERSISTS
    state_file("ledger.json").unlink()
    assert node.repair("7", runbook=REBOOT, has_acted=True) is Reason.FAULT_PERSISTS
    assert node.truth["actions"] == ["reboot"]


@pytest.mark.parametrize(("has_rebooted", "reboots"), [(True, 1), (False, 2)])
def test_a_new_boot_proves_the_reboot_of_a_killed_run_whose_ledger_was_lost(node, has_rebooted, reboots):
    node.inject("xid79_cold")
    first_boot = node.machine.boot_id
    node.repair("7", runbook=REBOOT)
    state_file("ledger.json").unlink()
    rebooted_from = first_boot if has_rebooted else node.machine.boot_id
    assert node.repair("7", runbook=REBOOT, rebooted_from=rebooted_from) is Reason.FAULT_PERSISTS
    assert node.truth["actions"] == ["reboot"] * reboots
