"""The controller, reconciler and store together, with playbooks whose outcomes each test scripts."""

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Confidence, Diagnosis, Finding, Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.node_history import KnownGpu
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import FACT, Arrival, Outcome, Run, Step
from gpu_runbooks.engine import budgets, correlation
from gpu_runbooks.engine.controller import Controller, Overrides
from gpu_runbooks.executors.executor import PlayResult
from gpu_runbooks.executors.local import LocalExecutor
from gpu_runbooks.inventory.hosts import Inventory
from gpu_runbooks.model.signal import Signal
from gpu_runbooks.settings import Mode, Settings

SIGNAL, REBOOT = Signal(node="gpu01"), "drain_and_reboot"


def ends(runbook, reason, needs=None, verdict=Verdict.FAULTY, **run):
    findings = [Finding("xid", verdict, "trouble", "0000:3b:00", needs)] if needs or verdict is Verdict.UNKNOWN else []
    outcome = Outcome("gpu01", reason.status, reason, "said", Run(runbook, diagnosis=Diagnosis.of(findings), **run))
    return runbook, PlayResult({"gpu_runbooks": {"gpu01": outcome.to_dict()}})


def finds(needs=None, **more):
    return ends("investigate", Reason.DIAGNOSED, needs, scheduler_read=True, **more)


def resets(reason, **run):
    return ends("gpu_reset", reason, "gpu_reset", **run)


QUARANTINES = ends("quarantine", Reason.QUARANTINED, "quarantine", fenced=True)
FILES = ends("rma", Reason.CASE_FILED, "rma", fenced=True)
SILENCE = "investigate", PlayResult(unreachable=True)


class Script(LocalExecutor):
    def run(self, play, observer):
        self.calls.append({**play.variables, "check": play.check})
        step = self.steps.pop(0)
        expected, played = step() if callable(step) else step
        assert (play.playbook, play.nodes) == (expected, ["gpu01"])
        return played


def stored(store):
    with store.reading() as tx:
        return tx.incidents.latest(None)


@pytest.fixture
def drive(store):
    def drive(*steps, signal=SIGNAL, mode=Mode.AUTO, approved=False):
        script = Script(Settings(mode=mode))
        script.steps, script.calls = list(steps), []
        inventory, overrides = Inventory({"gpu01": []}, [], "gpu_nodes"), Overrides("oncall" if approved else None)
        (incident,) = Controller(store, script.settings, inventory, script, overrides=overrides).handle(
            [signal], "oncall"
        )
        assert script.steps == []
        drive.calls = script.calls
        return incident.id, incident.state, incident.reason, incident.runbooks

    return drive


@pytest.mark.parametrize(
    ("steps", "ending"),
    [
        ([finds()], ("no_action", "no_fault", [])),
        ([finds("gpu_reset"), resets(Reason.REPAIRED)], ("recovered", "repaired", ["gpu_reset"])),
        ([finds("gpu_reset"), resets(Reason.NO_FAULT)], ("no_action", "no_fault", ["gpu_reset"])),
        ([finds(unfinished="gpu_reset"), resets(Reason.VALIDATED)], ("recovered", "validated", ["gpu_reset"])),
        (
            [finds("gpu_reset"), resets(Reason.INTERRUPTED, acted=True), resets(Reason.VALIDATED, validated=True)],
            ("recovered", "repaired", ["gpu_reset"]),
        ),
        ([finds("gpu_reset"), resets(Reason.FENCE_LIFTED)], ("cancelled", "fence_lifted", ["gpu_reset"])),
        ([finds("gpu_reset"), resets(Reason.STOP_SWITCH)], ("held", "stop_switch", ["gpu_reset"])),
        ([finds("gpu_reset"), resets(Reason.LEASE_HELD)], ("waiting", "lease_held", ["gpu_reset"])),
        ([finds("quarantine"), QUARANTINES], ("held", "quarantined", ["quarantine"])),
        (
            [finds("gpu_reset"), ends("gpu_reset", Reason.WRONG_RUNBOOK, "rma"), FILES],
            ("held", "case_filed", ["gpu_reset", "rma"]),
        ),
        (
            [finds("gpu_reset"), resets(Reason.WRONG_RUNBOOK), ends(REBOOT, Reason.REPAIRED)],
            ("recovered", "repaired", ["gpu_reset", REBOOT]),
        ),
        (
            [finds("driver_reload"), ends("driver_reload", Reason.DRIVER_BROKEN, "driver_reload"), QUARANTINES],
            ("held", "quarantined", ["driver_reload", "quarantine"]),
        ),
        (
            [finds(REBOOT), ends(REBOOT, Reason.BOOT_TIMED_OUT, REBOOT), ends("power_cycle", Reason.BOOT_TIMED_OUT)],
            ("held", "boot_timed_out", [REBOOT, "power_cycle"]),
        ),
        ([finds("gpu_reset"), *[resets(Reason.OTHER_FAULT)] * 2], ("held", "other_fault", ["gpu_reset"])),
        (
            [finds("gpu_reset", on_probation=[REBOOT]), ends("power_cycle", Reason.NO_BMC, "gpu_reset", fenced=True)],
            ("held", "no_bmc", ["power_cycle"]),
        ),
        ([finds(verdict=Verdict.UNKNOWN)], ("held", "could_not_check", [])),
        ([("investigate", PlayResult(output="skipping: no hosts matched"))], ("held", "no_outcome", [])),
        ([("investigate", PlayResult(killed=True))] * 4, ("held", "interrupted", [])),
    ],
)
def test_endings(drive, steps, ending):
    assert drive(*steps) == (1, *ending)


