"""Who is calling, by their bearer token."""

from __future__ import annotations

import hmac
import logging
import os
from dataclasses import dataclass, field

from ..errors import BadInput
from ..settings.fields import read_secret
from ..settings.runner import TOKEN_VARIABLE
from ..settings.service import Service

_SAFE_LENGTH = 16
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Caller:
    name: str
    is_approver: bool


SENDER = Caller("the sender", is_approver=False)


@dataclass(frozen=True)
class Callers:
    _by_token: dict[bytes, Caller] = field(repr=False)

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

    def identify(self, token: bytes) -> Caller | None:
        return next((caller for known, caller in self._by_token.items() if hmac.compare_digest(known, token)), None)

    def by_proof(self, cookie: str) -> dict[str, Caller]:
        """What a sign-in with this cookie would have left in the database, for each caller."""
        return {hmac.new(token, cookie.encode(), "sha256").hexdigest(): it for token, it in self._by_token.items()}
