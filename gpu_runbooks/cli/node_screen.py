"""What `diagnose` shows: one node on one screen, or several with what differs between them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Confidence, Finding, Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Gpu, KernelEvent

from ..model.node_report import NodeReport, differences
from .terminal import hostlist, indented, more, table, text

_COLOURS = {Verdict.HEALTHY: "green", Verdict.DEGRADED: "yellow", Verdict.UNKNOWN: "magenta", Verdict.FAULTY: "red"}
_EVENTS_SHOWN, _FINDINGS_SHOWN, _JOBS_SHOWN, _TRENDS_SHOWN, _GROUPS_SHOWN = 8, 5, 4, 8, 20


def render_many(reports: Sequence[NodeReport]) -> RenderableType:
    """Nodes with the same verdict and finding share a row, the worst first."""
    groups: dict[tuple[Verdict, str | None, str], list[str]] = defaultdict(list)
    for report in reports:
        found = report.diagnosis
        summary = "no fault" if found.verdict is Verdict.HEALTHY else found.summary
        groups[found.verdict, found.runbook, summary].append(report.node or "(no host)")
    ranked = sorted(groups.items(), key=lambda it: (-list(Verdict).index(it[0][0]), -len(it[1])))
    rows = [
        (hostlist(nodes), text(verdict.value, _COLOURS[verdict]), runbook, summary)
        for (verdict, runbook, summary), nodes in ranked
    ]
    parts: list[RenderableType] = [
        table(("Nodes", "Verdict", "Runbook", "Finding"), rows[:_GROUPS_SHOWN]),
        *more(rows, _GROUPS_SHOWN),
    ]
    differing = [
        (name if at == 0 else "", value, hostlist(nodes))
        for name, values in differences(reports).items()
        for at, (value, nodes) in enumerate(values.items())
    ]
    if differing:
        parts += [Text(), text("What differs", "bold"), indented(table(("",) * 3, differing))]
    counts = Counter(it.diagnosis.verdict.value for it in reports)
    totals = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
    return Group(*parts, Text(), text(f"{len(reports)} nodes: {totals}. `diagnose NODE` shows one in full."))


def render(report: NodeReport) -> RenderableType:
    sections = (section(report) for section in (_gpus, _dcgm, _timeline, _history, _jobs, _findings, _verdict))
    parts = [part for section in map(list, sections) if section for part in (Text(), *section)]
    return Group(*parts[1:])


def _joined(separator: str, *values: object) -> str | None:
    return separator.join(str(value) for value in values if value is not None) or None


def _remap_status(gpu: Gpu) -> str | None:
    state = "failed" if gpu.remap_failed else "pending" if gpu.remap_pending or gpu.retirement_pending else None
    return state or _joined("", gpu.rows_remapped if gpu.pages_retired is None else gpu.pages_retired)


# A column that no GPU has a value for is left out.
_COLUMNS: dict[str, Callable[[Gpu], object]] = {
    "GPU": lambda gpu: f"{gpu.index}{' MIG' * gpu.uses_mig}",
    "PCI": lambda gpu: gpu.pci,
    "°C": lambda gpu: _joined("/", gpu.temperature, gpu.memory_temperature),
    "Fan%": lambda gpu: gpu.fan,
    "Watts": lambda gpu: _joined("/", *(power and power // 1000 for power in (gpu.power_mw, gpu.power_limit_mw))),
    "Use%": lambda gpu: gpu.utilisation,
    "ECC": lambda gpu: _joined("/", gpu.ecc_corrected, gpu.ecc_uncorrected),
    "Remap": _remap_status,
    "PCIe": lambda gpu: _joined("x", gpu.pcie_generation, gpu.pcie_width),
    "NVL": lambda gpu: len(gpu.nvlinks) if gpu.nvlinks else None,
}


def _gpus(report: NodeReport) -> Iterator[RenderableType]:
    snapshot = report.snapshot
    if not snapshot.gpus:
        return
    models = ", ".join(dict.fromkeys(gpu.name for gpu in snapshot.gpus if gpu.name)) or "GPU"
    facts = (
        f"{len(snapshot.gpus)} x {models}",
        snapshot.driver.loaded and f"driver {snapshot.driver.loaded}",
        *report.device_summaries,
    )
    yield text(_joined(": ", report.node, _joined(", ", *facts)), "bold")
    columns = {heading: read for heading, read in _COLUMNS.items() if any(read(it) is not None for it in snapshot.gpus)}
    rows = [[*(read(gpu) for read in columns.values()), _state(report, gpu.pci)] for gpu in snapshot.gpus]
    listed = {gpu.pci for gpu in snapshot.gpus}
    for pci in sorted({it.gpu for it in report.diagnosis.findings if it.gpu and it.rule == "gpu_lost"} - listed):
        rows.append([None, pci, *[None] * (len(columns) - 2), text("lost", "red")])
    yield table((*columns, "State"), rows, tight=True)
    yield text("°C is core/memory; ECC is corrected/uncorrected since the last reset.", "dim")


def _state(report: NodeReport, pci: str) -> Text:
    verdict = next((it.verdict for it in report.diagnosis.findings if it.gpu == pci), Verdict.HEALTHY)
    return text("ok" if verdict is Verdict.HEALTHY else verdict.value, _COLOURS[verdict])


def _dcgm(report: NodeReport) -> Iterator[RenderableType]:
    results = report.snapshot.dcgm_diagnostic or []
    counts = {
        test: Counter(it.status.value for it in results if it.test == test)
        for test in dict.fromkeys(it.test for it in results)
    }
    if counts:
        yield text("DCGM diagnostic", "bold")
        rows = ((test, ", ".join(f"{count} {status}" for status, count in it.items())) for test, it in counts.items())
        yield indented(table(("", ""), rows))


def _timeline(report: NodeReport) -> Iterator[RenderableType]:
    events = report.timeline
    if not events:
        return
    ranks = {it.key: rank for rank, it in enumerate(report.diagnosis.findings)}
    relevant = sorted(events, key=lambda it: ranks.get((it.kind, it.pci, it.code), len(ranks)))[:_EVENTS_SHOWN]
    yield text("Timeline", "bold")
    rows = (
        (report.when(it), report.snapshot.label(it.pci), _event_name(it), f"x{it.count}" if it.count > 1 else "")
        for it in sorted(relevant, key=lambda it: it.first)
    )
    yield indented(table(("",) * 4, rows))
    yield from _more(events, _EVENTS_SHOWN)


def _event_name(event: KernelEvent) -> str:
    return {"xid": f"Xid {event.code}", "sxid": f"SXid {event.code}"}.get(event.kind, event.kind.replace("_", " "))


def _history(report: NodeReport) -> Iterator[RenderableType]:
    if history := report.history:
        steady = [trend.summary for trend in history.trends if not trend.since and (trend.now or trend.usual)]
        lines = [*map(text, history.highlights), *(text(line, "dim") for line in steady)]
        yield text("History", "bold")
        yield from map(indented, lines[:_TRENDS_SHOWN] or [text("nothing unusual")])
        yield from _more(lines, _TRENDS_SHOWN)


def _jobs(report: NodeReport) -> Iterator[RenderableType]:
    if report.jobs:
        others = {node for job in report.jobs for node in report.other_nodes(job)}
        yield text("Jobs" + (f", which also run on {len(others)} other nodes" if others else ""), "bold")
        for job in report.jobs[:_JOBS_SHOWN]:
            yield indented(text(job.label + (f", {job.gpus} GPUs" if job.gpus else "")))
        yield from _more(report.jobs, _JOBS_SHOWN)


def _findings(report: NodeReport) -> Iterator[RenderableType]:
    findings = report.diagnosis.findings
    if findings:
        yield text("Findings", "bold")
        rows = (
            (text(it.verdict.value, _COLOURS[it.verdict]), _finding_text(it, in_full=it is findings[0]))
            for it in findings[:_FINDINGS_SHOWN]
        )
        yield indented(table(("", ""), rows))
        yield from _more(findings, _FINDINGS_SHOWN)


def _finding_text(finding: Finding, in_full: bool) -> Text:
    rule = f" [rule {finding.rule}]" if finding.rule else ""
    evidence = (f"\n{line[:160]}" for line in finding.evidence if in_full and line not in finding.message)
    return text(finding.message) + text(rule + "".join(evidence), "dim")


def _verdict(report: NodeReport) -> Iterator[RenderableType]:
    diagnosis = report.diagnosis
    scope = ", as far as the files show" if report.snapshot.is_saved and diagnosis.verdict is Verdict.HEALTHY else ""
    yield (
        text("Verdict: ", "bold")
        + text(diagnosis.verdict.value, f"bold {_COLOURS[diagnosis.verdict]}")
        + text(f"{scope}, with {diagnosis.confidence.value} confidence")
    )
    if diagnosis.components:
        yield text("Looked at: ", "bold") + text(", ".join(diagnosis.components))
    if diagnosis.runbook:
        action = f"Run {diagnosis.runbook}."
    else:
        action = (
            "The evidence is inconclusive, so an operator should decide."
            if diagnosis.confidence is Confidence.LOW
            else "No repair is needed."
        )
    advice = diagnosis.findings[0].advice if diagnosis.findings else ""
    yield text("Next: ", "bold") + text(f"{action} {advice}".strip())


def _more(items: Sequence[object], shown: int) -> Iterator[RenderableType]:
    return map(indented, more(items, shown))