def test_a_second_call_resumes_a_drain_and_expects_its_fence(drive):
    assert drive(finds("gpu_reset"), resets(Reason.JOBS_RUNNING, fenced=True))[:2] == (1, "waiting")
    assert not drive.calls[-1]["runbook_already_fenced"]
    assert drive(resets(Reason.REPAIRED, validated=True)) == (1, "recovered", "repaired", ["gpu_reset"])
    assert drive.calls[0]["runbook_already_fenced"]


@pytest.mark.parametrize("had_fenced", [True, False])
@pytest.mark.parametrize("loss", [Reason.FOREIGN_FENCE, Reason.FENCE_LIFTED])
def test_a_run_killed_after_it_lost_its_fence_leaves_the_next_to_report_it(drive, loss, had_fenced):
    steps = [Step("fence", "drained")] * had_fenced
    killed = resets(Reason.INTERRUPTED, fenced_by_other=loss is Reason.FOREIGN_FENCE, steps=steps)
    assert drive(finds("gpu_reset"), killed, resets(loss))[2] == loss.value
    assert drive.calls[-1]["runbook_already_fenced"] is had_fenced


@pytest.mark.parametrize(
    ("earlier", "is_told"),
    [
        ([], False),
        ([resets(Reason.INTERRUPTED)], True),
        ([resets(Reason.INTERRUPTED, steps=[Step("release", "idle")])], False),
    ],
)
def test_the_playbook_is_told_if_an_earlier_run_may_have_fenced_without_saying_so(drive, earlier, is_told):
    drive(finds("gpu_reset"), *earlier, resets(Reason.REPAIRED))
    assert drive.calls[-1]["runbook_may_be_fenced"] is is_told


def test_a_held_node_absorbs_repeats_until_a_person_returns_it(drive, store):
    rungs = ["gpu_reset", REBOOT, "power_cycle"]
    held = (1, "held", "case_filed", [*rungs, "rma"])
    failures = (ends(rung, Reason.FAULT_PERSISTS, "gpu_reset", fenced=True) for rung in rungs)
    assert drive(finds("gpu_reset"), *failures, FILES) == held
    ended = stored(store)[0].ended_at
    assert drive(finds("gpu_reset", fenced=True)) == held
    assert drive(finds()) == (2, "no_action", "no_fault", [])
    assert [(it.state, len(it.signals)) for it in stored(store)] == [("held", 2), ("no_action", 1)]
    assert stored(store)[0].ended_at == ended


def test_a_blocked_repair_is_tried_again_when_asked_again(drive):
    drive(finds("gpu_reset"), resets(Reason.DRAIN_DEADLINE, fenced=True))
    assert drive(finds("gpu_reset", fenced=True), resets(Reason.REPAIRED))[:2] == (1, "recovered")


def test_a_signal_that_arrives_during_the_repair_gets_an_inspection(drive, store):
    def reset_while_a_signal_arrives():
        with store.writing() as tx:
            assert correlation.receive(tx, [(SIGNAL, None)], "the sender").incidents == {"gpu01": 1}
        return resets(Reason.REPAIRED, acted=True)

    ending = drive(finds("gpu_reset"), reset_while_a_signal_arrives, finds("quarantine"), QUARANTINES)
    assert ending[:2] == (1, "held")


def test_a_request_to_investigate_repairs_nothing(drive):
    ending = drive(finds("gpu_reset"), signal=Signal(node="gpu01", runbook="investigate"))
    assert ending == (1, "held", "only_investigated", [])


