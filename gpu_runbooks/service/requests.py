"""What routes ask for: the context, a caller with a valid token, and a body within the limits."""

from __future__ import annotations

import io
import logging
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Path, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBasic, HTTPBasicCredentials, HTTPBearer
from pydantic import BaseModel

from .. import documents
from ..errors import BadInput
from .callers import SENDER, Caller
from .context import Context

_BEARER = HTTPBearer(auto_error=False, description="The sender's token, or an approver's own.")
_log = logging.getLogger(__name__)


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def _caller(request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]) -> Caller:
    # Headers are decoded as Latin-1, so this gives back the bytes that were sent.
    caller: Caller | None = request.app.state.callers.identify(given.credentials.encode("latin-1") if given else b"")
    if caller is None:
        _log.warning(
            "A request had no valid token.", extra={"fields": {"from": request.client and request.client.host}}
        )
        raise HTTPException(401, "a valid bearer token is needed", {"WWW-Authenticate": "Bearer"})
    return caller


AnyCaller = Annotated[Caller, Depends(_caller)]


async def _approver(caller: AnyCaller) -> Caller:
    if not caller.is_approver:
        raise HTTPException(403, "this token may only send signals and read; approvers have their own")
    return caller


async def _senders_secret(request: Request, given: Annotated[HTTPBasicCredentials, Depends(HTTPBasic())]) -> str:
    """OAuth's client credentials, under any client id."""
    if request.app.state.callers.identify(given.password.encode()) != SENDER:
        raise HTTPException(401, "the client secret must be the sender's token", {"WWW-Authenticate": "Basic"})
    return given.password


async def _body(request: Request, _: AnyCaller) -> bytes:
    """Read only after the token has been checked, and no further than the limit."""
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
    """No body leaves every field out. A null is a script's slip, and must not pass for the whole fleet."""
    return _document(body) if body.strip() else {}


def takes(model: type[BaseModel]) -> dict[str, Any]:
    """Describes an optional body that the route reads for itself."""
    return {"requestBody": {"content": {"application/json": {"schema": model.model_json_schema()}}}}


Shared = Annotated[Context, Depends(_context)]
Approver = Annotated[Caller, Depends(_approver)]
SendersSecret = Annotated[str, Depends(_senders_secret)]
Document = Annotated[Any, Depends(_document)]
Fields = Annotated[Any, Depends(_fields)]
IncidentId = Annotated[int, Path(alias="id")]
