"""One transaction, and everything that can be read or written in it."""

from __future__ import annotations

from datetime import datetime

from sqlalchemy import Connection

from .approvals import Approvals
from .attempts import Attempts
from .audit import Audit
from .claims import Claims
from .controls import Breakers, Pauses
from .faults import Faults
from .figures import Figures
from .imported import Imported
from .incidents import Incidents
from .lists import Lists
from .outbox import Outbox
from .past import Past
from .presence import Presence
from .sign_ins import SignIns
from .signals import Signals


class Books:
    def __init__(self, connection: Connection, now: datetime) -> None:
        self.now = now
        self.incidents = Incidents(connection, now)
        self.signals = Signals(connection, now)
        self.attempts = Attempts(connection, now)
        self.claims = Claims(connection, now)
        self.approvals = Approvals(connection, now)
        self.pauses = Pauses(connection, now)
        self.breakers = Breakers(connection, now)
        self.presence = Presence(connection, now)
        self.audit = Audit(connection, now)
        self.outbox = Outbox(connection, now)
        self.sign_ins = SignIns(connection, now)
        self.lists = Lists(connection, now)
        self.imported = Imported(connection, now)
        self.figures = Figures(connection, now)
        self.past = Past(connection, now)
        self.faults = Faults(connection, now)
