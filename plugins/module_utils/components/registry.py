"""The list of components, and the diagnosis that uses all of them."""

from __future__ import annotations

from typing import Iterator

from ..diagnosis import verdict
from ..diagnosis.component import Component
from ..diagnosis.policy import Policy
from ..diagnosis.rules.rule import could_not_check
from ..model.finding import Diagnosis, Finding
from ..model.node_history import NodeHistory
from ..model.settings import Settings
from ..model.snapshot import Snapshot
from . import infiniband
from .nvidia import node_checks

# Listed by hand, because Ansible ships only statically imported modules to a node.
COMPONENTS: tuple[Component, ...] = (infiniband.Infiniband(),)


def diagnose(snapshot: Snapshot, history: NodeHistory, settings: Settings) -> Diagnosis:
    return verdict.diagnose(snapshot, history, settings, COMPONENTS, node_checks.check_all)


def policy_of(settings: Settings) -> Policy:
    return Policy.of(settings, COMPONENTS)


def unread_components(snapshot: Snapshot) -> Iterator[Finding]:
    """For validation that is about to close a device's fault. Elsewhere a failed read only degrades the node."""
    for title in (it.title for it in COMPONENTS if it.title in snapshot.gaps):
        yield could_not_check(f"could not check {title}: {snapshot.gaps[title]}")


def update_baselines(history: NodeHistory, snapshot: Snapshot) -> None:
    """Records a node that has no fault. A component that could not be read keeps its old baseline."""
    history.remember_healthy(snapshot)
    for component in COMPONENTS:
        if component.name in snapshot.readings and component.title not in snapshot.gaps:
            previous = history.baselines.get(component.name)
            history.baselines[component.name] = component.baseline(snapshot.readings[component.name], previous)
