"""Opens the database, migrates an older one, detects a lost one, and provides transactions."""

from __future__ import annotations

import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import Connection, Engine, delete, func, insert, inspect, select, text, update
from sqlalchemy.exc import DBAPIError, TimeoutError

from ..errors import BadInput
from ..settings import Settings
from ..settings.file import DATABASE_VARIABLE
from . import connections
from .attempts import Attempts
from .audit import Audit, Outbox
from .claims import Claims
from .connections import SQLITE, StateFolder, give_to_owner
from .controls import Breakers, Domains, NodesOut, Pauses, ServiceHeartbeat, SignIns
from .history import Imported, IncidentHistory
from .incidents import Approvals, Incidents, Signals
from .investigations import Investigations
from .queries import Counts, Faults, Lists
from .rollouts import Rollouts
from .tables import identity, incidents, metadata

REVISION = 11
# More than one signal needs, including SQLite's journal.
_MIN_FREE_BYTES = 256 * 1024
_PROBE_EVERY_SECONDS = 5
_ROWS_AT_ONCE = 500
# SQLite's error names for a file that is not a database, or is corrupt.
_DAMAGED = ("SQLITE_NOTADB", "SQLITE_CORRUPT")


class Transaction:
    """The repositories on one connection. They all see the same `now`."""

    def __init__(self, connection: Connection, now: datetime) -> None:
        self.now = now
        self.incidents = Incidents(connection, now)
        self.signals = Signals(connection, now)
        self.attempts = Attempts(connection, now)
        self.claims = Claims(connection, now)
        self.approvals = Approvals(connection, now)
        self.investigations = Investigations(connection, now)
        self.pauses = Pauses(connection, now)
        self.breakers = Breakers(connection, now)
        self.domains = Domains(connection, now)
        self.nodes_out = NodesOut(connection, now)
        self.rollouts = Rollouts(connection, now)
        self.heartbeat = ServiceHeartbeat(connection, now)
        self.audit = Audit(connection, now)
        self.outbox = Outbox(connection, now)
        self.sign_ins = SignIns(connection, now)
        self.lists = Lists(connection, now)
        self.imported = Imported(connection, now)
        self.counts = Counts(connection, now)
        self.history = IncidentHistory(connection, now)
        self.faults = Faults(connection, now)


class StoreDown(BadInput):
    """The database does not answer, or its disk is full. Nothing was stored."""


class StoreLost(StoreDown):
    """A database existed, but is now missing, empty or corrupt."""


