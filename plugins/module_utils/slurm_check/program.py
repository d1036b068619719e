"""The quick check that slurmd runs: diagnoses the node, and drains a faulty one with a fence that runbooks adopt.

The check goes on in a child, so that neither a job nor slurmd ever waits for a hung driver.
"""

from __future__ import annotations

import contextlib
import copy
import fcntl
import json
import os
import secrets
import select
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NoReturn

from ..base import host
from ..base.records import Record
from ..diagnosis.component import Depth
from ..lifecycle import guards, lease
from ..lifecycle.inspection import Inspection
from ..lifecycle.ledger import Ledger, Repair, load_ledger, update_ledger
from ..model.finding import Verdict
from ..model.marker import FOUND, Marker
from ..model.outcome import Reason, Stop
from ..model.runbooks import GPU_RESET
from ..model.settings import Settings
from ..schedulers.slurm import Slurm

FORMAT = 1
PROLOG, EPILOG, PERIODIC = "prolog", "epilog", "health_check"
_INCIDENT = "slurm-check"
_SLURM_SECONDS = 20
# Findings that a healthy node has until Fabric Manager and IMEX have started.
_STARTUP_RULES = {"fabric_manager", "imex", "fabric", "nvlink"}
# Python itself exits with 1 and 2, and a broken check must drain nothing.
UNFIT = 3
_LOCK_FILES = {Depth.QUICK: "/run/gpu-runbooks/slurm-check", Depth.BACKGROUND: "/run/gpu-runbooks/slurm-check-slow"}
_USAGE = f"usage: check [{PROLOG}|{EPILOG}|{PERIODIC}]. With none of these it only reports, and drains nothing."


@dataclass
class Options(Record):
    """Times are in seconds. The role's argument specification describes each field."""

    format: int = FORMAT
    wait: float = 5
    boot_grace: float = 300
    drain_unchecked: bool = False
    settings: Settings = field(default_factory=Settings)


@dataclass
class Result(Record):
    message: str
    is_healthy: bool = False
    # No job should start here.
    is_unfit: bool = False
    is_drained: bool = False
    was_checked: bool = False


def check(hook: str, node: str, options: Options, depth: Depth = Depth.QUICK) -> Result:
    """Check the node. Without a node name, it records nothing and drains nothing."""
    # slurmd runs it as it starts, which may be before the driver and Fabric Manager have.
    has_just_booted = host.uptime() < options.boot_grace
    if hook == PERIODIC and has_just_booted:
        return Result("not checked: the node has only just booted")
    try:
        guards.stop_switch(options.settings)
        ledger = load_ledger()
        # A probe's open handle would fail the repair's reset.
        lease.require_free(ledger, None)
    except Stop as stop:
        if stop.reason is Reason.LEDGER_UNUSABLE:
            return _run_without_ledger(node, options, stop.message, has_just_booted=has_just_booted)
        return Result(f"not checked: {stop.message}")
    inspected = Inspection.of(ledger, options.settings, depth=depth)
    verdict = inspected.diagnosis.verdict
    if _never_had_gpus(inspected, ledger, options.settings):
        return Result("healthy: the node has no GPU", is_healthy=True)
    if has_just_booted and _may_be_starting(inspected):
        return Result(f"not checked: the node has only just booted, and {inspected.diagnosis.summary}")
    is_unfit = verdict is Verdict.FAULTY or (verdict is Verdict.UNKNOWN and options.drain_unchecked)
    result = Result(f"{verdict.value}: {inspected.diagnosis.summary}", verdict is Verdict.HEALTHY, is_unfit)
    result.was_checked = verdict is not Verdict.UNKNOWN
    if not node:
        return result
    if not _record(inspected, ledger, options.settings):
        return Result("not checked: a repair began meanwhile")
    return _drained(result, node, inspected) if is_unfit else result


def _run_without_ledger(node: str, options: Options, ledger_error: str, *, has_just_booted: bool) -> Result:
    """Only the ledger says whether an old Xid has been repaired, so just what is wrong now counts."""
    # Its lease is unknown too, but a node that is under repair is drained.
    with contextlib.suppress(Stop):
        if node and Slurm(node, _SLURM_SECONDS).read().fenced:
            return Result(f"not checked: {ledger_error}")
    inspected = Inspection.of(Ledger(), options.settings, depth=Depth.QUICK)
    may_be_over = all(fault.retirable for fault in inspected.diagnosis.faults)
    if may_be_over or (has_just_booted and _may_be_starting(inspected)):
        return Result(f"not checked: {ledger_error}")
    result = Result(f"faulty: {inspected.diagnosis.summary}; {ledger_error}", is_unfit=True)
    return _drained(result, node, inspected) if node else result


def _drained(result: Result, node: str, inspected: Inspection) -> Result:
    try:
        summary, result.is_drained = _drain(Slurm(node, _SLURM_SECONDS), inspected), True
    except Stop as stop:
        result.is_drained = stop.reason is Reason.FOREIGN_FENCE
        summary = stop.message if result.is_drained else f"could not drain the node: {stop.message}"
    result.message += f"; {summary}"
    return result


def _never_had_gpus(inspected: Inspection, ledger: Ledger, settings: Settings) -> bool:
    """Every node that shares slurm.conf runs the check."""
    snapshot = inspected.snapshot
    signs = (snapshot.bus, snapshot.gpus, snapshot.driver.loaded, ledger.history.healthy, settings.expected_gpus)
    return not (any(signs) or inspected.diagnosis.faults or "PCI bus" in snapshot.unread)


