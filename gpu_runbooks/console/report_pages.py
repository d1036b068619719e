"""The risk and report pages, which show the same data as the commands `risk` and `report`, and `import`."""

from __future__ import annotations

import threading
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel
from starlette.datastructures import FormData, UploadFile

from .. import documents
from ..analytics import importer, imports
from ..analytics.report.render import as_html, incidents_csv
from ..analytics.report.sources import StoredIncidents
from ..analytics.report.summary import Summary, summarise
from ..analytics.risk.ranking import Ranking, rank
from ..analytics.times import Window
from ..errors import BadInput
from ..service.auth import Shared
from ..service.context import Context
from .auth import AsApprover, Form, Session, SignedIn, require_ours
from .rendering import redirect, render

Value = TypeVar("Value")
_SLOW_SECONDS, _TTL_SECONDS = 1, 300
_RISKIEST = 50
# The form's other fields take a little room too.
_MAX_UPLOAD = importer.MAX_BYTES + 4096
_PERIODS = {"7d": "7 days", "30d": "30 days", "90d": "90 days", "last-quarter": "Last quarter", "all": "All history"}
# The report is a standalone page with inline styles, shown in a frame, so it needs its own policy.
_REPORT_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'self'; sandbox"
}
Period = Literal["7d", "30d", "90d", "last-quarter", "all"]
Bound = Annotated[str, Query(max_length=64)]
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

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()


def _cache(request: Request) -> SlowQueryCache:
    cache: SlowQueryCache = request.app.state.cache
    return cache


Cache = Annotated[SlowQueryCache, Depends(_cache)]


@router.get("/risk")
def risk(context: Shared, session: SignedIn, cache: Cache) -> Response:
    ranking = cache.get("risk", lambda: _ranking(context))
    return render("risk.html", session=session, ranking=ranking, shown=ranking.nodes[:_RISKIEST])


@dataclass(frozen=True)
class Chosen:
    """A named period, unless there is a start or an end."""

    period: Period = "all"
    since: Bound = ""
    until: Bound = ""

    def window(self, now: datetime) -> Window:
        if self.since or self.until:
            return Window.parse(self.since or None, self.until or None, now)
        if self.period == "last-quarter":
            return Window.of_quarter("last", now)
        return Window.parse(None if self.period == "all" else self.period, None, now)


Asked = Annotated[Chosen, Depends()]


class _Undo(BaseModel):
    seen: int


@router.get("/report")
def report(context: Shared, session: SignedIn, asked: Asked) -> Response:
    asked.window(context.store.clock())  # A bad date is named here, and not in the frame.
    return _report_page(context, session, asked)


async def _upload(request: Request, _: AsApprover) -> AsyncIterator[FormData]:
    """Read only for an approver, and only if its stated length is within the limit."""
    if int(request.headers.get("Content-Length", _MAX_UPLOAD + 1)) > _MAX_UPLOAD:
        raise HTTPException(413, f"The file must be at most {importer.MAX_BYTES // 1024**2} MiB.")
    async with request.form(max_files=1, max_fields=10) as form:
        require_ours(request, {"csrf_token": str(form.get("csrf_token"))})
        yield form


@router.post("/report/import")
def import_(
    context: Shared, session: AsApprover, cache: Cache, form: Annotated[FormData, Depends(_upload)]
) -> Response:
    if not isinstance(file := form.get("file"), UploadFile):
        raise BadInput("Choose a file to import.")
    sheet = imports.Sheet.read(context.store, file.file, "the file")
    result = imports.add(context.store, sheet, session.caller.name, replaces=form.get("earlier") == "replace")
    cache.clear()
    return _report_page(context, session, Chosen(), result.message)


@router.post("/report/undo-import")
def undo_import(context: Shared, session: AsApprover, cache: Cache, form: Form) -> Response:
    imports.undo(context.store, session.caller.name, documents.validate(_Undo, form).seen)
    cache.clear()
    return redirect("/report")


def _report_page(context: Context, session: Session, asked: Chosen, imported: str = "") -> Response:
    with context.store.reading() as tx:
        shown: dict[str, Any] = {"last_import": imports.last_change(tx), "imported": imported}
    return render("report.html", session=session, asked=asdict(asked), periods=_PERIODS, **shown)


@router.get("/report.html")
def report_as_html(context: Shared, _: SignedIn, cache: Cache, asked: Asked) -> Response:
    markup = cache.get(f"html {asked}", lambda: as_html(_summary(context, asked).document))
    return HTMLResponse(markup, headers=_REPORT_HEADERS)


@router.get("/report.csv")
def report_as_csv(context: Shared, _: SignedIn, cache: Cache, asked: Asked) -> Response:
    rows = cache.get(f"csv {asked}", lambda: incidents_csv(_summary(context, asked)))
    # Excel reads a CSV file as UTF-8 only if it begins with a byte order mark.
    return Response(rows.encode("utf-8-sig"), media_type="text/csv")


def _ranking(context: Context) -> Ranking:
    with context.store.reading() as tx:
        return rank(tx, context.settings, context.inventory, tx.now)


def _summary(context: Context, asked: Chosen) -> Summary:
    with context.store.reading() as tx:
        stored = StoredIncidents.read(tx, asked.window(tx.now))
    return summarise(stored, context.settings, context.inventory)