@pytest.mark.parametrize("earlier", [Reason.JOBS_RUNNING, Reason.DEVICE_BUSY])
def test_a_later_request_to_inspect_or_to_quarantine_is_followed(drive, earlier):
    drive(finds("gpu_reset"), resets(earlier, fenced=True))
    inspect, quarantine = (Signal(node="gpu01", runbook=name) for name in ("investigate", "quarantine"))
    assert drive(finds("gpu_reset", fenced=True), signal=inspect)[1:3] == ("held", "only_investigated")
    assert drive(finds("gpu_reset", fenced=True), QUARANTINES, signal=quarantine)[1:3] == ("held", "quarantined")


def test_low_confidence_goes_to_a_person_and_absorbs_repeats(drive):
    stall = Diagnosis.of([Finding("software_stall", Verdict.DEGRADED, "stalled", confidence=Confidence.LOW)])
    outcome = Outcome(
        "gpu01", Reason.DIAGNOSED.status, Reason.DIAGNOSED, "", Run("investigate", diagnosis=stall, scheduler_read=True)
    )
    inspect = "investigate", PlayResult({"gpu_runbooks": {"gpu01": outcome.to_dict()}})
    assert drive(inspect) == drive(inspect) == (1, "held", "needs_a_person", [])


@pytest.mark.parametrize(
    ("mode", "yes", "approved", "check"),
    [(Mode.APPROVE, False, False, False), (Mode.APPROVE, True, True, False), (Mode.OBSERVE, True, True, True)],
)
def test_modes(drive, mode, yes, approved, check):
    drive(finds("gpu_reset"), resets(Reason.NO_FAULT), mode=mode, approved=yes)
    assert (drive.calls[-1]["runbook_approved"], drive.calls[-1]["check"]) == (approved, check)


def test_drastic_runbooks_wait_for_approval_even_in_auto(drive):
    assert drive(finds(REBOOT), ends(REBOOT, Reason.APPROVAL_NEEDED, REBOOT, fenced=True))[1] == "waiting"
    assert (drive.calls[-1]["runbook_approved"], "runbook_restart_hung_jobs" in drive.calls[-1]) == (False, False)
    drive(ends(REBOOT, Reason.REPAIRED, acted=True), approved=True)
    assert (drive.calls[0]["runbook_approved"], drive.calls[0]["runbook_restart_hung_jobs"]) == (True, True)


def test_an_unreachable_node_is_power_cycled_without_approval_only_after_our_own_reboot(drive):
    drive(SILENCE, ends("power_cycle", Reason.FENCE_LIFTED))
    assert not drive.calls[-1]["runbook_approved_when_down"]
    drive(finds(REBOOT), ends(REBOOT, Reason.BOOT_TIMED_OUT, REBOOT), ends("power_cycle", Reason.REPAIRED))
    assert (drive.calls[-1]["runbook_approved_when_down"], drive.calls[-1]["runbook_was_silent"]) == (True, False)


@pytest.mark.parametrize(("asked", "was_silent"), [(None, True), ("power_cycle", False)])
def test_the_playbook_is_told_when_a_power_cycle_is_only_for_an_unreachable_node(drive, asked, was_silent):
    drive(SILENCE, ends("power_cycle", Reason.REPAIRED), signal=Signal(node="gpu01", runbook=asked))
    assert drive.calls[-1]["runbook_was_silent"] is was_silent


def test_after_a_kill_the_power_cycle_is_still_only_for_an_unreachable_node(drive):
    heard_the_node = ends("power_cycle", Reason.INTERRUPTED, "gpu_reset")
    refused = ends("power_cycle", Reason.WRONG_RUNBOOK, "gpu_reset")
    assert drive(SILENCE, heard_the_node, refused, resets(Reason.REPAIRED))[1] == "recovered"
    assert [call["runbook_was_silent"] for call in drive.calls[1:]] == [True, True, False]


def test_a_runbook_that_was_refused_at_first_still_counts_when_it_has_failed_later(drive):
    refused = ends("power_cycle", Reason.WRONG_RUNBOOK, REBOOT)
    failures = [ends(runbook, Reason.FAULT_PERSISTS, REBOOT) for runbook in (REBOOT, "power_cycle")]
    assert drive(SILENCE, refused, *failures, FILES)[1:3] == ("held", "case_filed")


def test_a_node_that_is_off_for_its_rma_is_not_turned_on(drive):
    drive(finds("rma"), FILES)
    assert drive(SILENCE, approved=True)[1::2] == ("held", ["rma"])


