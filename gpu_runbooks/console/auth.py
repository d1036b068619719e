"""Console sign-in with the API's tokens, and CSRF protection for forms."""

from __future__ import annotations

import hmac
import secrets
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated
from urllib.parse import parse_qsl, urlsplit

from fastapi import APIRouter, Depends, HTTPException, Request, Response

from ..service.auth import Caller, Shared, caller_with
from .rendering import ROOT, redirect, render

COOKIE = "gpu_runbooks"
_MAX_FORM_BYTES = 16_384
_SESSION_LENGTH = timedelta(hours=12)
router = APIRouter()


class NotSignedIn(Exception):
    pass


@dataclass(frozen=True)
class Session:
    caller: Caller
    # Every form carries this in a hidden field.
    csrf_token: str


def csrf_token_of(cookie: str) -> str:
    """Derive the CSRF token from the cookie, which another site can make the browser send but cannot read."""
    return hmac.new(cookie.encode(), b"form", "sha256").hexdigest()


def _callers_by_digest(request: Request) -> dict[str, Caller]:
    """Map each session digest that the request's cookie could have to the caller who would own that session."""
    digests: dict[str, Caller] = request.app.state.callers.by_session_digest(request.cookies.get(COOKIE, ""))
    return digests


def _session(request: Request, context: Shared) -> Session:
    digests = _callers_by_digest(request)
    with context.store.reading() as tx:
        digest = tx.sign_ins.find(digests)
    if digest is None:
        raise NotSignedIn
    session = request.state.session = Session(digests[digest], csrf_token_of(request.cookies[COOKIE]))
    return session


async def _unchecked_form(request: Request) -> dict[str, str]:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_FORM_BYTES:
            raise HTTPException(413, "The form is too large.")
    return dict(parse_qsl(body.decode(errors="replace")))


UncheckedForm = Annotated[dict[str, str], Depends(_unchecked_form)]


async def _form(request: Request, fields: UncheckedForm) -> dict[str, str]:
    require_ours(request, fields)
    return {name: value for name, value in fields.items() if name != "csrf_token"}


def require_ours(request: Request, fields: dict[str, str]) -> None:
    if not _is_ours(request, fields):
        raise HTTPException(403, "The form is out of date, or came from another site. Reload the page and try again.")


def _is_ours(request: Request, fields: dict[str, str]) -> bool:
    cookie = request.cookies.get(COOKIE, "")
    has_token = hmac.compare_digest(fields.get("csrf_token", "").encode(), csrf_token_of(cookie).encode())
    return bool(cookie and has_token and _is_same_origin(request))


def _is_same_origin(request: Request) -> bool:
    """Check the origin too: a site on a sibling domain or port could plant a cookie and derive its CSRF token."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site == "same-origin"
    origin = request.headers.get("Origin")
    return origin is None or urlsplit(origin).netloc == request.headers.get("Host")


SignedIn = Annotated[Session, Depends(_session)]
Form = Annotated[dict[str, str], Depends(_form)]


def _approver(session: SignedIn) -> Session:
    if not session.caller.is_approver:
        raise HTTPException(403, "This token may only read. Sign in with an approver's token.")
    return session


AsApprover = Annotated[Session, Depends(_approver)]


@router.get("/sign-in")
def sign_in_page(request: Request, then: str = "/", expired: bool = False) -> Response:
    return _sign_in_form(request, then, 200, "Your sign-in had expired, so nothing was changed." * expired)


def _sign_in_form(request: Request, then: str, status: int, problem: str) -> Response:
    cookie = request.cookies.get(COOKIE) or secrets.token_urlsafe()
    page = render("sign_in.html", status, csrf_token=csrf_token_of(cookie), then=then, problem=problem, session=None)
    return page if request.cookies.get(COOKIE) else _with_cookie(request, page, cookie)


async def _visitor(request: Request, form: UncheckedForm) -> Caller | None:
    return await caller_with(request, form.get("token", "").strip().encode())


@router.post("/sign-in")
def sign_in(
    request: Request, context: Shared, form: UncheckedForm, caller: Annotated[Caller | None, Depends(_visitor)]
) -> Response:
    callers, then = request.app.state.callers, form.get("then", "/")
    if not _is_ours(request, form):
        # Another tab may have signed in since this form was drawn.
        with suppress(NotSignedIn):
            if _is_same_origin(request) and _session(request, context).caller is caller:
                return redirect("/" + then.lstrip("/"))
        return _sign_in_form(request, then, 403, "The form was out of date. Enter the token again.")
    if caller is None:
        return _sign_in_form(request, then, 401, "That token is not known.")
    # Issue a new cookie, to prevent session fixation.
    cookie = secrets.token_urlsafe()
    [digest] = (digest for digest, owner in callers.by_session_digest(cookie).items() if owner is caller)
    with context.store.writing() as tx:
        tx.sign_ins.remove(_callers_by_digest(request))
        tx.sign_ins.add(digest, _SESSION_LENGTH)
        tx.audit.record("signed_in", "to the console", actor=caller.name)
    return _with_cookie(request, redirect("/" + then.lstrip("/")), cookie)


@router.post("/sign-out")
def sign_out(request: Request, context: Shared, _: Form) -> Response:
    with context.store.writing() as tx:
        tx.sign_ins.remove(_callers_by_digest(request))
    return redirect("/sign-in")


def _with_cookie(request: Request, response: Response, cookie: str) -> Response:
    # SameSite=Lax keeps the user signed in when following a link from an alert or a chat.
    seconds, is_secure = int(_SESSION_LENGTH.total_seconds()), request.url.scheme == "https"
    response.set_cookie(COOKIE, cookie, seconds, path=ROOT, secure=is_secure, httponly=True, samesite="lax")
    return response
