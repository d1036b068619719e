"""Asks the node's DCGM, if it has one, through dcgmi or pydcgm, and turns its answers into findings."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import re
import shutil
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, List, Mapping, Sequence

from ...base import host
from ...base.probe import Probe, Report
from ...diagnosis.rules import dcgm
from ...diagnosis.rules.named import fire
from ...diagnosis.rules.rule import could_not_check
from ...evidence import pci
from ...evidence.services import ENGINES
from ...model.finding import Finding, Verdict
from ...model.snapshot import SOFTWARE, DcgmResult, DcgmStatus, Gpu, NoEngine, Snapshot

_BINDINGS = ("/usr/share/datacenter-gpu-manager-4/bindings/python3", "/usr/local/dcgm/bindings/python3")
Answer = Report[List[DcgmResult]]
_ROOTS = ("DCGM Diagnostic", "DCGM GPU Diagnostic")
# A banner or a shell's prompt may come first.
_START = re.compile(r'\{\s*"')
_STATUSES = {"warning": DcgmStatus.WARN, "not run": DcgmStatus.SKIP, **{status.value: status for status in DcgmStatus}}
_MAX_RESULTS = 10_000
_OLD_NAMES = {"gpu_memory": "memory"}
_GPU = re.compile(r"^\| (\d+) +\|.*\n\| +\| PCI Bus ID: (\S+)", re.MULTILINE)
_GROUP = re.compile(r"group ID of (\d+)")
_HEALTH = {"Healthy": DcgmStatus.PASS, "Warning": DcgmStatus.WARN, "Failure": DcgmStatus.FAIL}
_GPU_ENTITY = 1
_BINDINGS_HEALTH = {0: DcgmStatus.PASS, 10: DcgmStatus.WARN, 20: DcgmStatus.FAIL}
_BINDINGS_STATUSES = {0: DcgmStatus.PASS, 1: DcgmStatus.SKIP, 2: DcgmStatus.WARN, 3: DcgmStatus.FAIL}
# DCGM 3 knows its tests by position.
_SOFTWARE_PARTS = (
    *("denylist", "nvml_library", "cuda_main_library", "cuda_runtime_library", "permissions", "persistence_mode"),
    *("environment_variables", "page_retirement/row_remap", "graphics_processes", "inforom", "fabric_manager"),
)
_TESTS = (
    *("memory", "diagnostic", "pcie", "sm_stress", "targeted_stress", "targeted_power", "memory_bandwidth"),
    *("memtest", "pulse_test", "eud"),
)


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


def parse_diag_json(text: str, addresses: Mapping[str, str], gpus: Sequence[Gpu] = ()) -> list[DcgmResult]:
    """Raises ValueError if no test is reported.

    `addresses` maps DCGM's GPU ids to PCI addresses. An id that it lacks is looked up among `gpus` by its serial.
    """
    start = _START.search(text)
    if not start:
        raise ValueError("it is not the output of `dcgmi diag -j`")
    try:
        document, end = json.JSONDecoder(strict=False).raw_decode(text, start.start())
        root = next((document[name] for name in _ROOTS if name in document), None)
        if root is None:
            raise ValueError("it is JSON, but not the output of `dcgmi diag -j`")
        if any(name in text[end:] for name in _ROOTS):
            raise ValueError("it holds several reports; give one at a time")
        results = _bounded(_results(root))
        known = {number: _address(number, serial, gpus) for number, serial in _serials(document, root).items()}
    except json.JSONDecodeError as error:
        raise ValueError(f"it is cut off or broken at line {error.lineno}") from None
    except (TypeError, KeyError, AttributeError, RecursionError):
        raise ValueError("its shape is not one that DCGM 2, 3 or 4 prints") from None
    if not results:
        raise ValueError("it reports no test")
    return [replace(it, gpu=it.gpu and (addresses.get(it.gpu) or known.get(it.gpu) or it.gpu)) for it in results]


def _bounded(results: Iterable[DcgmResult]) -> list[DcgmResult]:
    """Limits the results. A warning yields one per GPU that it names, so the file size does not bound them."""
    found = list(islice(results, _MAX_RESULTS + 1))
    if len(found) > _MAX_RESULTS:
        raise ValueError(f"it has more than {_MAX_RESULTS:,} results")
    return found


def _results(root: Any) -> Iterator[DcgmResult]:
    if root.get("runtime_error"):
        # The diagnostic stopped early, so its other results are incomplete.
        yield DcgmResult(SOFTWARE, DcgmStatus.SKIP, message=str(root["runtime_error"]))
    for category in filter(None, root.get("test_categories") or ()):
        for test in filter(None, category["tests"]):
            yield from _test(test, blank_result(category.get("category"), test["name"]))


def blank_result(category: str | None, label: str) -> DcgmResult:
    """A test under its name in DCGM 4, with no result yet."""
    name = label.lower().replace(" ", "_")
    if category == "Deployment" and name != SOFTWARE:
        return DcgmResult(SOFTWARE, DcgmStatus.SKIP, part=name)
    return DcgmResult(_OLD_NAMES.get(name, name), DcgmStatus.SKIP)


def _test(test: Any, blank: DcgmResult) -> list[DcgmResult]:
    results = _bounded(
        result
        for entry in filter(None, test.get("results") or ())
        for gpu in _gpus(entry)
        for result in _entry(entry, replace(blank, gpu=gpu))
    )
    # DCGM 4's summary repeats the GPUs' errors, and adds those that belong to none.
    for summary in _bounded(_entry(test["test_summary"], blank)) if "test_summary" in test else ():
        repeated = (summary.status is it.status and summary.code in (None, it.code) for it in results)
        if not results or (summary.status is not DcgmStatus.PASS and not any(repeated)):
            results.append(summary)
    return results or [blank]


def _entry(entry: Any, blank: DcgmResult) -> Iterator[DcgmResult]:
    said = entry["status"].lower()
    if said not in _STATUSES:
        raise ValueError(f"it has the unknown status {said[:40]!r}")
    result, warnings = replace(blank, status=_STATUSES[said]), entry.get("warnings") or ()
    warnings = [warnings] if isinstance(warnings, (str, dict)) else warnings
    for warning in warnings or [""]:
        error = warning if isinstance(warning, dict) else {"warning": warning}
        yield replace(result, code=_code(error), message=str(error.get("warning") or error.get("warnings") or ""))


def _code(error: Mapping[str, Any]) -> int | None:
    code = str(error.get("error_id", ""))
    return int(code) if code.isdecimal() else None


def _gpus(entry: Any) -> list[str | None]:
    if entry.get("entity_group", "GPU") != "GPU":
        return [None]
    named = next((entry[key] for key in ("entity_id", "gpu_id", "gpu_ids") if key in entry), "")
    return list(re.findall(r"\d+", str(named))) or [None]


def _address(number: str, serial: str, gpus: Sequence[Gpu]) -> str | None:
    """Two GPUs on one board share its serial. DCGM's number then has to be the index of one of them."""
    on_board = (gpu for gpu in gpus if gpu.serial == serial and len(serial) > 3)
    return next((gpu.pci for gpu in on_board if not gpu.shares_serial or str(gpu.index) == number), None)


