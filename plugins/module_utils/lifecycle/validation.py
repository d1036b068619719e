"""Validates a node before it returns to service. Nothing else closes a fault."""

from __future__ import annotations

import copy
from dataclasses import replace
from statistics import median
from typing import Callable, Iterator, Mapping, Sequence

from ..base import host
from ..base.probe import Report
from ..components import collect, mounts
from ..components.nvidia import dcgm, fabric, load_checks, stress
from ..components.registry import diagnose, policy_of, summaries, unread_components
from ..evidence import services
from ..model.finding import Diagnosis, Finding, Verdict
from ..model.load_test import Level, Trial
from ..model.node_history import KnownGpu, Watermark
from ..model.outcome import Reason, Stop
from ..model.run import Run
from ..model.runbooks import HEALTH_CHECK, MAINTAIN, QUARANTINE, RETURNS, SERVICE_RESTART, TESTS
from ..model.settings import Settings
from ..model.snapshot import DcgmStatus, Snapshot
from . import attempts, guards, lease, quiesce, rollback
from .inspection import Inspection, suspects
from .ledger import Attempt, Ledger, Phase

Examine = Callable[[Ledger, Sequence[str], Level, Settings], Inspection]
_NOT_LOADED = "the diagnosis is clean; no load test, since the node was not changed and its jobs still run"


def examine(ledger: Ledger, repaired: Sequence[str], level: Level, settings: Settings) -> Inspection:
    """Wait for the links to come up, run the load test and DCGM's diagnostic, and diagnose the node again."""
    idle, started = Inspection.of(ledger, settings), []
    if any(map(idle.snapshot.gpu, repaired)):
        started = _start_crashed_daemons(idle, settings)
    if started or not _has_settled(idle):
        idle = host.poll(lambda: Inspection.of(ledger, settings), _has_settled, settings.settle_timeout)
    if "NVML" in idle.snapshot.unread:
        return idle
    ledger.history.accept_uncorrected(repaired, idle.snapshot)
    trials = stress.run([gpu for gpu in idle.snapshot.gpus if not gpu.lost], level, settings.probe_timeout)
    diagnostic = _run_dcgm(idle.snapshot, trials, level, settings)
    # The counters and the kernel log keep any error that the load caused.
    after = collect.take(settings, [it.survivor for it in trials if it.survivor])
    after.dcgm_diagnostic = next(iter(diagnostic.items), None)
    if diagnostic.error:
        after.unread["DCGM's diagnostic"] = f"{diagnostic.error} (runbook_dcgm=false does without it)"
    policy = policy_of(settings)
    findings = [
        *diagnose(after, ledger.history, settings).findings,
        *map(policy.apply, load_checks.check(trials, idle.snapshot, after, ledger.history, policy.thresholds)),
        *map(policy.apply, fabric.check_domain_is_back(after, ledger.history)),
    ]
    if after.dcgm_diagnostic is not None:
        findings += dcgm.unproven(after.dcgm_diagnostic, level.dcgm_level, [gpu.pci for gpu in after.gpus])
    return Inspection(after, Diagnosis.of(findings), trials, started)


def _without_load(ledger: Ledger, repaired: Sequence[str], level: Level, settings: Settings) -> Inspection:
    return Inspection.of(ledger, settings)


def level_for(run: Run, ledger: Ledger, settings: Settings) -> Level:
    needs_deep = any(entry.finding.needs_deep_proof for entry in ledger.history.faults)
    usual = settings.burn_in_level if run.runbook in RETURNS else settings.validation_level
    return Level.DEEP if needs_deep else Level(run.level or usual)


def require_clear(settings: Settings) -> None:
    """Check the stop switch and the GPUs' users again, since a load test may start hours after the fence."""
    guards.stop_switch(settings)
    quiesce.require_released(lambda holders: services.users(holders, settings.services), settings)


