"""Filters and prints the ranking for the risk command."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from datetime import datetime

from rich.console import RenderableType

from ..errors import BadInput
from ..history import times
from ..risk import precursors
from ..risk.ranking import Ranking, Risk, rank
from ..settings import load
from ..site.inventory import Inventory
from ..store.database import Store
from .hindsight import inventory_if_any
from .terminal import Terminal, more, table, text

_DEFAULT_TOP = 20


@dataclass(frozen=True)
class Selection:
    top: int | None
    group: str | None
    lemons: bool
    names: bool

    def check(self, inventory: Inventory | None) -> None:
        if inventory is None and (self.names or self.group is not None):
            raise BadInput(f"{'--names' if self.names else '--group'} needs `inventory` in the settings")
        if inventory and self.group is not None and self.group not in inventory.groups:
            raise BadInput(f"--group: the inventory has no group {self.group[:80]!r}")

    def includes(self, risk: Risk, inventory: Inventory | None) -> bool:
        if self.group and not (inventory and self.group in inventory.groups_of(risk.node)):
            return False
        is_usable = risk.in_inventory and not risk.down
        return bool((risk.lemon or not self.lemons) and (is_usable or not self.names))


def show(terminal: Terminal, when: str | None, selection: Selection) -> None:
    settings = load(terminal.config)
    store = Store.for_reading(settings)
    at = store.clock() if when is None else _parse_time(when)
    inventory = inventory_if_any(terminal, settings)
    selection.check(inventory)
    trends, problem = (
        precursors.from_prometheus(settings.prometheus, inventory, at) if settings.prometheus else ([], None)
    )
    with store.reading() as books:
        ranking = rank(books, settings, inventory, at, trends)
    warnings = [*([f"Prometheus trends are missing from the scores: {problem}"] if problem else []), *ranking.warnings]
    for warning in warnings:
        terminal.warn(warning, "warning")
    chosen = [it for it in ranking.nodes if selection.includes(it, inventory)]
    if inventory and selection.names and not terminal.as_json:
        _print_names(chosen[: selection.top or _DEFAULT_TOP], inventory)
        return
    expected = sum(it.score for it in chosen)
    document = {
        "at": at.isoformat(),
        "failures": ranking.failures,
        "expected_failing_nodes": round(expected, 2),
        "warnings": warnings,
        "nodes": [_entry(it) for it in chosen[: selection.top]],
    }
    terminal.answer(document, *_as_table(ranking, chosen, expected, selection.top or _DEFAULT_TOP))


def _parse_time(when: str) -> datetime:
    try:
        return times.moment(when.strip(), None)
    except (ValueError, OverflowError) as error:
        raise BadInput(f"--at {when[:40]!r} {error}") from None


def _print_names(chosen: Sequence[Risk], inventory: Inventory) -> None:
    if not chosen:
        raise BadInput("no node matches; --names fails because Ansible treats an empty --limit as all nodes")
    # resolve refuses a name that Ansible would match to more than one host.
    print(*[inventory.resolve(it.node) for it in chosen], sep="\n")


def _entry(risk: Risk) -> dict[str, object]:
    values = ((field.name, getattr(risk, field.name)) for field in fields(risk))
    return {name: round(value, 6) if isinstance(value, float) else value for name, value in values}


def _as_table(ranking: Ranking, chosen: Sequence[Risk], expected: float, shown: int) -> Iterator[RenderableType]:
    if not chosen:
        yield text("No node matches." if ranking.nodes else "No node is known.")
        return
    yield text(f"The chance of a new failure in the week from {ranking.at:%F %R} UTC\n", "bold")
    rows = (
        (text(it.node, "yellow" if it.lemon else ""), f"{it.score:6.1%}", "\n".join(it.reasons))
        for it in chosen[:shown]
    )
    yield table(("Node", "Chance", "Why"), rows)
    yield from more(chosen, shown)
    yield text(f"\nNodes: {len(chosen)}. Expected to fail: {expected:.1f}. Failures on record: {ranking.failures}.")
    if any(it.trends for it in chosen[:shown]):
        yield text("Each kind of trend adds about 5 points to a chance. That weight has not been measured.", "dim")