def _serials(document: Any, root: Any) -> dict[str, str]:
    groups = (group for group in document.get("entity_groups") or () if group.get("entity_group") == "GPU")
    newer = {str(gpu["entity_id"]): str(gpu.get("serial_num")) for group in groups for gpu in group["entities"]}
    older = document.get("GPU Device Serials") or root.get("GPU Device Serials") or {}
    return newer or {number: str(serial) for number, serial in older.items()}


class Dcgmi:
    """Uses the command line. Like Bindings, it can hang, so use it only inside a probe."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        listed = host.run(["dcgmi", "discovery", "-l"], timeout)
        if "Unable to connect to host engine" in f"{listed.output}{listed.errors}":
            raise NoEngine
        self._addresses = {number: pci.address(bus) or bus for number, bus in _GPU.findall(listed.output)}
        if not self._addresses:
            raise OSError(f"DCGM lists no GPU ({listed.complaint})")

    def health(self) -> list[DcgmResult]:
        """Uses a temporary GPU group, so that the site's health watches are not changed."""
        created = _GROUP.search(self._call("group", "-c", f"gpu-runbooks-{os.getpid()}", "--default"))
        if not created:
            raise OSError("dcgmi did not name the group that it made")
        try:
            self._call("health", "-g", created[1], "-s", "a")
            # The first check is only a baseline.
            answers = [self._call("health", "-g", created[1], "-c", "-j") for _ in range(2)]
        finally:
            host.run(["dcgmi", "group", "-d", created[1]], self._timeout)
        body = json.loads(answers[-1])["body"]
        overall = _HEALTH[body.pop("Overall Health")["value"]]
        return list(self._incidents(body)) or [DcgmResult("health", overall)]

    def diagnostic(self, level: int) -> list[DcgmResult]:
        # A failed test exits non-zero, but still prints the report.
        command = host.run(["dcgmi", "diag", "-r", str(level), "-j"], self._timeout)
        try:
            return parse_diag_json(command.output, self._addresses)
        except ValueError as error:
            raise OSError(str(error) if command.ok else command.complaint) from error

    def _incidents(self, body: Any) -> Iterator[DcgmResult]:
        for kind, group in body.items():
            for number, entity in group["children"].items():
                gpu = self._addresses.get(number) if kind == "GPU" else None
                for system, said in entity["children"]["Errors"]["children"].items():
                    yield DcgmResult(system, _HEALTH[said["value"]], gpu, message=" ".join(said.get("overflow", ())))

    def _call(self, *arguments: str) -> str:
        command = host.run(["dcgmi", *arguments], self._timeout)
        if not command.ok:
            raise OSError(command.complaint)
        return command.output


