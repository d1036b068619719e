"""The risk and report pages, which show the same data as the commands `risk` and `report`."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse

from ..analytics.report.render import as_html, incidents_csv
from ..analytics.report.sources import StoredIncidents
from ..analytics.report.summary import Summary, summarise
from ..analytics.risk.ranking import Ranking, rank
from ..analytics.times import Window
from ..service.auth import Shared
from ..service.context import Context
from .auth import SignedIn
from .rendering import render

Value = TypeVar("Value")
_SLOW_SECONDS, _TTL_SECONDS = 1, 300
_RISKIEST = 50
_PERIODS = {"7d": "7 days", "30d": "30 days", "90d": "90 days", "all": "All history"}
# The report is a standalone page with inline styles, shown in a frame, so it needs its own policy.
_REPORT_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'self'; sandbox"
}
Period = Literal["7d", "30d", "90d", "all"]
router = APIRouter()


@dataclass
class SlowQueryCache:
    """Caches for five minutes any result that took over a second. Runs one query at a time, to spare the database."""

    clock: Callable[[], float] = time.monotonic
    _entries: dict[str, tuple[float, Any]] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def get(self, name: str, compute: Callable[[], Value]) -> Value:
        with self._lock:
            began = self.clock()
            self._entries = {known: it for known, it in self._entries.items() if it[0] > began}
            value: Value = self._entries[name][1] if name in self._entries else compute()
            if self.clock() - began > _SLOW_SECONDS:
                self._entries[name] = self.clock() + _TTL_SECONDS, value
            return value


def _cache(request: Request) -> SlowQueryCache:
    cache: SlowQueryCache = request.app.state.cache
    return cache


Cache = Annotated[SlowQueryCache, Depends(_cache)]


@router.get("/risk")
def risk(context: Shared, session: SignedIn, cache: Cache) -> Response:
    ranking = cache.get("risk", lambda: _ranking(context))
    return render("risk.html", session=session, ranking=ranking, shown=ranking.nodes[:_RISKIEST])


@router.get("/report")
def report(session: SignedIn, period: Period = "all") -> Response:
    return render("report.html", session=session, period=period, periods=_PERIODS)


@router.get("/report.html")
def report_as_html(context: Shared, _: SignedIn, cache: Cache, period: Period = "all") -> Response:
    markup = cache.get(f"html {period}", lambda: as_html(_summary(context, period).document))
    return HTMLResponse(markup, headers=_REPORT_HEADERS)


@router.get("/report.csv")
def report_as_csv(context: Shared, _: SignedIn, cache: Cache, period: Period = "all") -> Response:
    rows = cache.get(f"csv {period}", lambda: incidents_csv(_summary(context, period)))
    # Excel reads a CSV file as UTF-8 only if it begins with a byte order mark.
    return Response(rows.encode("utf-8-sig"), media_type="text/csv")


def _ranking(context: Context) -> Ranking:
    with context.store.reading() as tx:
        return rank(tx, context.settings, context.inventory, tx.now)


def _summary(context: Context, period: Period) -> Summary:
    with context.store.reading() as tx:
        stored = StoredIncidents.read(tx, Window.parse(None if period == "all" else period, None, tx.now))
    return summarise(stored, context.settings, context.inventory)
