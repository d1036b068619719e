import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.acts import restart
from ansible_collections.gpu.runbooks.plugins.module_utils.base.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.repair import ledger
from tests.support.node import stops

REBOOT = "drain_and_reboot"


def test_one_reboot_that_says_why_stays_fenced_and_restores_a_lost_gpus_mig(node):
    node.inject("mig")
    before = node.as_found()
    node.look()
    node.inject("xid79")
    assert node.repair("7", runbook=REBOOT) is Reason.REPAIRED, node.message
    assert "drain_and_reboot for incident 7" in ledger.file("restarts.log").read_text()
    commands = node.machine.commands
    assert ("] restarting: " in commands[commands.index("shutdown -r now") - 1], "RESUME" in commands[-1]) == (
        True,
        True,
    )
    assert node.as_found() == before
    assert (node.repair(runbook=REBOOT), node.truth["actions"]) == (Reason.NO_FAULT, ["reboot"])


def test_a_silent_node_that_answers_again_is_power_cycled_only_if_its_fault_needs_that(node):
    node.inject("xid79_cold")
    assert node.repair(runbook="power_cycle", was_silent=True) is Reason.WRONG_RUNBOOK
    assert (f"It needs {REBOOT}." in node.message, node.truth["actions"], node.truth["in_service"]) == (True, [], True)
    assert node.repair(runbook=REBOOT) is Reason.FAULT_PERSISTS
    assert node.repair(runbook="power_cycle", was_silent=True) is Reason.REPAIRED


def prepared(node):
    node.inject("xid79")
    run = node.fenced(node.new_run(runbook=REBOOT))
    restart.prepare(run, node.settings)
    return run


def issued(node):
    run = prepared(node)
    restart.issue(run, node.settings, by_bmc=True)
    return run


@pytest.mark.parametrize("boot_id", [None, "", "Connection closed by remote host"])
def test_only_a_new_and_well_formed_boot_id_proves_the_reboot(node, boot_id):
    run = issued(node)
    if boot_id is not None:
        (node.root / "proc/sys/kernel/random/boot_id").write_text(boot_id)
    assert not restart.come_back(run, node.settings, None, "")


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
    come_back = restart.come_back

    def log_first(*arguments):
        with node.change() as machine:
            machine.kernel_log.insert(0, (5, "NVRM: Xid (PCI:0000:5d:00): 62, halted"))
        return come_back(*arguments)

    monkeypatch.setattr(restart, "come_back", log_first)
    assert node.repair(runbook=REBOOT) is Reason.FAULT_PERSISTS


def test_a_gpu_that_a_reboot_leaves_missing_gets_a_power_cycle_before_any_rma(node):
    node.look()
    node.inject("xid79_cold")
    assert node.repair(runbook=REBOOT) is Reason.FAULT_PERSISTS
    node.look()
    assert node.last_run.next_runbook == "power_cycle"
    assert node.repair(runbook="power_cycle") is Reason.REPAIRED


def test_a_node_that_someone_else_has_rebooted_meanwhile_is_only_validated(node):
    node.inject("xid79")
    node.look()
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
    run = node.new_run(runbook=runbook)
    run.node_is_down, run.acts, run.expires_at = True, True, float("inf")
    return run


def test_a_node_that_is_down_because_it_is_booting_is_waited_for(node):
    node.inject("xid79")
    node.fence(node.fenced()).put_up("restarting")
    run = down(node, "power_cycle")
    node.fence(run).put_up()
    assert (run.acts, run.awaits_boot) == (False, True)


def test_a_dead_node_is_taken_from_slurm_for_a_power_cycle_but_not_for_a_reboot(node):
    node.inject("stuck_job", "unreachable")
    node.scheduler.fence("Not responding")
    with stops(Reason.UNREACHABLE):
        node.fence(down(node, REBOOT)).put_up()
    run = down(node, "power_cycle")
    assert (node.fence(run).put_up(), node.drain(run)) == (True, False)


def test_a_node_that_only_we_cannot_reach_keeps_its_jobs(node):
    node.inject("stuck_job")
    run = down(node, "power_cycle")
    node.fence(run).put_up()
    with stops(Reason.DRAIN_DEADLINE):
        node.drain(run)


def test_a_node_that_answers_again_from_its_old_boot_was_not_power_cycled(node):
    run = down(node, "power_cycle")
    assert not restart.come_back(run, node.settings, None, "", down_for=600)
    with node.change() as machine:
        machine.boot(cold=True)
    assert restart.come_back(run, node.settings, None, "", down_for=600)


def test_a_dead_node_can_be_quarantined_and_is_then_not_turned_on(node):
    node.fence(down(node, "quarantine")).put_up("quarantined")
    with stops(Reason.FOREIGN_FENCE):
        node.fence(down(node, "power_cycle")).put_up()


def test_slurmd_counts_the_mig_devices_only_once_they_are_back(node):
    node.inject("mig")
    with node.change() as machine:
        machine.services["slurmd"] = "failed"
    node.repair(force=True, gpu="3")
    assert node.machine.commands[-2] == "systemctl restart slurmd.service"


def test_a_job_that_starts_after_the_last_look_at_the_fence_stops_the_reboot(node):
    run = prepared(node)
    node.inject("stuck_job")
    with stops(Reason.DEVICE_BUSY):
        restart.issue(run, node.settings, by_bmc=False)
    assert node.truth["actions"] == []


def test_a_reboot_that_a_lost_connection_kept_from_being_issued_has_not_failed(node):
    run = prepared(node)
    with stops(Reason.UNREACHABLE, "before the restart was issued"):
        restart.come_back(run, node.settings, None, "")
    assert (node.repair(runbook=REBOOT, dead_run=run.id), node.truth["actions"]) == (Reason.REPAIRED, ["reboot"])


def power_cycled_while_down(node):
    run = down(node, "power_cycle")
    node.fence(run).put_up("repairing")
    node.fence(run).put_up("restarting")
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
    restart.come_back(first, node.settings, None, "", down_for=600)
    node.fence(first).put_up()
    node.fence(first).hold(ending.value)
    second = down(node, "power_cycle")
    node.fence(second).put_up()
    assert second.acts is acts_again