class Bindings:
    """Uses pydcgm. The host engine drops our group and its watches when this process exits."""

    def __init__(self, folder: Path) -> None:
        """Raises ImportError where the bindings or their library cannot be loaded."""
        sys.path.insert(0, str(folder))
        sys.dont_write_bytecode = True
        pydcgm, self._structs = importlib.import_module("pydcgm"), importlib.import_module("dcgm_structs")
        try:
            # Without an address pydcgm would start an embedded engine, which holds the GPUs open.
            self._handle = pydcgm.DcgmHandle(ipAddress="127.0.0.1")
        except self._structs.DCGMError as error:
            if error.value == self._structs.DCGM_ST_CONNECTION_NOT_VALID:
                raise NoEngine from error
            raise ImportError(str(error)) from error
        self._system = self._handle.GetSystem()
        discovery = self._system.discovery
        buses = {gpu: discovery.GetGpuAttributes(gpu).identifiers.pciBusId for gpu in discovery.GetAllSupportedGpuIds()}
        self._addresses = {gpu: pci.address(bus) for gpu, bus in buses.items()}
        self._group = self._system.GetGroupWithGpuIds(f"gpu-runbooks-{os.getpid()}", list(buses))

    def health(self) -> list[DcgmResult]:
        self._group.health.Set(self._structs.DCGM_HEALTH_WATCH_ALL)
        self._system.UpdateAllFields(True)
        self._group.health.Check()  # The first check is only a baseline.
        answer = self._group.health.Check()
        return [
            DcgmResult(
                "health", _BINDINGS_HEALTH[found.health], self._gpu(found.entityInfo), found.error.code, found.error.msg
            )
            for found in answer.incidents[: answer.incidentCount]
        ] or [DcgmResult("health", _BINDINGS_HEALTH[answer.overallHealth])]

    def diagnostic(self, level: int) -> list[DcgmResult]:
        answer = self._group.action.RunDiagnostic(10 * level)
        return list(self._version_4(answer) if hasattr(answer, "tests") else self._version_3(answer))

    def _version_4(self, answer: Any) -> Iterator[DcgmResult]:
        errors = list(answer.errors[: answer.numErrors])
        for number, test in enumerate(answer.tests[: answer.numTests]):
            whole = DcgmResult(test.name, _BINDINGS_STATUSES.get(test.result, DcgmStatus.SKIP))
            entries = [entry for entry in answer.results[: answer.numResults] if entry.testId == number]
            own = [error for error in errors if error.testId == number]
            for entry in entries:
                result = DcgmResult(
                    test.name, _BINDINGS_STATUSES.get(entry.result, DcgmStatus.SKIP), self._gpu(entry.entity)
                )
                yield from _with_errors(result, (it for it in own if result.gpu and self._gpu(it.entity) == result.gpu))
            unplaced = [error for error in own if not self._gpu(error.entity)]
            if unplaced or all(entry.result != test.result for entry in entries):
                yield from _with_errors(whole, unplaced or own)
        for error in errors:
            if error.testId >= answer.numTests:
                yield DcgmResult(SOFTWARE, DcgmStatus.SKIP, message=error.msg)

    def _version_3(self, answer: Any) -> Iterator[DcgmResult]:
        if answer.systemError.msg:
            yield DcgmResult(SOFTWARE, DcgmStatus.SKIP, message=answer.systemError.msg)
        for part, entry in zip(_SOFTWARE_PARTS, answer.levelOneResults[: answer.levelOneTestCount]):
            if entry.result in _BINDINGS_STATUSES:
                result = DcgmResult(SOFTWARE, _BINDINGS_STATUSES[entry.result], part=part)
                errors = [error for error in entry.error if error.msg]
                named = [
                    replace(result, gpu=self._addresses.get(it.gpuId), code=it.code, message=it.msg) for it in errors
                ]
                yield from named or [result]
        for gpu in (gpu for gpu in answer.perGpuResponses if gpu.gpuId in self._addresses):
            for test, entry in zip(_TESTS, gpu.results):
                if entry.result in _BINDINGS_STATUSES:
                    result = DcgmResult(test, _BINDINGS_STATUSES[entry.result], self._addresses[gpu.gpuId])
                    yield from _with_errors(result, (error for error in entry.error if error.msg))

    def _gpu(self, entity: Any) -> str | None:
        return self._addresses.get(entity.entityId) if entity.entityGroupId == _GPU_ENTITY else None


def _with_errors(result: DcgmResult, errors: Iterable[Any]) -> list[DcgmResult]:
    return [replace(result, code=error.code, message=error.msg) for error in errors] or [result]
