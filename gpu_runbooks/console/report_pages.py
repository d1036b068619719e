"""What the commands `risk` and `report` say."""

from __future__ import annotations

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse

from ..reporting import page, sheets
from ..reporting.gathering import Stored
from ..reporting.summary import Summary, summarise
from ..reporting.window import Window
from ..risk.ranking import Ranking, rank
from ..service.context import Context
from ..service.requests import Shared
from .memo import Memo
from .rendering import render
from .visitors import SignedIn

_RISKIEST = 50
_PERIODS = {"7d": "7 days", "30d": "30 days", "90d": "90 days", "all": "All history"}
# The report is made to stand alone, with its styles in it.
_FRAMED = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'self'; sandbox"}

Period = Literal["7d", "30d", "90d", "all"]

router = APIRouter()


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
    markup = memo.get(f"html {period}", lambda: page.render(_summary(context, period).document))
    return HTMLResponse(markup, headers=_FRAMED)


@router.get("/report.csv")
def report_as_csv(context: Shared, _: SignedIn, memo: Memos, period: Period = "all") -> Response:
    rows = memo.get(f"csv {period}", lambda: sheets.incidents(_summary(context, period)))
    # Excel reads a CSV file as UTF-8 only if it begins with a byte order mark.
    return Response(rows.encode("utf-8-sig"), media_type="text/csv")


def _ranking(context: Context) -> Ranking:
    with context.store.reading() as books:
        return rank(books, context.settings, context.inventory, books.now)


def _summary(context: Context, period: Period) -> Summary:
    with context.store.reading() as books:
        stored = Stored.read(books, Window.parse(None if period == "all" else period, None, books.now))
    return summarise(stored, context.settings, context.inventory)
