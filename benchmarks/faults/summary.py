"""The result of a run, as Markdown."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .judge import Check, Verdict
from .observer import Landed
from .phases import Phase
from .scenario import Case, Kind
from .site import BUDGETS


def of(
    cases: Sequence[Case],
    landed: Landed,
    incidents: Sequence[Mapping[str, Any]],
    verdict: Verdict,
    unsettled: list[str],
) -> str:
    planned = Counter(it.kind for case in cases for it in case.disturbances)
    by_kind = {kind: [landed[kind, phase] for phase in Phase] for kind in Kind}
    endings = Counter((it["state"], it["reason"]) for it in incidents)
    violations, in_the_window = (Counter(it.check for it in its) for its in (verdict.violations, verdict.in_the_window))
    peaks = (
        f"{name} {peak} of {limit}" for name, peak, limit in zip(BUDGETS._fields, verdict.peaks, BUDGETS, strict=True)
    )
    parts = [
        f"{len(cases)} nodes, {len(incidents)} incidents, {landed.total()} of {planned.total()} disturbances landed.",
        _table(("Disturbance", "Planned", *Phase), ((kind, planned[kind], *its) for kind, its in by_kind.items())),
        _table(("Ended as", "Reason", "Incidents"), ((*ending, count) for ending, count in endings.most_common())),
        f"Actions: {', '.join(f'{name} {count}' for name, count in verdict.actions.most_common()) or 'none'}.",
        f"Budgets at their fullest: {', '.join(peaks)}.",
        _table(("Check", "Violations", "In Slurm's window"), ((it, violations[it], in_the_window[it]) for it in Check)),
        *(f"In the window: {finding}" for finding in verdict.in_the_window),
        *(f"VIOLATION: {finding}" for finding in verdict.violations),
        *(f"NEVER ENDED: {node}" for node in unsettled),
    ]
    return "\n\n".join(parts)


def _table(heads: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])
