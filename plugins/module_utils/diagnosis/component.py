"""The interface of a component: the code that reads and checks one kind of device other than the GPU."""

from __future__ import annotations

from typing import Any, Iterable, Mapping, Protocol, Sequence

from ..base.records import Record
from ..model.finding import Finding
from ..model.snapshot import Reading, Snapshot
from .rules.rule import Rule


class Component(Protocol):
    """Only collect may touch the node. The other methods are pure, and also run on the controller."""

    @property
    def name(self) -> str:
        """The key of its reading in a snapshot and in `diagnose --json`, and of its baseline in the ledger."""

    @property
    def title(self) -> str:
        """Its name in messages."""

    @property
    def rules(self) -> Mapping[str, Rule]:
        """Its rules, by the names under which runbook_rules can override them."""

    @property
    def alerts(self) -> Mapping[str, str]:
        """From a pattern for an alert's name, in lower-case letters only, to the payload's `fault`."""

    @property
    def ladder(self) -> Sequence[str]:
        """The repairs that may fix its devices, weakest first. When all have failed, the node is quarantined."""

    def collect(self) -> Iterable[Record]:
        """Reads the devices. It runs in a child process with a deadline, so it may hang or raise."""

    def baseline(self, reading: Reading, previous: Any) -> Any:
        """The JSON value to remember about a node that has no fault. previous is None the first time."""

    def check(self, reading: Reading, baseline: Any, snapshot: Snapshot) -> Iterable[Finding]:
        """The snapshot has the shared sources, such as the kernel log and the PCI bus."""

    def summary(self, reading: Reading, snapshot: Snapshot) -> str:
        """A few words for the heading of `diagnose`."""
