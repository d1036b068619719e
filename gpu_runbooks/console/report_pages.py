"""The pages that show what the commands `risk` and `report` print."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse

from ..analytics.report.render import as_html, incidents_csv
from ..analytics.report.sources import Stored
from ..analytics.report.summary import Summary, summarise
from ..analytics.risk.ranking import Ranking, rank
from ..analytics.times import Window
from ..service.auth import Shared
from ..service.context import Context
from .auth import SignedIn
from .rendering import render

Value = TypeVar("Value")
_SLOW_SECONDS, _KEPT_SECONDS = 1, 300
_RISKIEST = 50
_PERIODS = {"7d": "7 days", "30d": "30 days", "90d": "90 days", "all": "All history"}
# The report is made to stand alone, with its styles in it.
_FRAMED = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'self'; sandbox"}
Period = Literal["7d", "30d", "90d", "all"]
router = APIRouter()


@dataclass
class Memo:
    """Works on one thing at a time. What was quick is worked out afresh each time."""

    clock: Callable[[], float] = time.monotonic
    _kept: dict[str, tuple[float, Any]] = field(default_factory=dict)
    _turn: threading.Lock = field(default_factory=threading.Lock)

    def get(self, name: str, work_out: Callable[[], Value]) -> Value:
        with self._turn:
            began = self.clock()
            self._kept = {known: it for known, it in self._kept.items() if it[0] > began}
            value: Value = self._kept[name][1] if name in self._kept else work_out()
            if self.clock() - began > _SLOW_SECONDS:
                self._kept[name] = self.clock() + _KEPT_SECONDS, value
            return value


def _memo(request: Request) -> Memo:
    memo: Memo = request.app.state.memo
    return memo


Memos = Annotated[Memo, Depends(_memo)]


@router.get("/risk")
def risk(context: Shared, visitor: SignedIn, memo: Memos) -> Response:
    ranking = memo.get("risk", lambda: _ranking(context))
    return render("risk.html", visitor=visitor, ranking=ranking, shown=ranking.nodes[:_RISKIEST])


@router.get("/report")
def report(visitor: SignedIn, period: Period = "all") -> Response:
    return render("report.html", visitor=visitor, period=period, periods=_PERIODS)


@router.get("/report.html")
def report_as_html(context: Shared, _: SignedIn, memo: Memos, period: Period = "all") -> Response:
    markup = memo.get(f"html {period}", lambda: as_html(_summary(context, period).document))
    return HTMLResponse(markup, headers=_FRAMED)


@router.get("/report.csv")
def report_as_csv(context: Shared, _: SignedIn, memo: Memos, period: Period = "all") -> Response:
    rows = memo.get(f"csv {period}", lambda: incidents_csv(_summary(context, period)))
    # Excel reads a CSV file as UTF-8 only if it begins with a byte order mark.
    return Response(rows.encode("utf-8-sig"), media_type="text/csv")


def _ranking(context: Context) -> Ranking:
    with context.store.reading() as tx:
        return rank(tx, context.settings, context.inventory, tx.now)


def _summary(context: Context, period: Period) -> Summary:
    with context.store.reading() as tx:
        stored = Stored.read(tx, Window.parse(None if period == "all" else period, None, tx.now))
    return summarise(stored, context.settings, context.inventory)
