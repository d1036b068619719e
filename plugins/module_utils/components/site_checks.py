"""The site's own checks: each a command or a check of NHC, with a name and a runbook."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Iterator, Mapping, NamedTuple, Optional, Sequence

from ..base import host
from ..base.probe import Probe
from ..base.records import Record
from ..diagnosis.component import Component, Depth, Evidence, Request
from ..diagnosis.rules.rule import Rule, could_not_check, fault
from ..model.finding import Finding, Verdict
from ..model.outcome import Reason, Stop
from ..model.runbooks import DRIVER_RELOAD, POWER_CYCLE, QUARANTINE, REBOOT, RMA, is_site_runbook
from ..model.settings import Settings
from ..model.snapshot import Reading, Snapshot

_WATCH = "watch"
# A check names no GPU, which the other repairs would need.
_RUNBOOKS = (_WATCH, QUARANTINE, DRIVER_RELOAD, REBOOT, POWER_CYCLE, RMA)
_KEYS = ("name", "command", "nhc", "runbook", "in_slurm_check")
_NAME = re.compile(r"[\w.-]{1,40}", re.ASCII)
# The shell's statuses for a program that could not be started.
_NOT_STARTED = (126, 127)


class Check(NamedTuple):
    name: str
    argv: Sequence[str]
    runbook: str
    in_slurm_check: bool


@dataclass
class Result(Record):
    name: str
    # None if it could not be started, or did not end in time.
    passed: Optional[bool]
    # The last line that it printed, if it did not pass.
    said: str = ""


class SiteChecks(Component):
    name, title, kind = "site_checks", "the site's checks", "host"
    rules: ClassVar[Mapping[str, Rule]] = {"site_check": fault(QUARANTINE, "a check of the site's own has failed")}
    not_accepted = ("site_check",)

    def collect(self, request: Request) -> Iterator[Result]:
        timeout = request.settings.probe_timeout
        every = parse(request.settings)
        checks = [it for it in every if request.depth is Depth.FULL or (request.quick and it.in_slurm_check)]
        for check, probe in [(it, Probe(partial(_run, it, timeout), timeout + 2)) for it in checks]:
            report = probe.report()
            yield next(iter(report.items), Result(check.name, None, report.error or ""))

    def check(self, seen: Evidence) -> Iterator[Finding]:
        runbooks = {it.name: it.runbook for it in parse(seen.settings)}
        was_failing = {it.finding.target for it in seen.history.faults}
        for result in (it for it in seen.records(Result) if not it.passed):
            device, runbook = self.device(result.name), runbooks[result.name]
            if result.passed is None and str(device) not in was_failing:
                message = f"could not run the site's check {result.name}: {result.said}"
                # Validation waits for it, and does not release the node without it.
                yield replace(
                    could_not_check(message, verdict=Verdict.DEGRADED), may_settle=runbook != _WATCH, device=device
                )
                continue
            found = self.fire("site_check", device, f"{result.name}: {result.said}")
            if runbook == _WATCH:
                yield replace(found, verdict=Verdict.DEGRADED, runbook=None)
            else:
                yield replace(found, runbook=runbook, may_settle=True)

    def summary(self, reading: Reading, snapshot: Snapshot) -> str:
        return f"site checks {sum(bool(it['passed']) for it in reading)}/{len(reading)} passed"


def parse(settings: Settings) -> list[Check]:
    """Raises Stop for an entry that is wrong."""
    checks = list(map(_check_of, settings.checks))
    if len({it.name for it in checks}) < len(checks):
        raise Stop(Reason.BAD_SETTING, "runbook_checks: two checks have one name.")
    return checks


def _check_of(entry: Mapping[str, Any]) -> Check:
    name, command, runbook = str(entry.get("name", "")), entry.get("command"), entry.get("runbook", QUARANTINE)
    if not _NAME.fullmatch(name):
        raise Stop(Reason.BAD_SETTING, "runbook_checks: each needs a name of up to 40 letters, digits, or any of ._-")
    problems = {
        f"has an unknown key; the keys are {', '.join(_KEYS)}": not set(entry) <= set(_KEYS),
        "needs either command or nhc": bool(command) == bool(entry.get("nhc")),
        "needs a text or a list as its command": not isinstance(command or "", (str, list)),
        f"needs one of {', '.join(_RUNBOOKS)} or site_NAME as its runbook": runbook not in _RUNBOOKS
        and not is_site_runbook(str(runbook)),
        "needs true or false for in_slurm_check": not isinstance(entry.get("in_slurm_check", False), bool),
    }
    if problem := next((text for text, is_there in problems.items() if is_there), None):
        raise Stop(Reason.BAD_SETTING, f"runbook_checks: {name} {problem}.")
    if isinstance(command, list):
        argv = list(map(str, command))
    else:
        # NHC must leave the draining to us.
        argv = ["sh", "-c", command or f"nhc -l - -e {shlex.quote(str(entry['nhc']))} MARK_OFFLINE=0"]
    return Check(name, argv, runbook, entry.get("in_slurm_check", False))


def _run(check: Check, timeout: float) -> Iterator[Result]:
    """The command line is left out of every message, since it may hold a secret."""
    done = host.run(check.argv, timeout, kill_group=True)
    if done.status is None:
        yield Result(check.name, None, f"no answer within {timeout:g} s")
    else:
        lines = f"{done.output}\n{done.errors}".strip().splitlines()
        said = "" if done.ok else " ".join("".join(lines[-1:]).split())[:200] or f"it exited {done.status}"
        yield Result(check.name, None if done.status in _NOT_STARTED else done.ok, said)
