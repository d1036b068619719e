"""Counts the nodes that the runner has in repair and out of service, over the whole fleet."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .history import Entry, marker


class Budgets(NamedTuple):
    in_repair: int
    out_of_service: int


def peaks(entries: Sequence[Entry]) -> Budgets:
    return Budgets(max(_in_repair(entries), default=0), max(_out_of_service(entries), default=0))


def exceeded(entries: Sequence[Entry], budgets: Budgets) -> Iterator[tuple[str, str]]:
    """Each node that took a count past its budget, and how."""
    loads = list(map(Budgets, _in_repair(entries), _out_of_service(entries)))
    for entry, before, after in zip(entries, [Budgets(0, 0), *loads], loads, strict=False):
        for name, was, now, allowed in zip(Budgets._fields, before, after, budgets, strict=True):
            if now > max(was, allowed):
                yield entry.node, f"{name} is {now} of {allowed} at {entry}"


def _out_of_service(entries: Sequence[Entry]) -> Iterator[int]:
    """After each entry, how many nodes the runner has taken out of service and still has its fence on."""
    out: set[str] = set()
    for entry in entries:
        if not _runners_run(entry.new_drain_reason):
            out.discard(entry.node)
        elif entry.drain_reason is None:
            out.add(entry.node)
        yield len(out)


def _in_repair(entries: Sequence[Entry]) -> Iterator[int]:
    """At each entry, on how many nodes a run of the runner is between its first and last write to the fence."""
    runs = [_runners_run(it.new_drain_reason or it.drain_reason) if it.writes_the_fence else None for it in entries]
    last_write = {run: index for index, run in enumerate(runs)}
    # One that only restores, validates and releases needs no room in the budget.
    acting = {_runners_run(it.drain_reason) for it in entries if it.actions or it.command.startswith("systemctl stop")}
    busy_until: dict[str, int] = {}
    for index, (entry, run) in enumerate(zip(entries, runs, strict=True)):
        busy_until = {node: until for node, until in busy_until.items() if until >= index}
        if run and run in acting:
            busy_until[entry.node] = last_write[run]
        yield len(busy_until)


def _runners_run(reason: str | None) -> str | None:
    """A playbook that is run by hand is in no budget."""
    ours = marker(reason)
    return ours["run"] if ours and not ours["incident"].startswith("manual") else None
