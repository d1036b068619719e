"""The routes' dependencies: a caller with a valid bearer token, and a body within the limits."""

from __future__ import annotations

import asyncio
import hashlib
import hmac
import io
import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Path, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBasic, HTTPBasicCredentials, HTTPBearer
from pydantic import BaseModel

from .. import documents
from ..errors import BadInput
from ..settings.file import TOKEN_VARIABLE
from ..settings.sections import Service, read_secret
from .context import Context

_SAFE_LENGTH = 16
_FREE_GUESSES, _SECONDS_A_GUESS, _LONGEST_WAIT = 5, 1, 10
_MOST_ADDRESSES = 10_000
_log = logging.getLogger(__name__)
_BEARER = HTTPBearer(auto_error=False, description="The sender's token, or an approver's own.")
IncidentId = Annotated[int, Path(alias="id")]


@dataclass(frozen=True)
class Caller:
    name: str
    is_approver: bool


SENDER = Caller("the sender", is_approver=False)


@dataclass
class Guesses:
    """Slows the tokens of an address that has sent wrong ones.

    The wait comes before the check, or a guesser would not stay for the answer.
    """

    # By address: when its allowance has grown back in full.
    _rested_at: dict[str, float] = field(default_factory=dict)
    # A sender that has been right is not held up by another on the same address.
    _trusted: set[tuple[str, bytes]] = field(default_factory=set, repr=False)

    async def check(self, address: str, token: bytes, identify: Callable[[bytes], Caller | None]) -> Caller | None:
        now, known = time.monotonic(), (address, hashlib.sha256(token).digest())
        if not token or (known in self._trusted and identify(token)):
            return identify(token)
        if len(self._rested_at) > _MOST_ADDRESSES:
            self._rested_at = {it: at for it, at in self._rested_at.items() if at > now}
        rested_at = max(self._rested_at.get(address, 0), now) + _SECONDS_A_GUESS
        wait = rested_at - now - _FREE_GUESSES * _SECONDS_A_GUESS
        if wait > _LONGEST_WAIT:
            raise HTTPException(429, "too many wrong tokens from this address", {"Retry-After": str(_LONGEST_WAIT)})
        if wait > 0 or not identify(token):
            self._rested_at[address] = rested_at
            await asyncio.sleep(max(wait, 0))
        if caller := identify(token):
            self._trusted.add(known)
        return caller


@dataclass
class Callers:
    """The valid bearer tokens: one for the senders of signals, and one for each approver."""

    _by_token: dict[bytes, Caller] = field(repr=False)
    guesses: Guesses = field(default_factory=Guesses)

    @classmethod
    def of(cls, settings: Service) -> Callers:
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if settings.token_file and not token:
            token = read_secret(settings.token_file, "service.token_file")
        if not token:
            advice = "`openssl rand -hex 32` makes one"
            raise BadInput(f"serve needs a token: set {TOKEN_VARIABLE} or service.token_file; {advice}")
        by_token = {os.fsencode(token): SENDER}
        for name, file in settings.approvers.items():
            approver = Caller(name, is_approver=True)
            owner = by_token.setdefault(read_secret(file, f"service.approvers.{name}").encode(), approver)
            if owner is not approver:
                raise BadInput(f"service.approvers.{name}: the token is the same as that of {owner.name}")
        for caller in (caller for known, caller in by_token.items() if len(known) < _SAFE_LENGTH):
            _log.warning("The token of %s is short enough to be guessed.", caller.name)
        return cls(by_token)

    def take_tokens_of(self, other: Callers) -> None:
        self._by_token = other._by_token

    def identify(self, token: bytes) -> Caller | None:
        return next((caller for known, caller in self._by_token.items() if hmac.compare_digest(known, token)), None)

    def by_session_digest(self, cookie: str) -> dict[str, Caller]:
        """Each caller, by the digest that their console session with this cookie would have in the database."""
        return {hmac.new(token, cookie.encode(), "sha256").hexdigest(): it for token, it in self._by_token.items()}


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def caller_with(request: Request, token: bytes) -> Caller | None:
    callers: Callers = request.app.state.callers
    address = request.client.host if request.client else ""
    caller = await callers.guesses.check(address, token, callers.identify)
    if caller is None:
        _log.warning("A request had no valid token.", extra={"fields": {"from": address}})
    return caller


async def _caller(request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]) -> Caller:
    # Headers are decoded as Latin-1, so this gives back the bytes that were sent.
    caller = await caller_with(request, given.credentials.encode("latin-1") if given else b"")
    if caller is None:
        raise HTTPException(401, "a valid bearer token is needed", {"WWW-Authenticate": "Bearer"})
    return caller


AnyCaller = Annotated[Caller, Depends(_caller)]


async def _approver(caller: AnyCaller) -> Caller:
    if not caller.is_approver:
        raise HTTPException(403, "this token may only send signals and read; approvers have their own")
    return caller


async def _senders_secret(request: Request, given: Annotated[HTTPBasicCredentials, Depends(HTTPBasic())]) -> str:
    """Checks OAuth client credentials: any client id, with the sender's token as the secret."""
    if await caller_with(request, given.password.encode()) != SENDER:
        raise HTTPException(401, "the client secret must be the sender's token", {"WWW-Authenticate": "Basic"})
    return given.password


async def _body(request: Request, _: AnyCaller) -> bytes:
    """Reads the body only after the token has been checked, and stops at the size limit."""
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > documents.MAX_BYTES:
            break
    return bytes(data)


def _document(body: Annotated[bytes, Depends(_body)]) -> Any:
    document = documents.read(io.BytesIO(body), "the body")
    if document is None:
        raise BadInput("the body is empty or null")
    return document


def _fields(body: Annotated[bytes, Depends(_body)]) -> Any:
    """An empty body means no fields. A JSON null is an error, so a script's bug cannot address the whole fleet."""
    return _document(body) if body.strip() else {}


def takes(model: type[BaseModel]) -> dict[str, Any]:
    """The OpenAPI description of an optional body that the route parses itself."""
    return {"requestBody": {"content": {"application/json": {"schema": model.model_json_schema()}}}}


Shared = Annotated[Context, Depends(_context)]
Approver = Annotated[Caller, Depends(_approver)]
SendersSecret = Annotated[str, Depends(_senders_secret)]
Document = Annotated[Any, Depends(_document)]
Fields = Annotated[Any, Depends(_fields)]
