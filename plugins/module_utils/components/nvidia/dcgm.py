"""Asks the node's DCGM, if it has one, and turns its health check and diagnostic into findings."""

from __future__ import annotations

import contextlib
import shutil
from typing import Callable, Iterator, List, Sequence

from ...base import host
from ...base.probe import Probe, Report
from ...diagnosis.rules import dcgm
from ...diagnosis.rules.named import fire
from ...diagnosis.rules.rule import could_not_check
from ...evidence.services import ENGINES
from ...model.finding import Finding, Verdict
from ...model.snapshot import DcgmResult, DcgmStatus, NoEngine, Snapshot
from .dcgm_clients import Bindings, Dcgmi

_BINDINGS = ("/usr/share/datacenter-gpu-manager-4/bindings/python3", "/usr/local/dcgm/bindings/python3")
Answer = Report[List[DcgmResult]]


def ask_health(timeout: float) -> Probe[list[DcgmResult]]:
    return Probe(lambda: _ask(lambda client: client.health(), timeout), timeout)


def ask_diagnostic(level: int, timeout: float) -> Probe[list[DcgmResult]]:
    return Probe(lambda: _ask(lambda client: client.diagnostic(level), timeout), timeout)


def answer(probe: Probe[list[DcgmResult]], snapshot: Snapshot) -> Answer:
    """The probe's report. A host engine that does not answer is an error only if its unit is running."""
    report = probe.report()
    should_run = any(snapshot.services.get(unit) in ("active", "activating") for unit in ENGINES)
    return Report([]) if is_silent(report) and not should_run else report


def is_silent(report: Answer) -> bool:
    return report.error == str(NoEngine())


def _ask(question: Callable[[Bindings | Dcgmi], list[DcgmResult]], timeout: float) -> Iterator[list[DcgmResult]]:
    client = _bindings() or (Dcgmi(timeout) if shutil.which("dcgmi") else None)
    if client:
        yield question(client)


def _bindings() -> Bindings | None:
    for folder in map(host.path, _BINDINGS):
        # The bindings may be too new for this Python, or left over from another release.
        with contextlib.suppress(ImportError, SyntaxError, TypeError):
            if (folder / "pydcgm.py").exists():
                return Bindings(folder)
    return None


def check(snapshot: Snapshot) -> Iterator[Finding]:
    for result in snapshot.dcgm_health or ():
        if result.status is not DcgmStatus.PASS:
            is_new = result.status is DcgmStatus.FAIL and result.code not in dcgm.REPORTED_DIRECTLY
            yield _fire("dcgm_health" if is_new else "dcgm_warning", result, snapshot)
    if snapshot.dcgm_diagnostic is not None:
        yield from _failures(snapshot.dcgm_diagnostic, snapshot)
        yield from _skips(snapshot.dcgm_diagnostic)


def unproven(results: Sequence[DcgmResult], level: int, gpus: Sequence[str]) -> Iterator[Finding]:
    """Findings for the level's required tests that did not run on every GPU."""
    for test, lowest in dcgm.REQUIRED.items():
        covered = {result.gpu for result in results if result.test == test}
        left_out = [] if None in covered else [gpu for gpu in gpus if gpu not in covered]
        if lowest <= level and left_out:
            yield could_not_check(f"DCGM's {test} test did not run on {', '.join(left_out)}")


def _failures(results: Sequence[DcgmResult], snapshot: Snapshot) -> Iterator[Finding]:
    for result in results:
        rule = (
            dcgm.BY_CODE.get(result.code, "dcgm_failed")
            if result.code
            else dcgm.BY_PART.get(result.part, "dcgm_failed")
        )
        if result.status is DcgmStatus.SKIP or (result.status is DcgmStatus.PASS and not result.code):
            continue
        if rule is None:
            yield could_not_check(f"DCGM could not do its test: {_describe(result)}", result.gpu)
        else:
            is_mild = result.status is not DcgmStatus.FAIL and rule in ("dcgm_failed", "dcgm_performance")
            yield _fire("dcgm_warning" if is_mild else rule, result, snapshot)


def _skips(results: Sequence[DcgmResult]) -> Iterator[Finding]:
    """DCGM skips some tests on every model, so only the required ones leave health in doubt."""
    skips = [result for result in results if result.status is DcgmStatus.SKIP]
    for test in dict.fromkeys(skip.test for skip in skips):
        why = next((f": {_one_line(skip.message)}" for skip in skips if skip.test == test and skip.message), "")
        whole_test = any(skip.test == test and not skip.part for skip in skips)
        matters = (test in dcgm.REQUIRED and whole_test) or len(skips) == len(results)
        verdict = Verdict.UNKNOWN if matters else Verdict.DEGRADED
        yield could_not_check(f"DCGM skipped {'' if whole_test else 'part of '}its {test} test{why}", verdict=verdict)


def _fire(rule: str, result: DcgmResult, snapshot: Snapshot) -> Finding:
    return fire(rule, snapshot.label(result.gpu) if result.gpu else "", result.gpu, _describe(result))


def _describe(result: DcgmResult) -> str:
    code = f", error {result.code}" if result.code else ""
    return f"{result.part or result.test}{code}: {_one_line(result.message) or result.status.value}"


def _one_line(text: str) -> str:
    return " ".join(text.split())[:200]
