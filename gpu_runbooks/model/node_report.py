"""A diagnosis and the evidence behind it, as `diagnose` prints them."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from ansible_collections.gpu.runbooks.plugins.module_utils.components import registry
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Diagnosis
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
        """A few words from each component that found a device."""
        readings = self.snapshot.readings
        return [it.summary(readings[it.name], self.snapshot) for it in registry.COMPONENTS if readings.get(it.name)]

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
            "findings": [{key: finding[key] for key in _FINDING_KEYS} for finding in diagnosis["findings"]],
            "gpus": [gpu.to_dict() for gpu in self.snapshot.gpus],
            "events": [
                {
                    "kind": it.kind,
                    "code": it.code,
                    "pci": it.pci,
                    "count": it.count,
                    "when": self.when(it),
                    "text": it.text,
                }
                for it in self.timeline
            ],
            "jobs": None if self.jobs is None else jobs,
            "history": self.history and self.history.model_dump(mode="json"),
            "driver": self.snapshot.driver.to_dict(),
            **{it.name: self.snapshot.readings.get(it.name, []) for it in registry.COMPONENTS},
        }
