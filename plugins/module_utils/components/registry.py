"""The list of components, and the diagnosis that uses all of them."""

from __future__ import annotations

from typing import Iterator

from ..diagnosis import verdict
from ..diagnosis.component import Component
from ..diagnosis.policy import Policy
from ..diagnosis.rules.rule import could_not_check
from ..model.finding import Diagnosis, Finding
from ..model.log_format import LogFormat
from ..model.node_history import NodeHistory
from ..model.settings import Settings
from ..model.snapshot import Snapshot
from . import disks, infiniband, kernel, memory, mounts, pcie, site_checks
from .nvidia import driver_messages, node_checks

# Listed by hand, because Ansible ships only statically imported modules to a node.
COMPONENTS: tuple[Component, ...] = (
    driver_messages.DriverMessages(),
    infiniband.Infiniband(),
    disks.Disks(),
    memory.Memory(),
    pcie.Pcie(),
    mounts.Mounts(),
    kernel.Kernel(),
    site_checks.SiteChecks(),
)


def diagnose(snapshot: Snapshot, history: NodeHistory, settings: Settings) -> Diagnosis:
    return verdict.diagnose(snapshot, history, settings, COMPONENTS, node_checks.check_all)


def policy_of(settings: Settings) -> Policy:
    """Raises Stop for a bad rule, threshold or check."""
    site_checks.parse(settings)
    return Policy.of(settings, (name for it in COMPONENTS for name in it.rules))


def log_formats() -> list[LogFormat]:
    return [it for component in COMPONENTS for it in component.log_formats]


def summaries(snapshot: Snapshot) -> list[str]:
    """A few words from each component that found a device."""
    read = ((it, snapshot.readings.get(it.name)) for it in COMPONENTS)
    return list(filter(None, (component.summary(reading, snapshot) for component, reading in read if reading)))


def unread_components(snapshot: Snapshot) -> Iterator[Finding]:
    """For validation that is about to close a device's fault. Elsewhere a failed read only degrades the node."""
    for title in (it.title for it in COMPONENTS if it.title in snapshot.gaps):
        yield could_not_check(f"could not check {title}: {snapshot.gaps[title]}")


def note_counters(history: NodeHistory, snapshot: Snapshot, settings: Settings) -> None:
    counters = (it.counters(verdict.evidence_for(it, snapshot, history, settings)) for it in COMPONENTS)
    history.note_counters({f"{device} {name}": value for its in counters for device, name, value in its}, snapshot)


def update_baselines(history: NodeHistory, snapshot: Snapshot, settings: Settings) -> None:
    """Records a node that has no fault. A component that could not be read keeps its old baseline."""
    history.remember_healthy(snapshot)
    for component in COMPONENTS:
        seen = verdict.evidence_for(component, snapshot, history, settings)
        if seen.reading is not None and (baseline := component.baseline(seen)) is not None:
            history.baselines[component.name] = baseline