def validate(
    run: Run,
    settings: Settings,
    *,
    final: bool = True,
    neighbours: Sequence[Mapping[str, str]] = (),
    examine: Examine = examine,
) -> Inspection:
    """Raises Stop unless the node passes. If not `final`, the test is the quick one and closes no fault."""
    run.validated = False
    ledger = lease.confirm(run, settings)
    not_restored = Stop(
        Reason.RESTORE_FAILED, f"Not restored: {rollback.describe(ledger.rollback)}. Fix the cause and run again."
    )
    # A lost GPU's settings cannot be restored. In that case go on, and report the fault instead.
    if ledger.rollback and not any(item.is_gpu_setting for item in ledger.rollback):
        raise not_restored
    if run.runbook in TESTS:
        require_clear(settings)
    level = level_for(run, ledger, settings) if final else Level.QUICK
    lease.confirm(run, replace(settings, lease_time=settings.lease_time + level.load_seconds + level.dcgm_seconds))
    ledger.history.expect(run.scheduler_gpus)
    attempt = ledger.unvalidated
    assumed_cured = _assume_cured(ledger, attempt, run)
    repaired = sorted(set(attempt.devices) - set(attempt.retired)) if attempt else []
    examine = _without_load if run.leaves_jobs_running else examine
    inspected = examine(assumed_cured, repaired, level, replace(settings, dcgm=settings.dcgm and final))
    failed_mounts = mounts.failing_only_here(inspected.snapshot, neighbours)
    inspected.diagnosis = inspected.diagnosis.adding(map(policy_of(settings).apply, failed_mounts))
    _require_readings(inspected, [it.finding for it in ledger.history.faults if it not in assumed_cured.history.faults])
    if run.runbook == HEALTH_CHECK:
        inspected.diagnosis = Diagnosis.of(_persistent(finding, level) for finding in inspected.diagnosis.findings)
    problems = Diagnosis.of(
        _problems(inspected, attempt.mark if attempt else ledger.repair.mark if ledger.repair else None)
    )
    run.remaining = inspected.diagnosis
    if ledger.rollback and not problems.faults:
        raise not_restored
    if not problems.findings and not final:
        return inspected

    on_target = [found for found in problems.findings if found.target in (None, *(attempt.devices if attempt else ()))]
    # A daemon that will not start says nothing against a GPU's repair, and must not lead to its RMA.
    relevant = [it for it in on_target if it.runbook != SERVICE_RESTART or (attempt and attempt.runbook == it.runbook)]
    persisting = Diagnosis.of(found for found in relevant if repaired and found.target in {None, *repaired})
    stop = _failure(run, attempt, problems, persisting) if problems.findings else None
    with lease.held(run, settings) as ledger:
        if run.runbook in TESTS:
            run.tested_at = ledger.tested_at = inspected.snapshot.taken_at
        cured = final and not on_target
        if cured:
            ledger.history = assumed_cured.history
            ledger.history.retired_at.update(
                dict.fromkeys(attempt.retired if attempt else (), inspected.snapshot.taken_at)
            )
        # After "could not check" the attempt keeps no result, so the next run validates again and does not act.
        if attempt and (cured or _has_remedy(Diagnosis.of(relevant))):
            at_fault = suspects(persisting, inspected.snapshot, ledger.history)
            _record_result(ledger.attempts[-1], stop.reason if stop and on_target else Reason.REPAIRED, at_fault)
        stop = stop or _wrong_driver(run, inspected.snapshot, settings, ledger.attempts[-1] if attempt else None)
        inspected.record(ledger, settings)
    inspected.save_evidence(run, "not-validated" if stop else "validated")
    if stop:
        raise stop
    run.validated = True
    run.note("validate", _NOT_LOADED if run.leaves_jobs_running else describe_checks(inspected, level))
    return inspected


