"""The state folder: whose its files are, and the marker which says that a database has been made for it."""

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

from ansible_collections.gpu.runbooks.plugins.module_utils.base import host

from ..settings.state_link import DATABASE_FILE, MARKER_FILE

SQLITE = "SQLite"


@dataclass(frozen=True)
class StateFolder:
    """Its methods raise OSError."""

    path: Path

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

    def marked(self) -> str | None:
        """Which database the state is in."""
        try:
            return str(json.loads(self.marker.read_bytes())["database"])
        except FileNotFoundError:
            return None
        except (ValueError, LookupError, TypeError):
            # What has damaged it may have taken the database too.
            return SQLITE

    def mark(self, database: str) -> None:
        host.write_durably(self.marker, json.dumps({"format": 1, "database": database}))
        give_to_owner(self.path)

    def set_aside(self, now: datetime) -> None:
        """Keeps what is left of the database. Its journal must not be played into a new one."""
        for suffix in ("", "-journal", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                (self.path / f"{DATABASE_FILE}{suffix}").rename(self.path / f"damaged-{now:%Y%m%dT%H%M%S%f}.db{suffix}")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """So that no process finds the database half made."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


def give_to_owner(folder: Path, owner_of: Path | None = None) -> None:
    """What root leaves in the service's folder must stay writable for the service. SQLite sees to its own journal."""
    if os.geteuid() != 0 or not folder.is_dir() or (owner := (owner_of or folder).stat()).st_uid == 0:
        return
    for _, _, files, descriptor in os.fwalk(folder.resolve()):
        for name in (".", *files):
            with suppress(FileNotFoundError):
                found = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
                # A link may lead out of the folder.
                if found.st_uid == 0 and (name == "." or found.st_nlink == 1):
                    os.chown(name, owner.st_uid, owner.st_gid, dir_fd=descriptor, follow_symlinks=False)
