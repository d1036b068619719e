"""The node's part of a burn-in: a long load test with repeated diagnoses, and then the NCCL test."""

from __future__ import annotations

import time
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Iterable, Iterator, Sequence

from ..base.records import Record
from ..components import collect
from ..components.nvidia import load_checks, stress
from ..components.registry import COMPONENTS, diagnose, policy_of
from ..diagnosis.rules.named import fire
from ..diagnosis.rules.rule import could_not_check
from ..evidence import services
from ..lifecycle import guards, lease, validation
from ..lifecycle.inspection import Inspection
from ..lifecycle.ledger import Ledger
from ..model.finding import Diagnosis, Finding, Verdict
from ..model.load_test import GpuUnderLoad, Level, Nccl, NcclStatus, Soak, Trial
from ..model.outcome import Reason, Stop
from ..model.run import Run
from ..model.runbooks import QUARANTINE
from ..model.settings import Settings
from ..model.snapshot import Gpu, Snapshot

_SECONDS_BETWEEN_READINGS = 30
_MIN_READINGS = 3
_COUNTERS = ("ecc_corrected", "ecc_uncorrected", "nvlink_errors", "pcie_replays")
# A node may stay in service with one of these findings, but fails a burn-in with it.
_NOT_ACCEPTED = {
    *("hot", "cooling", "hw_slowdown", "ecc_rate", "ecc_contained", "spares_exhausted"),
    *("nvlink_errors", "fabric_degraded", "pcie_replays", "pcie_narrow", "load_slow_copies", "load_slow_clock"),
    *(rule for component in COMPONENTS for rule in component.not_accepted),
}


@dataclass
class Plan(Record):
    """The argument specification of the role burn_in describes each field."""

    seconds: float = 3600
    peer_percent: float = 10
    nccl_test: str = "all_reduce_perf"
    nccl_required: bool = False
    nccl_timeout: float = 600


def soak(run: Run, plan: Plan, settings: Settings) -> Soak:
    """Run the load and the NCCL test. The measurements are recorded in the run even if the node fails."""
    test = _SoakTest(run, plan, settings)
    validation.validate(run, settings, final=False, examine=test.examine)
    measured = test.measured
    run.note("validate", f"{len(measured.gpus)} GPUs passed {measured.seconds:.0f} s of load")
    run.note("validate", f"NCCL test {measured.nccl.status.value.replace('_', ' ')}: {measured.nccl.detail}")
    return measured


