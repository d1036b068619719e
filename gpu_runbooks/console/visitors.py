"""Who is at a page, and whether a form really came from one of ours."""

from __future__ import annotations

import hmac
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import parse_qsl, urlsplit

from fastapi import Depends, HTTPException, Request

from ..service.callers import Caller
from ..service.requests import Shared

COOKIE = "gpu_runbooks"
_FORM_BYTES = 16_384


class NotSignedIn(Exception):
    pass


@dataclass(frozen=True)
class Visitor:
    caller: Caller
    # For the hidden field of each form.
    seal: str


def seal_of(cookie: str) -> str:
    """Another site can make the browser send the cookie, but cannot read it, and so cannot make this."""
    return hmac.new(cookie.encode(), b"form", "sha256").hexdigest()


def proofs_of(request: Request) -> dict[str, Caller]:
    proofs: dict[str, Caller] = request.app.state.callers.by_proof(request.cookies.get(COOKIE, ""))
    return proofs


def _visitor(request: Request, context: Shared) -> Visitor:
    proofs = proofs_of(request)
    with context.store.reading() as books:
        proof = books.sign_ins.find(proofs)
    if proof is None:
        raise NotSignedIn
    visitor = request.state.visitor = Visitor(proofs[proof], seal_of(request.cookies[COOKIE]))
    return visitor


async def _form(request: Request) -> dict[str, str]:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _FORM_BYTES:
            raise HTTPException(413, "The form is too large.")
    fields, cookie = dict(parse_qsl(body.decode(errors="replace"))), request.cookies.get(COOKIE, "")
    is_sealed = hmac.compare_digest(fields.pop("seal", "").encode(), seal_of(cookie).encode())
    if not (cookie and is_sealed and _is_from_here(request)):
        raise HTTPException(403, "The form is out of date, or came from another site. Reload the page and try again.")
    return fields


def _is_from_here(request: Request) -> bool:
    """A site on a sibling domain or port could plant a cookie of its own choice, so the seal alone will not do."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site == "same-origin"
    origin = request.headers.get("Origin")
    return origin is None or urlsplit(origin).netloc == request.headers.get("Host")


SignedIn = Annotated[Visitor, Depends(_visitor)]
Form = Annotated[dict[str, str], Depends(_form)]
