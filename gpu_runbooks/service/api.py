"""Builds the FastAPI application from the routes, and turns errors into HTTP responses."""

from __future__ import annotations

import logging
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from jinja2 import Environment, PackageLoader
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from typing_extensions import TypedDict

from ..documents import storable
from ..errors import BadInput, StateConflict, TooLarge
from ..store.database import StoreDown
from ..store.incidents import NoSuchIncident
from . import on_call_routes, routes
from .auth import Callers
from .context import Context

_STATUSES: dict[type[Exception], int] = {TooLarge: 413, NoSuchIncident: 404, StateConflict: 409}
_ERRORS = {
    401: "The bearer token is missing or wrong.",
    403: "The token is not an approver's.",
    404: "There is no such incident or rollout.",
    409: "The state of the incident, pause, breaker or rollout does not allow this.",
    413: "The body is too large, or has too many entries.",
    422: "The body or a parameter is wrong, or names no known node.",
    429: "Too many wrong tokens have come from this address.",
    503: "The database is down or lost, or its disk is full. Nothing was stored; send it again.",
}
_log = logging.getLogger(__name__)


class Error(TypedDict):
    error: str


class Health(TypedDict):
    status: str


def build(context: Context, callers: Callers, registry: CollectorRegistry) -> FastAPI:
    # FastAPI's own page loads scripts from the internet, which a cluster's network often does not reach.
    app = FastAPI(title="gpu-runbooks", version=version("gpu-runbooks"), docs_url=None, redoc_url=None)
    app.state.context, app.state.callers = context, callers
    for router, statuses in (
        (routes.signal_router, (401, 413, 422, 429, 503)),
        (routes.router, (401, 404, 422, 429, 503)),
        (on_call_routes.router, (401, 413, 422, 429, 503)),
        (on_call_routes.control_router, tuple(_ERRORS)),
        (routes.control_router, tuple(_ERRORS)),
    ):
        app.include_router(router, prefix="/api/v1", responses=_described(*statuses))
    for kind in (BadInput, HTTPException, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(kind, _error_response)

    @app.get("/healthz", tags=["Monitoring"], summary="Check that signals can be stored", responses=_described(503))
    def healthz() -> Health:
        context.store.check()
        return {"status": "ok"}

    @app.get("/metrics", tags=["Monitoring"], summary="Get Prometheus metrics", response_class=Response)
    def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/docs", include_in_schema=False)
    def docs() -> HTMLResponse:
        pages = Environment(loader=PackageLoader(__package__), autoescape=True)
        return HTMLResponse(pages.get_template("api.html").render(api=app.openapi()))

    return app


def _described(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Error, "description": _ERRORS[status]} for status in statuses}


async def _error_response(request: Request, error: Exception) -> JSONResponse:
    match error:
        case HTTPException():
            return JSONResponse({"error": error.detail}, error.status_code, error.headers)
        case RequestValidationError():
            return JSONResponse({"error": "; ".join(f"{it['loc'][-1]}: {it['msg']}" for it in error.errors())}, 422)
        case StoreDown():
            # /healthz needs no token, so the database's location goes only to the log.
            _log.error("%s", error)
            return JSONResponse({"error": _ERRORS[503]}, 503, {"Retry-After": "10"})
        case _:
            message = storable(str(error)) or "the body ended early"
            return JSONResponse({"error": message}, _STATUSES.get(type(error), 422))
