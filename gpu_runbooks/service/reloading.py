"""Reads the settings again when their file or a token's changes. A bad file leaves the old ones in force."""

from __future__ import annotations

import logging
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter

from ..errors import BadInput
from ..executors.local import executor_of
from ..inventory.hosts import load_validated_inventory
from ..notify.sender import Sender
from ..notify.silences import Silences
from ..settings import Settings, load
from .auth import Callers
from .context import Context

_NEED_A_RESTART = (
    "state_dir",
    "database_url",
    "service.host",
    "service.port",
    "service.tls_certificate",
    "service.tls_key",
)
_log = logging.getLogger(__name__)


@dataclass
class Reloader:
    """Also holds the parts of the service that are made from the settings."""

    context: Context
    callers: Callers
    sender: Sender
    silences: Silences | None
    # Set by SIGHUP, which reads the settings again even if no file has changed.
    is_asked: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        self._tried = self._seen = self._contents()

    def check(self) -> None:
        """A file counts once it is the same at two checks, since an editor may be half-way through writing it."""
        earlier, self._seen = self._seen, self._contents()
        if self.context.settings.file and (self.is_asked.is_set() or earlier == self._seen != self._tried):
            self.is_asked.clear()
            self._reload()

    def _reload(self) -> None:
        context, before = self.context, self._seen
        self._tried = before
        try:
            self._apply(load(context.settings.file).unattended())
        except BadInput as error:
            context.settings_problem = f"The earlier settings stay in force: {error}"
            _log.error("%s", context.settings_problem)
            action, detail = "settings_refused", context.settings_problem
        else:
            context.settings_problem, action, detail = "", "settings_reloaded", f"the mode is {context.settings.mode}"
            # The new settings may name other token files.
            self._tried = self._seen = [before[0], *self._contents()[1:]]
        with context.store.writing() as tx:
            tx.audit.record(action, detail)
            tx.heartbeat.record(context.settings)
            tx.incidents.wake()
        context.nudged.set()

    def _apply(self, new: Settings) -> None:
        context, old = self.context, self.context.settings
        changed = [it for it in _NEED_A_RESTART if attrgetter(it)(new) != attrgetter(it)(old)]
        if changed := changed + ["awx"] * (bool(new.awx) != bool(old.awx)):
            raise BadInput(f"a change of {', '.join(changed)} needs a restart")
        # Whatever can fail comes first.
        inventory, callers, executor = load_validated_inventory(new), Callers.of(new.service), executor_of(new)
        sender = Sender.of(context.store, new.notifications)
        self.silences = Silences.of(context.store, new.alertmanager) if new.alertmanager else None
        self.callers.take_tokens_of(callers)
        self.sender.destinations, self.sender.service_url = sender.destinations, sender.service_url
        executor.closing = context.executor.closing
        context.settings, context.inventory, context.executor = new, inventory, executor
        earlier, context.handing_over = context.handing_over, threading.Event()
        earlier.set()
        if context.stopping.is_set():
            context.handing_over.set()

    def _contents(self) -> list[bytes | None]:
        settings, found = self.context.settings, list[bytes | None]()
        for file in (settings.file, settings.service.token_file, *settings.service.approvers.values()):
            found.append(None)
            # A pipe could be read only once.
            with suppress(OSError):
                found[-1] = file.read_bytes() if file and file.is_file() else None
        return found
