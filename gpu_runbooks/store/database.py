"""Opens the database, brings an older one up to date, and hands out transactions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import Connection, Engine, inspect, text
from sqlalchemy.exc import DBAPIError, TimeoutError

from ..errors import BadInput
from ..settings import Settings
from . import engines
from .books import Books

REVISION = 6
FILE_NAME = "gpu-runbooks.db"


class StoreDown(BadInput):
    """The database does not answer, or its disk is full. Nothing was stored."""


@dataclass
class Store:
    engine: Engine
    # For errors: the setting that names it, and where it is.
    place: str
    clock: Callable[[], datetime] = lambda: datetime.now(UTC)
    _is_up_to_date: bool = False

    @classmethod
    def of(cls, settings: Settings) -> Store:
        if settings.database_url:
            engine = engines.postgresql(settings.database_url.get_secret_value())
            return cls(engine, f"database_url: {engine.url.database} on {engine.url.host or 'this machine'}")
        return cls.in_folder(settings.state_dir)

    @classmethod
    def in_folder(cls, folder: Path) -> Store:
        try:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        except OSError as error:
            raise BadInput(f"state_dir: {folder} cannot be opened: {error.strerror}") from None
        return cls(engines.sqlite(str(folder / FILE_NAME)), f"state_dir: {folder / FILE_NAME}")

    @classmethod
    def in_memory(cls) -> Store:
        return cls(engines.sqlite(":memory:"), "the database in memory")

    @classmethod
    def for_reading(cls, settings: Settings) -> Store:
        """Creates no file."""
        exists = settings.database_url or (settings.state_dir / FILE_NAME).exists()
        return cls.of(settings) if exists else cls.in_memory()

    @contextmanager
    def reading(self) -> Iterator[Books]:
        self.prepare()
        with self._transaction(writes=False) as connection:
            yield Books(connection, self.clock())

    @contextmanager
    def writing(self) -> Iterator[Books]:
        """Writers take turns, in every process. So what is read here still holds when the change is stored."""
        self.prepare()
        with self._transaction(writes=True) as connection:
            books = Books(connection, self.clock())
            yield books
        books.audit.log()

    def prepare(self) -> None:
        if self._is_up_to_date:
            return
        with self._transaction(writes=True) as connection:
            revision = _revision(connection)
            if revision > REVISION:
                raise BadInput(f"{self.place} was written by a newer release; upgrade gpu-runbooks")
            if revision < REVISION:
                migrate(connection)
        self._is_up_to_date = True

    @contextmanager
    def _transaction(self, *, writes: bool) -> Iterator[Connection]:
        try:
            with self.engine.connect() as connection, connection.begin():
                engines.begin(connection, writes=writes)
                yield connection
        except (DBAPIError, TimeoutError) as error:
            # Only the driver's first line: the rest can quote what was being stored.
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise StoreDown(f"{self.place} cannot be opened or written: {cause}") from None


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