@dataclass
class Store:
    engine: Engine
    # For error messages: the setting that names the database, and its location.
    place: str
    folder: StateFolder | None = None
    clock: Callable[[], datetime] = lambda: datetime.now(UTC)
    # True if this process created the database.
    is_new: bool = False
    # The identity and the inode of the database that this process opened.
    _id: str | None = None
    _inode: int | None = None
    # When a write last succeeded, by time.monotonic().
    _wrote_at: float | None = None
    _has_failed: bool = False

    @classmethod
    def of(cls, settings: Settings) -> Store:
        """Every login that uses one settings file gets the same database, or an error."""
        store, link = cls._from_settings(settings), settings.state_link
        if link and not link.is_made:
            if settings.is_database_in_file or link.is_named:
                with suppress(BadInput):
                    link.make(settings.state_dir)
            else:
                link.check_can_be_made()
                store.prepare()
                link.make(settings.state_dir)
        return store

    @classmethod
    def for_repairs(cls, settings: Settings) -> Store:
        if settings.state_link and not settings.database_url:
            settings.state_link.check_nothing_is_left_behind()
        return cls.of(settings)

    @classmethod
    def for_controls(cls, settings: Settings) -> Store:
        """Refuses an unused default database, where a pause would be stored but no service would see it."""
        if settings.file is None and not settings.database_url and not cls.for_reading(settings)._is_in_use():
            raise BadInput(
                f"there is no settings file here, and nothing has run on this login's state in {settings.state_dir}. "
                "Give the service's file with --config, or be the service's user. Note that sudo drops "
                "GPU_RUNBOOKS_CONFIG."
            )
        return cls.of(settings)

    @classmethod
    def for_reading(cls, settings: Settings) -> Store:
        """Never creates a database. If there is none, the store is an empty one in memory."""
        folder, link = StateFolder(settings.state_dir, settings.file), settings.state_link
        if settings.database_url or (link and link.is_made):
            return cls._from_settings(settings)
        with _os_errors_as_store_down(f"state_dir: {folder.path}"):
            return (
                cls._from_settings(settings)
                if folder.marked_database() or folder.database.exists()
                else cls.in_memory()
            )

    @classmethod
    def replace_lost(cls, settings: Settings, fill: Callable[[Transaction], None]) -> Store:
        """Creates a database in place of a lost one, and calls `fill` in the transaction that creates it."""
        store = cls._from_settings(settings, is_folder_needed=False)
        if store._is_intact():
            raise BadInput(f"{store.place} is in order. To start afresh all the same, move it away first.")
        store.engine.dispose()
        store._open(fill_replacement=fill)
        return store

    @classmethod
    def move_to_postgresql(cls, settings: Settings) -> int:
        """Copies everything in SQLite's file to `database_url`, and sets the file aside. Gives the count of rows."""
        folder = StateFolder(settings.state_dir, settings.file)
        if not settings.database_url:
            raise BadInput(f"name the new database first: set database_url in the settings, or {DATABASE_VARIABLE}")
        if not os.access(folder.database, os.F_OK):
            raise BadInput(f"there is no SQLite database at {folder.database} that this login can see")
        source = cls(connections.sqlite(str(folder.database)), f"state_dir: {folder.database}")
        target = cls(connections.postgresql(settings.database_url.get_secret_value()), "database_url")
        # The source stays locked until it is set aside, so that nothing is written to it and left behind.
        with source._checked(writes=True) as old, _os_errors_as_store_down(source.place):
            with target._checked(writes=True) as new:
                rows = _copy_tables(old, new, Transaction(old, source.clock()), Transaction(new, target.clock()))
            folder.mark(target._kind)
            folder.database.rename(folder.path / f"moved-{source.clock():%Y%m%dT%H%M%S}.db")
        return rows

    @classmethod
    def in_folder(cls, folder: Path, settings_file: Path | None = None) -> Store:
        state = StateFolder(folder, settings_file)
        with _os_errors_as_store_down(f"state_dir: {folder}"):
            state.create()
        return cls(connections.sqlite(str(state.database)), f"state_dir: {state.database}", state)

    @classmethod
    def in_memory(cls) -> Store:
        return cls(connections.sqlite(":memory:"), "the database in memory")

    @classmethod
    def _from_settings(cls, settings: Settings, *, is_folder_needed: bool = True) -> Store:
        folder, link = StateFolder(settings.state_dir), settings.state_link
        if settings.database_url:
            engine = connections.postgresql(settings.database_url.get_secret_value())
            store = cls(engine, f"database_url: {engine.url.database} on {engine.url.host or 'this machine'}", folder)
        else:
            with _os_errors_as_store_down(f"state_dir: {folder.path}"):
                if is_folder_needed and link and link.is_made and not folder.path.exists():
                    raise _lost_error(f"state_dir: {folder.path}, to which {link.path} leads,", "is gone")
            store = cls.in_folder(folder.path, settings.file)
        marked = store._marked()
        if marked not in (None, store._kind) and not settings.is_database_in_file:
            raise BadInput(
                f"the state of {folder.path} is in {marked}, but this login would use {store._kind}. Give it the "
                f"service's {DATABASE_VARIABLE}, which sudo drops. To change databases, remove {folder.marker}."
            )
        return store

    @contextmanager
    def reading(self) -> Iterator[Transaction]:
        with self._checked(writes=False) as connection:
            yield Transaction(connection, self.clock())

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        """Writers are serialised across all processes, so what is read here still holds at the commit."""
        with self._checked(writes=True) as connection:
            tx = Transaction(connection, self.clock())
            yield tx
        if tx.audit.log():
            self._wrote_at, self._has_failed = time.monotonic(), False

    def check(self) -> None:
        """Raises StoreDown unless a signal could be stored now."""
        with self._checked(writes=False), _os_errors_as_store_down(self.place):
            if self._file_folder and self._file_folder.free_bytes < _MIN_FREE_BYTES:
                raise StoreDown(f"{self.place} cannot be written: its disk is full")
        if self._has_failed or not self._wrote_at or time.monotonic() - self._wrote_at > _PROBE_EVERY_SECONDS:
            # After a failure, test with a large write: under a quota, a small one may fit where a signal does not.
            for padding in map(secrets.token_bytes, (_MIN_FREE_BYTES, 8) if self._has_failed else (8,)):
                with self._checked(writes=True) as connection:
                    connection.execute(update(identity).values(padding=padding))
            self._wrote_at, self._has_failed = time.monotonic(), False

    def prepare(self) -> None:
        if self._id is None:
            self._open()

    def _open(self, fill_replacement: Callable[[Transaction], None] | None = None) -> None:
        folder, marked = self._file_folder, self._marked
        if folder is None:
            has_existed = marked() == self._kind and not fill_replacement
            self._upgrade(has_existed, fill_replacement or self._copy_pauses_and_breakers)
            # With PostgreSQL, a login needs no access to the folder.
            if self.folder and marked() != self._kind:
                with suppress(OSError):
                    self.folder.create()
                    self.folder.mark(self._kind)
            return
        with _os_errors_as_store_down(self.place), folder.locked():
            if fill_replacement:
                folder.set_aside(self.clock())
            exists = folder.database.exists()
            if not exists and marked() and not fill_replacement:
                raise _lost_error(self.place, "is gone")
            try:
                self._upgrade(exists, fill_replacement)
            except BaseException:
                if not exists:
                    self.engine.dispose()
                    folder.database.unlink(missing_ok=True)
                raise
            if marked() != self._kind or not folder.marker.exists():
                folder.mark(self._kind)
            elif not exists:
                give_to_owner(folder.path)
            folder.link_database()

    def _copy_pauses_and_breakers(self, tx: Transaction) -> None:
        """A switch to PostgreSQL without `database move` must not lift a pause or close a breaker."""
        if not (self.folder and os.access(self.folder.database, os.F_OK)):
            return
        with Store.in_folder(self.folder.path).reading() as earlier:
            for pause in earlier.pauses.active():
                tx.pauses.add(pause.scope, pause.actor, pause.until, pause.comment)
            for breaker in earlier.breakers.open().values():
                tx.breakers.trip(breaker.scope, breaker.nodes, breaker.cause)

    def _upgrade(self, has_existed: bool, fill: Callable[[Transaction], None] | None) -> None:
        with self._transaction(writes=True) as connection:
            revision = _revision(connection)
            if revision > REVISION:
                raise BadInput(f"{self.place} was written by a newer release; upgrade gpu-runbooks")
            if has_existed and not revision:
                raise _lost_error(self.place, "has been emptied")
            if revision < REVISION:
                migrate(connection)
            if fill and not revision:
                fill(Transaction(connection, self.clock()))
            found = connection.scalar(select(identity.c.id))
        self._id, self.is_new = found, not revision

    @contextmanager
    def _checked(self, *, writes: bool) -> Iterator[Connection]:
        """A transaction that fails if the database was swapped since start-up: another one would lack the pauses."""
        self.prepare()
        self._check_file()
        try:
            with self._transaction(writes=writes) as connection:
                if connection.scalar(select(identity.c.id)) != self._id:
                    raise StoreDown(f"{self.place} is another database than this process began with; restart it")
                yield connection
        except StoreDown:
            self._has_failed |= writes
            raise

    def _check_file(self) -> None:
        """Detects a deleted or replaced SQLite file, which an open connection would keep reading."""
        if not self._file_folder:
            return
        with _os_errors_as_store_down(self.place):
            try:
                found = self._file_folder.database.stat()
            except FileNotFoundError:
                raise _lost_error(self.place, "is gone") from None
        if not found.st_size:
            raise _lost_error(self.place, "has been emptied")
        if self._inode not in (None, found.st_ino):
            self.engine.dispose()
        self._inode = found.st_ino

    def _is_intact(self) -> bool:
        folder = self._file_folder
        if folder and not folder.database.exists():
            return False
        try:
            with self._checked(writes=False) as connection:
                return connection.scalar(text("PRAGMA quick_check(1)")) == "ok" if folder else not self.is_new
        except StoreLost:
            return False

    @contextmanager
    def _transaction(self, *, writes: bool) -> Iterator[Connection]:
        try:
            with self.engine.connect() as connection, connection.begin():
                connections.begin(connection, writes=writes)
                yield connection
        except (DBAPIError, TimeoutError) as error:
            original = getattr(error, "orig", error)
            # Only the first line of the error: the rest can quote the data that was being stored.
            problem = "cannot be opened or written: " + str(original).partition("\n")[0]
            is_damaged = getattr(original, "sqlite_errorname", "").startswith(_DAMAGED)
            raise (_lost_error(self.place, problem) if is_damaged else StoreDown(f"{self.place} {problem}")) from None

    def _is_in_use(self) -> bool:
        with self._checked(writes=False) as connection:
            return any(connection.scalar(select(it).limit(1)) for it in (identity.c.served_at, incidents.c.id))

    def _marked(self) -> str | None:
        if self._file_folder:
            with _os_errors_as_store_down(self.place):
                return self._file_folder.marked_database()
        with suppress(OSError):
            return self.folder.marked_database() if self.folder else None
        return None

    @property
    def _kind(self) -> str:
        return SQLITE if self.engine.dialect.name == "sqlite" else f"PostgreSQL's database {self.engine.url.database}"

    @property
    def _file_folder(self) -> StateFolder | None:
        return self.folder if self._kind == SQLITE else None


