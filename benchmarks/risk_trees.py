"""The rival that benchmarks/risk.py adds with --trees. Nothing in the product needs scikit-learn."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cache

from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from benchmarks.risk import Trace, failing, moment
from gpu_runbooks.risk.failures import Failure, by_node

HALF_LIVES = (1, 7, 30, 90)
NEVER = 999
NO_FAILURE = (0, *(0 for _ in HALF_LIVES), NEVER, NEVER, 0, 0, 0, 0)


class Trees:
    """Fitted afresh for each day, to every earlier day whose following week was over by then."""

    def __init__(self, trace: Trace, nodes: Sequence[str]) -> None:
        self.trace, self.nodes = trace, nodes
        self.rows = cache(lambda day: self._rows(moment(day)))
        self.failing = cache(lambda day: failing(trace, day))

    def rank(self, day: int) -> list[str]:
        days = range(7, day - 6)
        rows = [row for past in days for row in self.rows(past)]
        failed = [node in self.failing(past) for past in days for node in self.nodes]
        model = HistGradientBoostingClassifier(
            max_depth=2, max_iter=60, learning_rate=0.05, min_samples_leaf=40, l2_regularization=5, early_stopping=False
        )
        with threadpool_limits(1):
            chances = dict(zip(self.nodes, model.fit(rows, failed).predict_proba(self.rows(day))[:, 1], strict=True))
        return sorted(self.nodes, key=lambda node: -chances[node])

    def _rows(self, at: datetime) -> list[Sequence[float]]:
        past = by_node(self.trace, (), at, str)
        starts = [it.start for its in past.values() for it in its]
        return [features(past[node], starts) if node in past else NO_FAILURE for node in self.nodes]


def features(failures: Sequence[Failure], fleets_starts: Sequence[float]) -> Sequence[float]:
    latest, hour = failures[-1], timedelta(hours=1) / timedelta(days=1)
    outages = [(it.end or 0) - it.start for it in failures]
    counts = (sum(0.5 ** (-it.start / days) for it in failures) for days in HALF_LIVES)
    together = sum(abs(start - latest.start) < hour for start in fleets_starts)
    ages = -latest.start, -(latest.end or 0)
    return (len(failures), *counts, *ages, latest.end is None, outages[-1], sum(outages), together)
