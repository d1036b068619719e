"""The result of a run, as Markdown."""

from collections import Counter
from collections.abc import Iterable, Sequence

from .judge import budgets
from .judge.history import History
from .judge.verdict import Check, Violation
from .observer import Landed
from .phases import Phase
from .scenario import Case, Kind
from .site import BUDGETS


def of(cases: Sequence[Case], landed: Landed, run: History, found: list[Violation], unsettled: list[str]) -> str:
    planned = Counter(it.kind for case in cases for it in case.disturbances)
    by_kind = {kind: [landed[kind, phase] for phase in Phase] for kind in Kind}
    endings = Counter((it["state"], it["reason"]) for it in run.incidents)
    violations = Counter(it.check for it in found)
    fullest = zip(BUDGETS._fields, budgets.peaks(run.entries), BUDGETS, strict=True)
    parts = [
        f"{len(cases)} nodes, {len(run.incidents)} incidents, "
        f"{landed.total()} of {planned.total()} disturbances landed.",
        _table(("Disturbance", "Planned", *Phase), ((kind, planned[kind], *its) for kind, its in by_kind.items())),
        _table(("Ended as", "Reason", "Incidents"), ((*ending, count) for ending, count in endings.most_common())),
        f"Actions: {_counted(action for entry in run.entries for action in entry.actions)}.",
        f"Requests: {_counted(request['status'] for request in run.requests)}.",
        f"Budgets at their fullest: {', '.join(f'{name} {peak} of {limit}' for name, peak, limit in fullest)}.",
        _table(("Check", "Violations"), ((it, violations[it]) for it in Check)),
        *(f"VIOLATION: {violation}" for violation in found),
        *(f"NEVER ENDED: {node}" for node in unsettled),
    ]
    return "\n\n".join(parts)


def _counted(names: Iterable[str]) -> str:
    return ", ".join(f"{name} {count}" for name, count in Counter(names).most_common()) or "none"


def _table(heads: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])