def test_a_failed_filing_is_tried_again(drive):
    drive(finds("rma"), ends("rma", Reason.FILING_FAILED, "rma", fenced=True))
    assert drive(finds("rma", fenced=True), FILES)[1:3] == ("held", "case_filed")


@pytest.mark.parametrize(
    ("needs", "asked", "runs"),
    [("gpu_reset", REBOOT, REBOOT), (REBOOT, "gpu_reset", REBOOT), ("gpu_reset", "maintain", "gpu_reset")],
)
def test_a_request_can_skip_rungs_but_not_go_below_the_fault(drive, needs, asked, runs):
    assert drive(finds(needs), ends(runs, Reason.REPAIRED), signal=Signal(node="gpu01", runbook=asked))[3] == [runs]


@pytest.mark.parametrize(("serial", "runs"), [("165", REBOOT), ("166", "gpu_reset")])
def test_a_board_brings_its_probation_to_a_node_whose_ledger_lacks_it(drive, serial, runs):
    drive(finds("gpu_reset"), resets(Reason.REPAIRED, suspects=[KnownGpu("0000:3b:00", "GPU-1", "165")]))
    assert drive(finds("gpu_reset", suspects=[KnownGpu("0000:5d:00", "GPU-1", serial)]), ends(runs, Reason.REPAIRED))[
        3
    ] == [runs]


KNOWN, LOST = KnownGpu("0000:3b:00", "GPU-1", "165"), KnownGpu("0000:3b:00", "")
DRAINED = {"acts": True, "boot_id": "old", "steps": [Step("drain", "no work")]}


@pytest.mark.parametrize(
    ("earlier", "now", "runs"),
    [
        ({"acted": True}, {}, "power_cycle"),
        (DRAINED, {"boot_id": "new"}, "power_cycle"),
        (DRAINED, {"boot_id": "old"}, REBOOT),
        ({**DRAINED, "steps": []}, {"boot_id": "new"}, REBOOT),
        ({"acted": True}, {"suspects": [KnownGpu("0000:3b:00", "GPU-2", "166")]}, REBOOT),
        ({"acted": True}, {"suspects": [KnownGpu("0000:5d:00", "")]}, REBOOT),
        ({"acted": True}, {"suspects": []}, REBOOT),
        ({"acted": True, "suspects": []}, {"suspects": []}, "power_cycle"),
        ({"acted": True}, {"probation_since": 4e9}, REBOOT),
        ({"acted": True, "arrival": Arrival([], 1)}, {"arrival": Arrival([], 2)}, "power_cycle"),
        ({"acted": True, "arrival": Arrival([], 1)}, {"arrival": Arrival([], 1)}, REBOOT),
    ],
)
def test_a_reboot_that_the_nodes_ledger_has_lost_is_not_repeated_by_the_next_incident(drive, earlier, now, runs):
    lifted = ends(REBOOT, Reason.FENCE_LIFTED, REBOOT, **{"suspects": [KNOWN], **earlier})
    assert drive(finds(REBOOT), lifted, approved=True)[1] == "cancelled"
    inspection = finds(REBOOT, **{"suspects": [LOST], **now})
    assert drive(inspection, ends(runs, Reason.REPAIRED), approved=True)[3] == [runs]


def test_a_run_that_only_validated_an_earlier_act_has_not_used_its_own_rung(drive):
    only_validates = ends(REBOOT, Reason.FAULT_PERSISTS, REBOOT, resumed_runbook="gpu_reset")
    assert drive(finds(REBOOT), only_validates, ends(REBOOT, Reason.REPAIRED))[1] == "recovered"


@pytest.mark.parametrize(
    ("fields", "reported"), [({"xid": 119}, "3"), ({"xid": 79}, "3 lost"), ({"fault": "gpu_lost"}, "3 lost")]
)
def test_the_inspection_is_told_which_gpus_the_alerts_name_and_whether_one_is_lost(make_fleet, fields, reported):
    fleet = make_fleet()
    fleet.report("n1", gpu="3", **fields)
    fleet.work()
    assert fleet.plays[0].variables["runbook_reported_gpus"] == reported


def test_a_node_that_someone_returns_before_its_repair_needs_room_in_the_budget(drive, monkeypatch):
    asked = []
    monkeypatch.setattr(budgets, "refusal", lambda loads, takes_out: asked.append(takes_out))
    drive(
        finds("gpu_reset", fenced_by_other=True), resets(Reason.STOPPED, scheduler_read=True), resets(Reason.REPAIRED)
    )
    assert asked == [False, True]
    assert [call["runbook_only_if_out"] for call in drive.calls[1:]] == [True, False]