def _copy_tables(old: Connection, new: Connection, source: Transaction, target: Transaction) -> int:
    source.claims.release_expired()
    if any(it.heartbeat.is_served() for it in (source, target)) or old.scalar(select(func.max(incidents.c.claim))):
        raise BadInput("the service or a `run` is at work. Stop it first; after a kill, wait a minute.")
    if target.audit.latest(1) or target.imported.all():
        raise BadInput("database_url: that database has been used already. Name an empty one.")
    rows, tables = 0, [it for it in metadata.sorted_tables if it is not identity]
    for table in reversed(tables):
        new.execute(delete(table))
    for table in tables:
        for batch in old.execute(select(table)).mappings().partitions(_ROWS_AT_ONCE):
            new.execute(insert(table), list(map(dict, batch)))
            rows += len(batch)
        if (key := table.autoincrement_column) is not None and (last := new.scalar(select(func.max(key)))):
            new.execute(select(func.setval(func.pg_get_serial_sequence(table.name, key.name), last)))
    return rows


def _lost_error(place: str, what: str) -> StoreLost:
    return StoreLost(
        f"{place} {what}. Its pauses, breakers and incidents are unknown, so nothing is repaired. "
        "Put it back from a backup, or start afresh with `gpu-runbooks database new`."
    )


@contextmanager
def _os_errors_as_store_down(place: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = " Run this as the service's user, or as root." * isinstance(error, PermissionError)
        raise StoreDown(f"{place} cannot be opened: {error.strerror}.{advice}") from None


def _revision(connection: Connection) -> int:
    if not inspect(connection).has_table("alembic_version"):
        return 0
    return int(connection.scalar(text("SELECT version_num FROM alembic_version")) or 0)


def migrate(connection: Connection, revision: int = REVISION) -> None:
    # Imported here because it is slow to load and seldom needed.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", f"{__package__}:migrations")
    command.upgrade(config, str(revision))