@dataclass
class _SoakTest:
    run: Run
    plan: Plan
    settings: Settings
    measured: Soak = field(init=False)
    _readings: list[Snapshot] = field(default_factory=list)
    # Every finding so far, since one such as overheating disappears when the load ends.
    _findings: dict[object, Finding] = field(default_factory=dict)

    def examine(self, ledger: Ledger, repaired: Sequence[str], level: Level, settings: Settings) -> Inspection:
        before, started = collect.take(settings, ledger.stuck_probes), time.monotonic()
        before.require("NVML", what="a burn-in")
        ledger.history.accept_uncorrected(repaired, before)
        pause = min(_SECONDS_BETWEEN_READINGS, self.plan.seconds / _MIN_READINGS)
        trials = stress.sustain(
            before.gpus, self.plan.seconds, settings.probe_timeout, lambda: self._watch(ledger), pause
        )
        seconds = time.monotonic() - started
        stuck = [probe for it in self._readings for probe in it.stuck_probes]
        stuck += [it.survivor for it in trials if it.survivor]

        nccl = self._try_nccl(before.gpus, trials)
        after = collect.take(settings, stuck)
        gpus = [_summarise(gpu, trials, self._readings, after) for gpu in before.gpus]
        self.measured = self.run.soak = Soak(
            seconds, len(self._readings), gpus, nccl, before.driver.loaded, before.system_serial
        )
        policy = policy_of(settings)
        self._add_findings(diagnose(after, ledger.history, settings).findings)
        self._add_findings(
            map(policy.apply, load_checks.check(trials, before, after, ledger.history, policy.thresholds))
        )
        self._add_findings(map(policy.apply, _check_measurements(self.measured, self.plan)))
        if seconds < self.plan.seconds and not self._has_failed and not any(it.obstacle for it in trials):
            self._add_findings([could_not_check(f"the load ended after {seconds:.0f} of {self.plan.seconds:g} s")])
        return Inspection(after, Diagnosis.of(self._findings.values()), trials)

    def _watch(self, ledger: Ledger) -> bool:
        """Diagnose the node during the load. False if the load should stop."""
        guards.stop_switch(self.settings)
        lease.confirm(self.run, self.settings)
        inspected = Inspection.of(ledger, self.settings)
        users = services.users(inspected.snapshot.holders, self.settings.services)
        if users:
            raise Stop(Reason.DEVICE_BUSY, f"{users[0]} opened a GPU, so the load was stopped. Run again.")
        self._readings.append(inspected.snapshot)
        self._add_findings(inspected.diagnosis.findings)
        return not self._has_failed

    def _add_findings(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            is_refused = finding.rule in _NOT_ACCEPTED and finding.rule not in self.settings.rules
            strict = replace(finding, verdict=Verdict.FAULTY, runbook=QUARANTINE) if is_refused else finding
            self._findings[strict.key, strict.verdict] = strict

    @property
    def _has_failed(self) -> bool:
        return any(it.verdict is Verdict.FAULTY for it in self._findings.values())

    def _try_nccl(self, gpus: Sequence[Gpu], trials: Sequence[Trial]) -> Nccl:
        if self._has_failed or not all(it.passed for it in trials):
            return Nccl(NcclStatus.NOT_RUN, "the node did not pass the load test")
        validation.require_clear(self.settings)
        lease.confirm(self.run, replace(self.settings, lease_time=self.settings.lease_time + self.plan.nccl_timeout))
        return stress.run_nccl(self.plan.nccl_test, gpus, self.plan.nccl_timeout)


def _check_measurements(measured: Soak, plan: Plan) -> Iterator[Finding]:
    for gpu in measured.gpus:
        if gpu.uses_mig and not gpu.rounds:
            yield could_not_check(f"{gpu.label} was not tested, because MIG is on with no device", gpu.pci)
        if any("thermal" in event for event in gpu.clock_events):
            yield fire("load_throttled", gpu.label, gpu.pci, f"up to {gpu.temperature} C")
    yield from load_checks.within_node(measured.gpus, plan.peer_percent)
    status, detail = measured.nccl.status, measured.nccl.detail
    if status is NcclStatus.FAILED:
        yield fire("nccl_failed", "", None, detail)
    elif status is NcclStatus.UNUSABLE or (status is NcclStatus.NOT_RUN and plan.nccl_required):
        yield could_not_check(f"the NCCL test could not run: {detail}")


def _summarise(gpu: Gpu, trials: Sequence[Trial], readings: Sequence[Snapshot], after: Snapshot) -> GpuUnderLoad:
    own = [it for it in trials if it.pci == gpu.pci]
    states = [state for state in (reading.gpu(gpu.pci) for reading in readings) if state]

    def values(name: str, sources: Iterable[object]) -> list[int]:
        return [getattr(it, name) for it in sources if getattr(it, name) is not None]

    # The load reads its clock at the same point of each round. Other readings meet it at any power, or idle.
    clocks, power = values("sm_clock", own) or values("sm_clock", states), values("power_mw", states)
    events = [*(it.clock_events for it in own), *(it.clock_events or [] for it in states)]
    counts = {name: values(name, filter(None, (gpu, after.gpu(gpu.pci)))) for name in _COUNTERS}
    return GpuUnderLoad(
        gpu.pci,
        gpu.index,
        gpu.uuid,
        gpu.name,
        gpu.serial,
        gpu.vbios,
        gpu.uses_mig,
        power_limit_watts=gpu.power_limit_mw and gpu.power_limit_mw / 1000,
        rounds=min(values("rounds", own), default=0),
        memory_speed=min(values("memory_speed", own), default=0),
        upload_speed=min(values("upload_speed", own), default=0),
        download_speed=min(values("download_speed", own), default=0),
        temperature=max(values("temperature", [*own, *states]), default=None),
        memory_temperature=max(values("memory_temperature", states), default=None),
        sm_clock=median(clocks) if clocks else None,
        power_watts=median(power) / 1000 if power else None,
        clock_events=sorted({event for some in events for event in some} - {"gpu_idle"}),
        new_errors={name: both[1] - both[0] for name, both in counts.items() if len(both) == 2},
    )