def _wrong_driver(run: Run, snapshot: Snapshot, settings: Settings, attempt: Attempt | None) -> Stop | None:
    if run.runbook != MAINTAIN or settings.is_wanted_driver(snapshot.driver.loaded):
        return None
    if attempt:
        # So that the next run makes the change again, and does not only validate.
        attempt.result = Reason.WRONG_DRIVER.value
    found = f"After the change the node runs driver {snapshot.driver.loaded}, not {settings.driver_version}."
    return Stop(Reason.WRONG_DRIVER, f"{found} Correct the change's tasks, and run again.")


def blocks_release(finding: Finding) -> bool:
    return finding.verdict in (Verdict.FAULTY, Verdict.UNKNOWN) or finding.may_settle


def describe_checks(inspected: Inspection, level: Level) -> str:
    """Say what validation checked, and what it could not."""
    snapshot, trials, gpus = inspected.snapshot, inspected.trials, inspected.snapshot.gpus
    links = sum(len(gpu.nvlinks or ()) for gpu in gpus)
    tested = {it.pci for it in trials}
    untested = ", ".join(snapshot.label(gpu.pci) for gpu in gpus if gpu.pci not in tested)
    results = snapshot.dcgm_diagnostic or []
    passed = {it.test for it in results} - {it.test for it in results if it.status is not DcgmStatus.PASS}
    remarks = [finding.message for finding in inspected.diagnosis.findings if finding.verdict is Verdict.DEGRADED]
    formats = dict.fromkeys(name for it in trials for name in it.products)
    pairs = sum(len(it.peer_speeds) for it in trials) // 2
    left_out = dict.fromkeys(part for it in trials for part in it.left_out)
    proven = {
        f"{len(gpus)} GPUs answer" if len(gpus) != 1 else "1 GPU answers": True,
        f"{len(tested)} passed the {level.value} load test{_load_summary(trials)}": trials,
        f"{'/'.join(formats)} products agree": formats,
        f"copies verified between {pairs} pair{'s' * (pairs > 1)} of GPUs": pairs,
        f"no load test on {untested}, since MIG is on with no device": untested,
        f"DCGM level {level.dcgm_level} passed {' and '.join(sorted(passed))}": passed,
        "no new Xid": True,
        "no pending repair": any(gpu.remap_pending is False or gpu.retirement_pending is False for gpu in gpus),
        "no new ECC error": any(gpu.ecc_volatile for gpu in gpus),
        f"{links} NVLinks up": links,
        "fabric joined": any(gpu.fabric_state for gpu in gpus),
        "Fabric Manager running": snapshot.fabric_manager_runs,
        f"in NVLink domain {snapshot.domain}": snapshot.domain,
        "IMEX ready" if snapshot.imex and snapshot.imex.state else "IMEX running": snapshot.imex,
        **dict.fromkeys(summaries(snapshot), True),
        f"{' and '.join(inspected.started)} started again": inspected.started,
    }
    claims = ", ".join(claim for claim, checked in proven.items() if checked)
    return "; ".join([claims, *(f"not run: {it}" for it in left_out), *(f"but {it}" for it in remarks[:2])])


def _start_crashed_daemons(inspected: Inspection, settings: Settings) -> list[str]:
    """The repaired GPUs cannot be tested without them. One that does not start is a finding like any other."""
    units = fabric.crashed(inspected.diagnosis)
    return [it for it in units if host.run(["systemctl", "start", f"{it}.service"], settings.command_timeout).ok]


def _has_settled(inspected: Inspection) -> bool:
    pending = [found.may_settle for found in inspected.diagnosis.findings if blocks_release(found)]
    return not any(pending) or not all(pending)


def _run_dcgm(snapshot: Snapshot, trials: Sequence[Trial], level: Level, settings: Settings) -> dcgm.Answer:
    """DCGM refuses GPUs under MIG, and has nothing to add once the load test has failed."""
    if not settings.dcgm or any(gpu.uses_mig for gpu in snapshot.gpus) or not all(it.passed for it in trials):
        return Report([])
    return host.poll(
        lambda: dcgm.answer(dcgm.ask_diagnostic(level.dcgm_level, level.dcgm_seconds), snapshot),
        # The repair has only just started its engine again.
        lambda answer: not dcgm.is_silent(answer),
        settings.settle_timeout,
    )