def _may_be_starting(inspected: Inspection) -> bool:
    """A node that Slurm has powered up gets its job at once."""
    is_unhealthy = inspected.diagnosis.verdict in (Verdict.FAULTY, Verdict.UNKNOWN)
    return is_unhealthy and all(fault.rule in _STARTUP_RULES for fault in inspected.diagnosis.faults)


def _record(inspected: Inspection, ledger: Ledger, settings: Settings) -> bool:
    """Record the inspection, skipping the disk write if nothing changed. False if a repair has started meanwhile."""
    updated = copy.deepcopy(ledger)
    inspected.record(updated, settings)
    if updated != ledger:
        # A full disk must not hide a fault.
        with contextlib.suppress(Stop), update_ledger() as current:
            if current.epoch == ledger.epoch:
                inspected.record(current, settings)
    return load_ledger().epoch == ledger.epoch


def _drain(slurm: Slurm, inspected: Inspection) -> str:
    state = slurm.read()
    if state.fenced:
        return f'the node is out already for "{state.reason}"'
    marker = Marker(_INCIDENT, secrets.token_hex(4), FOUND, inspected.diagnosis.summary)
    # With an open repair, a runbook validates and releases the node even if the fault is gone by then.
    with contextlib.suppress(Stop), update_ledger() as ledger:
        ledger.repair = ledger.repair or Repair(marker.run, _INCIDENT, GPU_RESET, time.time(), inspected.log_mark)
    slurm.fence(str(marker))
    return "drained the node"


def main() -> int:
    options_file, *arguments = sys.argv[1:]
    options, node = Options.from_dict(json.loads(Path(options_file).read_bytes())), os.environ.get("SLURMD_NODENAME")
    if options.format > FORMAT:
        sys.exit(f"{options_file} was written by a newer release. Install the check again.")
    if not arguments:
        result = check("", "", options)
        print(result.message)
        return UNFIT * result.is_unfit
    if arguments not in ([PROLOG], [EPILOG], [PERIODIC]):
        sys.exit(_USAGE)
    if not node:
        sys.exit("SLURMD_NODENAME is not set. slurmd sets it; by hand, give no argument.")
    result = _check_with_deadline(arguments[0], node, options)
    print(f"gpu-runbooks: {result.message}")
    return UNFIT * fails(arguments[0], result)


def fails(hook: str, result: Result) -> bool:
    """Failing keeps a prolog's job off the node. It also has Slurm drain the node, unless it is drained already."""
    return result.is_unfit and (hook == PROLOG or (hook == EPILOG and not result.is_drained))


def _check_with_deadline(hook: str, node: str, options: Options) -> Result:
    reading, writing = os.pipe()
    if os.fork() == 0:
        os.close(reading)
        _check_in_child(hook, node, options, writing)
    os.close(writing)
    if not select.select([reading], [], [], options.wait)[0]:
        return Result(f"no verdict within {options.wait:g} s; the check goes on, and drains the node if it must")
    return Result.from_dict(json.loads(os.read(reading, 65536)))


def _check_in_child(hook: str, node: str, options: Options, pipe: int) -> NoReturn:
    try:
        # slurmd waits for whatever holds the script's streams, and then kills its process group.
        os.setsid()
        host.release_streams()
        result = _check_or_explain(hook, node, options, Depth.QUICK)
        with contextlib.suppress(BrokenPipeError):
            os.write(pipe, json.dumps(result.to_dict()).encode())
        results = [result]
        if hook == PERIODIC and result.was_checked and not result.is_unfit:
            # Nothing waits for this, and it has its own lock, so a hung mount holds up no prolog.
            results.append(_check_or_explain(hook, node, options, Depth.BACKGROUND))
        for message in dict.fromkeys(it.message for it in results if not it.is_healthy):
            host.run(["logger", "--tag", "gpu-runbooks", "--", f"{hook}: {message}"], options.wait)
    finally:
        os._exit(0)


def _check_or_explain(hook: str, node: str, options: Options, depth: Depth) -> Result:
    try:
        return _check_with_lock(hook, node, options, depth)
    except Exception as error:
        return Result(f"not checked: {error!r}")


def _check_with_lock(hook: str, node: str, options: Options, depth: Depth = Depth.QUICK) -> Result:
    """One check at a time. Jobs that start together share the verdict of the one that they waited for."""
    began, file = time.monotonic(), host.path(_LOCK_FILES[depth])
    file.parent.mkdir(parents=True, exist_ok=True)
    # Whoever may read it could hold a lock on it, and so switch the check off.
    with os.fdopen(os.open(file, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "a+") as lock:
        if not host.poll(lambda: _try_lock(lock), bool, options.wait, longest_pause=0.02):
            return Result("not checked: an earlier check is still waiting for the driver")
        lock.seek(0)
        with contextlib.suppress(ValueError):
            last = json.load(lock)
            if began < last["ended"] <= time.monotonic():
                return Result.from_dict(last)
        result = check(hook, node, options, depth)
        lock.truncate(0)
        if result.is_healthy or result.is_unfit:
            json.dump({**result.to_dict(), "ended": time.monotonic()}, lock)
        return result


def _try_lock(file: IO[str]) -> bool:
    """Unlike flock's, this lock is not inherited, so a probe that is stuck in the driver does not keep it."""
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
