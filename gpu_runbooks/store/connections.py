"""Connections to SQLite and PostgreSQL, and the state folder with its marker file."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from ansible_collections.gpu.runbooks.plugins.module_utils.base import host

from ..errors import BadInput
from ..settings.file import DATABASE_FILE, MARKER_FILE

_WRITERS_LOCK = 0x6770_7572
_BEGIN = {
    ("sqlite", False): ["BEGIN"],
    ("sqlite", True): ["BEGIN IMMEDIATE"],
    ("postgresql", False): ["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"],
    ("postgresql", True): [
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
        # A replica that freezes with the lock must not stop the others.
        "SET LOCAL idle_in_transaction_session_timeout = '10s'",
        "SET LOCAL lock_timeout = '30s'",
        f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})",
    ],
}
# With these, a lost server causes an error within seconds.
_POSTGRESQL_TIMEOUTS = {"connect_timeout": "5", "tcp_user_timeout": "10000", "keepalives_idle": "5"}
SQLITE = "SQLite"


def begin(connection: Connection, *, writes: bool) -> None:
    for statement in _BEGIN[connection.dialect.name, writes]:
        connection.exec_driver_sql(statement)


def sqlite(file: str) -> Engine:
    engine = create_engine(URL.create("sqlite", database=file), connect_args={"timeout": 30})
    event.listen(engine, "connect", _configure_sqlite)
    return engine


def _configure_sqlite(connection: Any, _record: object) -> None:
    connection.isolation_level = None
    connection.execute("PRAGMA foreign_keys = ON")


def postgresql(address: str) -> Engine:
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        url = None
    # An @ in a password would be shown as a part of the host's name.
    if url is None or url.get_backend_name() not in ("postgresql", "postgres") or "@" in (url.host or ""):
        raise BadInput("database_url: expected postgresql://USER:PASSWORD@HOST/NAME, with any @ in it written %40")
    url = url.set(drivername="postgresql+psycopg", query={**_POSTGRESQL_TIMEOUTS, **url.query})
    try:
        return create_engine(url, pool_pre_ping=True)
    except ImportError:
        raise BadInput("database_url: PostgreSQL needs the package's extra, gpu-runbooks[postgresql]") from None


@dataclass(frozen=True)
class StateFolder:
    """The `state_dir`: the SQLite file, and a marker that names the database in use. Methods raise OSError."""

    path: Path
    # The settings file that names this folder.
    settings_file: Path | None = None

    @property
    def database(self) -> Path:
        return self.path / DATABASE_FILE

    @property
    def marker(self) -> Path:
        return self.path / MARKER_FILE

    @property
    def free_bytes(self) -> int:
        return shutil.disk_usage(self.path).free

    def create(self) -> None:
        missing = [it for it in (self.path, *self.path.parents) if not it.exists()]
        self.path.mkdir(parents=True, exist_ok=True, mode=0o700)
        if missing:
            give_to_owner(missing[-1], owner_of=missing[-1].parent)

    def marked_database(self) -> str | None:
        """The database that the marker says holds the state. None for a new folder."""
        try:
            return str(json.loads(self.marker.read_bytes())["database"])
        except FileNotFoundError:
            return SQLITE if self._is_linked else None
        except (ValueError, LookupError, TypeError):
            # Whatever damaged the marker may have destroyed the database too, so the folder does not count as new.
            return SQLITE

    def mark(self, database: str) -> None:
        host.write_durably(self.marker, json.dumps({"format": 1, "database": database}))
        give_to_owner(self.path)

    def link_database(self) -> None:
        """Links to the database from beside the settings file, so that a wiped or unmounted folder is detected."""
        if self._link and not self._is_linked:
            with suppress(OSError):
                self._link.unlink(missing_ok=True)
                self._link.symlink_to(self.database.absolute())

    @property
    def _link(self) -> Path | None:
        return self.settings_file and self.settings_file.with_name(f".{self.settings_file.name}.database")

    @property
    def _is_linked(self) -> bool:
        return bool(self._link and self._link.is_symlink() and self._link.resolve() == self.database.resolve())

    def set_aside(self, now: datetime) -> None:
        """Renames a damaged database and its journals, so that no old journal is replayed into a new database."""
        for suffix in ("", "-journal", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                (self.path / f"{DATABASE_FILE}{suffix}").rename(self.path / f"damaged-{now:%Y%m%dT%H%M%S%f}.db{suffix}")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Locks the folder, so that no process opens a half-created database."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


def give_to_owner(folder: Path, owner_of: Path | None = None) -> None:
    """Gives files that root has created to the folder's owner, the service's user. SQLite handles its own journal."""
    if os.geteuid() != 0 or not folder.is_dir() or (owner := (owner_of or folder).stat()).st_uid == 0:
        return
    for _, _, files, descriptor in os.fwalk(folder.resolve()):
        for name in (".", *files):
            with suppress(FileNotFoundError):
                found = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
                # A link may lead out of the folder.
                if found.st_uid == 0 and (name == "." or found.st_nlink == 1):
                    os.chown(name, owner.st_uid, owner.st_gid, dir_fd=descriptor, follow_symlinks=False)
