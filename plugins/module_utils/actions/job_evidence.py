"""Gathers what one node has to say about a job: its own faults, its pace, and the job's files. It changes nothing."""

from __future__ import annotations

import calendar
import contextlib
import time
from dataclasses import replace
from typing import Iterator, Sequence

from ..base import host
from ..base.probe import Probe
from ..components import infiniband
from ..diagnosis.component import Depth
from ..jobs import gather, pods, ras
from ..jobs.gather import Files, Search
from ..jobs.timeline import Event, NodeEvidence
from ..lifecycle.inspection import Inspection
from ..lifecycle.ledger import Ledger, load_ledger
from ..model.finding import Diagnosis, Finding, Verdict
from ..model.job_report import JobRun, Pace, Phase
from ..model.outcome import Stop
from ..model.settings import Settings
from ..model.snapshot import Snapshot

# A job can go on for a while with any other fault.
_FATAL_TO_JOBS = {
    *("gpu_lost", "fallen_off_bus", "driver_hang", "driver_stuck", "driver_crashed"),
    *("reset_required", "reset_requested", "recovery_action"),
    *("infiniband", "port_inactive", "port_flapping", "adapter_hung", "aer_fatal", "nvlink"),
}
# These call for a repair, but have not killed a job.
_HARMLESS_TO_JOBS = {
    *("drive_warning", "array_degraded", "dimm_error_rate", "aer_error_rate", "port_slow", "last_spare"),
    *("board_returned", "slows_job", "port_slows_job", "power_brake", "below_peers"),
}
_BUSY_PERCENT = 50
# RAS counts a rank as behind only if it has not moved between two reports.
_RAS_PAUSE, _RAS_SECONDS = 2, 12
# A repair that began this many seconds after the job's end was for something else.
_REPAIRED_WITHIN = 600


def take(search: Search, settings: Settings, read_timeout: float) -> NodeEvidence:
    job, containers = search.job, pods.containers(search.job)
    # A shared volume is mounted only where a pod still runs.
    has_first_pod = any(it.pod == job.running_pods[0] for it in containers)
    search = replace(search, containers=containers, reads_shared=search.reads_shared or has_first_pod)
    files = gather.start(search, read_timeout)
    asks_ras = search.reads_shared and job.phase is Phase.RUNNING and (bool(containers) or not job.has_pods)
    reports = Probe(lambda: _ask_ras(containers), 2 * _RAS_SECONDS + _RAS_PAUSE + 1) if asks_ras else None
    ledger = Ledger()
    with contextlib.suppress(Stop):
        ledger = load_ledger()
    if ledger.lease and ledger.lease.expires_at > time.time():
        # A probe's open handle would fail the repair's reset, so the ledger has to do.
        found, findings = NodeEvidence("under repair"), [it.finding for it in ledger.history.faults]
    else:
        inspected = Inspection.of(ledger, settings, depth=Depth.BACKGROUND)
        found, findings = _as_it_is(job, inspected.snapshot, inspected.diagnosis), inspected.diagnosis.findings
    read = files.report()
    found.files = next(iter(read.items), Files(gaps=[f"the job's files: {read.error}"]))
    found.ras = reports.report().items if reports else []
    found.events = [*_events(job, findings, ledger), *_repairs(job, ledger)]
    found.needs_repair = any(it.verdict is Verdict.FAULTY for it in findings)
    found.addresses, found.local_time = host.addresses(), calendar.timegm(time.localtime()) + time.time() % 1
    return found


def _as_it_is(job: JobRun, snapshot: Snapshot, diagnosis: Diagnosis) -> NodeEvidence:
    found = NodeEvidence(diagnosis.verdict.value)
    if job.phase is Phase.RUNNING:
        found.is_stalled = any(it.rule == "software_stall" for it in diagnosis.findings)
        found.paces = list(_paces(job, snapshot))
    return found


def _paces(job: JobRun, snapshot: Snapshot) -> Iterator[Pace]:
    # Slurm's newer cgroups name a job otherwise, and then every busy GPU counts.
    ours = {minor for it in snapshot.holders if it.job in (job.number, *job.running_pods) for minor in it.minors}
    for gpu in snapshot.gpus:
        if gpu.sm_clock and (gpu.utilisation or 0) >= _BUSY_PERCENT and (not ours or gpu.minor in ours):
            is_capped = (gpu.power_limit_mw or 0) < (gpu.default_power_limit_mw or 0)
            yield Pace("", gpu.pci, gpu.name or "", gpu.sm_clock, True, (gpu.power_mw or 0) / 1000, is_capped)
    for port in map(infiniband.Port.from_dict, snapshot.readings.get(infiniband.Infiniband.name, ())):
        if port.is_up and port.speed and not port.is_management:
            yield Pace("", port.name, port.model, port.speed, is_gpu=False)


def _events(job: JobRun, findings: list[Finding], ledger: Ledger) -> Iterator[Event]:
    now, booted_at, boot_id = time.time(), host.booted_at(), host.boot_id()
    opened = {it.finding.key: it for it in ledger.history.faults}
    for finding in findings:
        entry, logged = opened.get(finding.key), finding.logged_since or finding.logged_at
        ago = now - entry.opened_at if entry else None
        if logged is not None and (entry is None or entry.boot_id == boot_id):
            ago = now - booted_at - logged / 1e6
        is_fault = finding.verdict is Verdict.FAULTY and finding.rule not in _HARMLESS_TO_JOBS
        is_in_the_run = ago is None or ago < job.started_ago
        if is_fault or (finding.rule and is_in_the_run and finding.rule != "rebooted"):
            stops_jobs = finding.rule in _FATAL_TO_JOBS or finding.rule.startswith(("xid_", "sxid_"))
            # An Xid from before the job's start has not kept it from running.
            yield Event(finding.message, ago, is_fault, is_fault and stops_jobs and (is_in_the_run or not logged))


def _repairs(job: JobRun, ledger: Ledger) -> Iterator[Event]:
    """A fault that has been repaired since, and a boot that ended the job."""
    ended_ago, uptime = job.ended_ago or 0, time.time() - host.booted_at()
    for attempt in (it for it in ledger.attempts if it.suspects is not None and it.result):
        ago = time.time() - attempt.started_at
        if ended_ago - _REPAIRED_WITHIN < ago < job.started_ago:
            said = f"it had a fault, for which {attempt.runbook} was run ({attempt.result})"
            # The fault came before its repair, which had to wait for the job's end.
            yield Event(said, max(ago, ended_ago), is_fault=True)
    if ended_ago < uptime < job.started_ago:
        yield Event("it rebooted while the job ran", uptime, is_fault=True, hangs_jobs=True)


def _ask_ras(containers: Sequence[pods.Container]) -> Iterator[ras.Ras]:
    if containers:
        pods.join_network(containers[0])
    if first := ras.ask(_RAS_SECONDS):
        yield ras.Ras.parse(first)
        time.sleep(_RAS_PAUSE)
        yield ras.Ras.parse(ras.ask(_RAS_SECONDS))
