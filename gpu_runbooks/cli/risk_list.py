"""The risk command."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from datetime import datetime

from rich.console import RenderableType

from ..errors import BadInput
from ..history import times
from ..risk import survey
from ..risk.ranking import Ranking, Risk, rank
from ..settings import load
from ..site.inventory import Inventory
from ..store.database import Store
from .hindsight import inventory_if_any
from .terminal import Terminal, more, table, text

_SHOWN = 20


@dataclass(frozen=True)
class Choice:
    top: int | None
    group: str | None
    lemons: bool
    names: bool

    def check(self, inventory: Inventory | None) -> None:
        if inventory is None and (self.names or self.group is not None):
            raise BadInput(f"{'--names' if self.names else '--group'} needs `inventory` in the settings")
        if inventory and self.group is not None and self.group not in inventory.groups:
            raise BadInput(f"--group: the inventory has no group {self.group[:80]!r}")

    def takes(self, risk: Risk, inventory: Inventory | None) -> bool:
        if self.group and not (inventory and self.group in inventory.groups_of(risk.node)):
            return False
        is_usable = risk.in_inventory and not risk.down
        return bool((risk.lemon or not self.lemons) and (is_usable or not self.names))


def show(terminal: Terminal, when: str | None, choice: Choice) -> None:
    settings = load(terminal.config)
    store = Store.for_reading(settings)
    at = store.clock() if when is None else _moment(when)
    inventory = inventory_if_any(terminal, settings)
    choice.check(inventory)
    surveyed, problem = survey.ask(settings.prometheus, inventory, at) if settings.prometheus else ([], None)
    with store.reading() as books:
        ranking = rank(books, settings, inventory, at, surveyed)
    warnings = [*([f"trends are missing: {problem}"] if problem else []), *ranking.warnings]
    for warning in warnings:
        terminal.warn(warning, "warning")
    chosen = [it for it in ranking.nodes if choice.takes(it, inventory)]
    if inventory and choice.names and not terminal.as_json:
        _print_names(chosen[: choice.top or _SHOWN], inventory)
        return
    expected = sum(it.score for it in chosen)
    document = {
        "at": at.isoformat(),
        "failures": ranking.failures,
        "expected_failing_nodes": round(expected, 2),
        "warnings": warnings,
        "nodes": [_entry(it) for it in chosen[: choice.top]],
    }
    terminal.answer(document, *_for_people(ranking, chosen, expected, choice.top or _SHOWN))


def _moment(when: str) -> datetime:
    try:
        return times.moment(when.strip(), None)
    except (ValueError, OverflowError) as error:
        raise BadInput(f"--at {when[:40]!r} {error}") from None


def _print_names(chosen: Sequence[Risk], inventory: Inventory) -> None:
    if not chosen:
        raise BadInput("no node fits, and Ansible would take an empty --limit for every node")
    # resolve refuses a name that Ansible would take for more than one host.
    print(*[inventory.resolve(it.node) for it in chosen], sep="\n")


def _entry(risk: Risk) -> dict[str, object]:
    values = ((field.name, getattr(risk, field.name)) for field in fields(risk))
    return {name: round(value, 6) if isinstance(value, float) else value for name, value in values}


def _for_people(ranking: Ranking, chosen: Sequence[Risk], expected: float, shown: int) -> Iterator[RenderableType]:
    if not chosen:
        yield text("No node fits." if ranking.nodes else "No node is known.")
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
        yield text("What a trend adds is a judgement, and has not been measured.", "dim")
