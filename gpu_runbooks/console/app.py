"""Assembles the console: routes, security headers and error pages."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from urllib.parse import quote, urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma.cases import CaseError

from ..errors import BadInput, StateConflict
from ..service.auth import Callers
from ..service.context import Context
from ..store.database import StoreDown
from ..store.incidents import NoSuchIncident
from . import actions, auth, fleet_pages, incident_pages, job_pages, on_call_pages, report_pages, search
from .auth import NotSignedIn
from .rendering import ROOT, redirect, render
from .report_pages import SlowQueryCache

# Templates escape all text. The content security policy is a second defence, in case markup gets through.
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; frame-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_STATUSES: dict[type[Exception], int] = {NoSuchIncident: 404, StateConflict: 409, CaseError: 500}
_log = logging.getLogger(__name__)


def mount(service: FastAPI, context: Context, callers: Callers) -> None:
    console = FastAPI(openapi_url=None)
    console.state.context, console.state.callers, console.state.cache = context, callers, SlowQueryCache()
    for routes in (auth, fleet_pages, incident_pages, job_pages, on_call_pages, report_pages, search, actions):
        console.include_router(routes.router)
    console.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    for kind in (BadInput, CaseError, HTTPException, RequestValidationError, ClientDisconnect, NotSignedIn):
        console.add_exception_handler(kind, _error_page)
    console.middleware("http")(_with_headers)
    service.mount(ROOT, console)
    service.add_api_route("/", lambda: redirect("/"), include_in_schema=False)


async def _with_headers(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    response = await call_next(request)
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def _after_sign_in(request: Request) -> dict[str, str]:
    """The page that was wanted, or the one that a form was on. Such a form's address has the action at its end."""
    path = quote(request.url.path.removeprefix(ROOT))
    if request.method == "GET":
        return {"then": path + f"?{request.url.query}" * bool(request.url.query)}
    page = path.rpartition("/")[0]
    return {"then": "/" if page in ("", "/breaker") else page, "expired": "true"}


async def _error_page(request: Request, error: Exception) -> Response:
    match error:
        case NotSignedIn():
            return redirect(f"/sign-in?{urlencode(_after_sign_in(request))}")
        case HTTPException():
            status, message = error.status_code, error.detail
        case RequestValidationError():
            status, message = 422, "; ".join(f"{it['loc'][-1]}: {it['msg']}" for it in error.errors())
        case StoreDown():
            _log.error("%s", error)
            status, message = 503, "The database is down or lost, or its disk is full. Nothing was changed."
        case _:
            status, message = _STATUSES.get(type(error), 422), str(error)
    return render("error.html", status, message=message, session=getattr(request.state, "session", None))
