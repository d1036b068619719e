"""A diagnosis and the evidence behind it, as `diagnose` prints them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from ansible_collections.gpu.runbooks.plugins.module_utils.components import registry
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Diagnosis, Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import Job, expand_hostlist
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import KernelEvent, Snapshot

if TYPE_CHECKING:  # Saved files have no history, and are read without loading pydantic.
    from .telemetry import History


_FINDING_KEYS = ("check", "gpu", "message", "verdict", "runbook", "rule", "confidence", "evidence", "advice", "device")


@dataclass
class NodeReport:
    node: str | None
    snapshot: Snapshot
    diagnosis: Diagnosis
    # None where the scheduler was not asked, or did not answer.
    jobs: list[Job] | None = None
    # What the scheduler calls the node.
    own_names: set[str] = field(default_factory=set)
    history: History | None = None
    # The host that a saved log names.
    log_host: str | None = None

    @property
    def timeline(self) -> list[KernelEvent]:
        """One event for each kind, code and device, in the order of their first lines."""
        merged: dict[tuple[str, int | None, str], KernelEvent] = {}
        for event in sorted(self.snapshot.log.events, key=lambda event: event.first):
            first = merged.setdefault((event.kind, event.code, event.pci), KernelEvent(**{**vars(event), "count": 0}))
            first.count += event.count
            first.last = max(first.last, event.last)
        return list(merged.values())

    @property
    def device_summaries(self) -> list[str]:
        return registry.summaries(self.snapshot)

    @property
    def make_up(self) -> dict[str, str]:
        """What should be the same on like nodes."""
        snapshot = self.snapshot
        facts = {
            "GPUs": ", ".join(f"{n} x {name}" for name, n in Counter(it.name for it in snapshot.gpus).most_common()),
            "Driver": snapshot.driver.loaded or "",
            "VBIOS": ", ".join(sorted({it.vbios for it in snapshot.gpus if it.vbios})),
            "NVLinks": str(sum(len(it.nvlinks or ()) for it in snapshot.gpus)),
            "Power limit": ", ".join(sorted({f"{(it.power_limit_mw or 0) // 1000} W" for it in snapshot.gpus})),
        }
        readings = ((it, snapshot.readings.get(it.name)) for it in registry.COMPONENTS)
        return facts | {it.name: it.summary(reading, snapshot) if reading else "" for it, reading in readings}

    def when(self, event: KernelEvent) -> str:
        if self.snapshot.is_saved:
            return event.stamp or f"line {event.first}"
        booted = self.snapshot.taken_at - self.snapshot.uptime
        return datetime.fromtimestamp(booted + event.first / 1e6, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def other_nodes(self, job: Job) -> list[str]:
        return [name for name in expand_hostlist(job.node_list) if name not in self.own_names] if job.nodes > 1 else []

    def document(self) -> dict[str, Any]:
        diagnosis = self.diagnosis.to_dict()
        jobs = [{**job.to_dict(), "other_nodes": self.other_nodes(job)} for job in self.jobs or ()]
        return {
            "node": self.node,
            "verdict": diagnosis["verdict"],
            "runbook": diagnosis["runbook"],
            "confidence": diagnosis["confidence"],
            "components": diagnosis["components"],
            "findings": [
                {**{key: finding[key] for key in _FINDING_KEYS}, "component": it.component}
                for it, finding in zip(self.diagnosis.findings, diagnosis["findings"], strict=True)
            ],
            "gpus": [gpu.to_dict() for gpu in self.snapshot.gpus],
            "events": [
                {
                    "kind": it.kind,
                    "code": it.code,
                    "pci": it.pci,
                    "count": it.count,
                    "when": self.when(it),
                    "text": it.text,
                    "host": self.log_host if self.snapshot.is_saved else self.node,
                }
                for it in self.timeline
            ],
            "jobs": None if self.jobs is None else jobs,
            "history": self.history and self.history.model_dump(mode="json"),
            "driver": self.snapshot.driver.to_dict(),
            **{it.name: self.snapshot.readings.get(it.name, []) for it in registry.COMPONENTS},
        }


def differences(reports: Sequence[NodeReport]) -> dict[str, dict[str, list[str]]]:
    """For each fact that is not the same on all nodes that were read: the nodes by its value, the most common first."""
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for report in (it for it in reports if it.snapshot.boot_id):
        for name, value in report.make_up.items():
            found[name][value or "none"].append(report.node or "")
    return {name: dict(sorted(it.items(), key=lambda it: -len(it[1]))) for name, it in found.items() if len(it) > 1}


def document_of_nodes(reports: Sequence[NodeReport]) -> dict[str, Any]:
    return {"nodes": [it.document() for it in reports], "differences": differences(reports)}


def document_of_log(reports: Sequence[NodeReport]) -> dict[str, Any]:
    """A log of several hosts also has the keys of one node: the worst host's verdict, and every finding and event."""
    ranked = sorted(reports, key=lambda it: list(Verdict).index(it.diagnosis.verdict), reverse=True)
    nodes = [it.document() for it in ranked]
    findings = [{**finding, "host": node["node"]} for node in nodes for finding in node["findings"]]
    events = [event for node in nodes for event in node["events"]]
    return {**nodes[0], "node": None, "findings": findings, "events": events, "nodes": nodes}