@pytest.mark.parametrize("acted", [False, True])
def test_the_playbook_is_told_if_a_run_that_was_killed_had_rebooted_the_node(drive, acted):
    killed = ends(REBOOT, Reason.INTERRUPTED, REBOOT, acted=acted)
    drive(finds(REBOOT), killed, ends(REBOOT, Reason.REPAIRED), approved=True)
    assert [call["runbook_has_acted"] for call in drive.calls[1:]] == [False, acted]


def test_the_playbook_is_told_in_which_boot_a_displaced_run_was_to_reboot(drive):
    boot, drained = "0b776380-1111-4222-8333-444455556666", [Step("drain", "no work was running")]
    drive(finds(REBOOT), ends(REBOOT, Reason.LEASE_LOST, REBOOT, acts=True, boot_id=boot, steps=drained), approved=True)
    drive(ends(REBOOT, Reason.REPAIRED), approved=True)
    assert drive.calls[0]["runbook_rebooted_from"] == boot


def test_a_node_that_comes_back_from_the_dead_with_its_old_fault_does_not_get_the_reset_that_failed(drive):
    suspects = [KnownGpu("0000:3b:00", "GPU-1")]
    failed = resets(Reason.FAULT_PERSISTS, acted=True, suspects=suspects)
    assert drive(finds("gpu_reset"), failed, ends(REBOOT, Reason.FENCE_LIFTED), approved=True)[1] == "cancelled"
    fault = Diagnosis.of([Finding("xid", Verdict.FAULTY, "trouble", "0000:3b:00", "gpu_reset")])
    back = Outcome("gpu01", Reason.OTHER_FAULT.status, Reason.OTHER_FAULT, "said", Run("power_cycle", remaining=fault))
    cycled = "power_cycle", PlayResult({"gpu_runbooks": {"gpu01": back.to_dict()}})
    assert drive(SILENCE, cycled, ends(REBOOT, Reason.REPAIRED), approved=True)[3] == ["power_cycle", REBOOT]


def test_a_power_cycle_is_not_forgotten_when_a_person_replaces_its_fence(drive):
    killed = ends("power_cycle", Reason.INTERRUPTED, fenced=True, node_is_down=True)
    booting = ends("power_cycle", Reason.SSH_DOWN, scheduler_read=True, fenced_by_other=True)
    assert drive(SILENCE, killed, booting, approved=True)[1:3] == ("waiting", "ssh_down")
    taken_over = ends("gpu_reset", Reason.FOREIGN_FENCE, fenced_by_other=True)
    assert drive(finds(fenced_by_other=True), taken_over)[1:3] == ("held", "foreign_fence")
    assert drive.calls[-1]["runbook_already_fenced"]


@pytest.mark.parametrize(
    ("others", "record", "is_degraded"),
    [
        ([("L40S", 8)] * 2, None, True),
        ([("L40S", 8)], None, False),
        ([("L40S", 8), ("L40S", 8), ("L40S", 4)], None, False),
        ([("H100", 8)] * 2, None, False),
        ([("L40S", 8)] * 2, "scheduler", False),
        ([("L40S", 8)] * 2, "inventory", False),
    ],
)
def test_a_node_with_no_record_of_its_gpus_is_compared_with_like_nodes(make_fleet, others, record, is_degraded):
    fleet = make_fleet()

    def inspect(node, model, count, **run):
        def answer(play, observer):
            found = Run("investigate", diagnosis=Diagnosis.of([]), gpu_count=count, **run)
            observer.on_result(
                {"ansible_facts": {FACT: found.to_dict()}, "snapshot": {"gpus": [{"name": model}] * count}}
            )
            outcome = Outcome(node, Reason.DIAGNOSED.status, Reason.DIAGNOSED, "The verdict is healthy.", found)
            return PlayResult({"gpu_runbooks": {node: outcome.to_dict()}})

        fleet.script("investigate", answer)
        return fleet.command(node)[0]

    if record == "inventory":
        fleet.inventory._listing.document["r1"]["vars"]["runbook_expected_gpus"] = 4
    for number, (model, count) in enumerate(others, start=2):
        inspect(f"n{number}", model, count)
    incident = inspect("n1", "L40S", 4, scheduler_gpus=4 * (record == "scheduler"))
    assert (incident.state, "most nodes with the L40S have 8" in incident.message) == ("no_action", is_degraded)
    assert incident.attempts[0].run.diagnosis.verdict.value == ("degraded" if is_degraded else "healthy")
