"""Signing in and out, with the tokens of the API."""

from __future__ import annotations

import logging
import secrets
from datetime import timedelta

from fastapi import APIRouter, Request, Response

from ..service.requests import Shared
from .rendering import ROOT, render, see
from .visitors import COOKIE, Form, proofs_of, seal_of

_LASTS = timedelta(hours=12)
_log = logging.getLogger(__name__)

router = APIRouter()


@router.get("/sign-in")
def ask(request: Request, then: str = "/") -> Response:
    cookie = request.cookies.get(COOKIE) or secrets.token_urlsafe()
    page = render("sign_in.html", first_seal=seal_of(cookie), then=then, is_wrong=False, visitor=None)
    return page if request.cookies.get(COOKIE) else _with_cookie(request, page, cookie)


@router.post("/sign-in")
def sign_in(request: Request, context: Shared, form: Form) -> Response:
    callers, then = request.app.state.callers, form.get("then", "/")
    caller = callers.identify(form.get("token", "").strip().encode())
    if caller is None:
        _log.warning(
            "A sign-in had no valid token.", extra={"fields": {"from": request.client and request.client.host}}
        )
        seal = seal_of(request.cookies[COOKIE])
        return render("sign_in.html", 401, first_seal=seal, then=then, is_wrong=True, visitor=None)
    # A new one, since someone else may know the cookie that came.
    cookie = secrets.token_urlsafe()
    [proof] = (proof for proof, owner in callers.by_proof(cookie).items() if owner is caller)
    with context.store.writing() as books:
        books.sign_ins.remove(proofs_of(request))
        books.sign_ins.add(proof, _LASTS)
        books.audit.record("signed_in", "to the console", actor=caller.name)
    return _with_cookie(request, see("/" + then.lstrip("/")), cookie)


@router.post("/sign-out")
def sign_out(request: Request, context: Shared, _: Form) -> Response:
    with context.store.writing() as books:
        books.sign_ins.remove(proofs_of(request))
    return see("/sign-in")


def _with_cookie(request: Request, response: Response, cookie: str) -> Response:
    # Lax, so that a link in a page or a chat finds its reader signed in.
    seconds, is_secure = int(_LASTS.total_seconds()), request.url.scheme == "https"
    response.set_cookie(COOKIE, cookie, seconds, path=ROOT, secure=is_secure, httponly=True, samesite="lax")
    return response