def _load_summary(trials: Sequence[Trial]) -> str:
    if not trials:
        return ""
    return f" ({min(it.share for it in trials):.0%} of memory at {median(it.memory_speed for it in trials):.0f} GB/s)"


def _require_readings(inspected: Inspection, closing: Sequence[Finding]) -> None:
    """A device's fault must not close while a component cannot be read."""
    if any(fault.device for fault in closing):
        inspected.diagnosis = inspected.diagnosis.adding(unread_components(inspected.snapshot))


def _record_result(attempt: Attempt, result: Reason, at_fault: Sequence[KnownGpu]) -> None:
    attempt.result = result.value
    # Only now is it known which boards a dead node's power cycle was for.
    if attempt.down_since and not attempt.suspects:
        attempt.suspects = [board.identity for board in at_fault]


def _assume_cured(ledger: Ledger, attempt: Attempt | None, run: Run) -> Ledger:
    assumed_cured = copy.deepcopy(ledger)
    devices, mark = (attempt.devices, attempt.mark) if attempt else ([], Watermark(None, 0))
    assumed_cured.history.close(devices, mark, forced=run.force or run.runbook in RETURNS)
    if not (run.force and run.runbook in RETURNS):
        # If a replacement failed halfway, only the fence names these.
        assumed_cured.history.returned_boards = sorted({*ledger.history.returned_boards, *(run.returned_boards or ())})
    return assumed_cured


def _persistent(finding: Finding, level: Level) -> Finding:
    """Only a load test shows this fault, so keep it in the ledger until a test at least as hard passes."""
    if finding.verdict is not Verdict.FAULTY:
        return finding
    needs_deep_proof = finding.needs_deep_proof or level is not Level.QUICK
    return replace(finding, runbook=finding.runbook or QUARANTINE, needs_deep_proof=needs_deep_proof)


def _problems(inspected: Inspection, served_until: Watermark | None) -> Iterator[Finding]:
    """The findings that block a release. An unknown error code does so only if it is newer than the fence."""
    old = served_until.position if served_until and served_until.boot_id == inspected.snapshot.boot_id else -1
    for finding in filter(blocks_release, inspected.diagnosis.findings):
        if finding.verdict is Verdict.FAULTY or finding.logged_at is None or finding.logged_at > old:
            yield finding


def _has_remedy(diagnosis: Diagnosis) -> bool:
    return bool(diagnosis.faults) and diagnosis.runbook not in (None, QUARANTINE)


def _failure(run: Run, attempt: Attempt | None, problems: Diagnosis, persisting: Diagnosis) -> Stop:
    """Only a fault on what was repaired calls for a stronger repair."""
    if run.runbook in TESTS and problems.faults:
        again = "Repair the node, and run burn_in again."
        advice = "Run remediate." if run.runbook == HEALTH_CHECK else again
        return Stop(Reason.TEST_FAILED, f"The node failed the test: {problems.summary}. {advice}")
    if _has_remedy(persisting) and attempt and attempt.phase is Phase.ISSUED:
        return attempts.not_proven(attempt.runbook)
    if _has_remedy(persisting):
        return Stop(
            Reason.FAULT_PERSISTS, f"Validation failed: {persisting.summary}. The node needs a stronger repair."
        )
    if problems.faults:
        advice = f"Run {problems.runbook} for it." if _has_remedy(problems) else "No runbook repairs it automatically."
        return Stop(Reason.OTHER_FAULT, f"Validation found another fault: {problems.summary}. {advice}")
    return Stop(Reason.COULD_NOT_CHECK, f"Health is not proven: {problems.summary}. Fix that and run again.")
