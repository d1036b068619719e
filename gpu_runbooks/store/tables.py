"""The schema as it is today, and the base of the repositories. A change to the schema needs a migration."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Any, TypeVar

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Connection,
    DateTime,
    Dialect,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    TypeDecorator,
    false,
    insert,
)

from ..documents import storable

MAX_ID = 2**31 - 1
metadata = MetaData()
# The other nodes of the jobs that ran on an incident's node.
peers = Table(
    "peers",
    metadata,
    Column("node", String, primary_key=True),
    Column("incident_id", ForeignKey("incidents.id"), primary_key=True),
)
Row = TypeVar("Row")


class UtcTime(TypeDecorator[datetime]):
    """SQLite keeps no time zone."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Words(TypeDecorator[str]):
    """Text from a node or a person. PostgreSQL refuses a NUL, and neither database takes half a character."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and storable(value.replace("\0", " "))


incidents = Table(
    "incidents",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("node", String, nullable=False, index=True),
    # The node again, for as long as its signals join this incident. Unique: one such incident a node.
    Column("listens_to", String, unique=True),
    Column("state", String, nullable=False, index=True),
    Column("version", Integer, nullable=False),
    Column("reason", String, nullable=False),
    Column("message", Words, nullable=False),
    Column("opened_at", UtcTime, nullable=False),
    Column("wake_at", UtcTime, index=True),
    Column("ended_at", UtcTime),
    # When the first look ended, and when the node was first found to need a runbook.
    Column("examined_at", UtcTime),
    Column("confirmed_at", UtcTime, index=True),
    # What the node then showed first, such as "xid 79". The breaker compares it with other nodes'.
    Column("fault", Words),
    # It counts against the budget of nodes out of service, until it is seen to have returned.
    Column("is_out", Boolean, nullable=False, server_default=false(), index=True),
    Column("reviewed_at", UtcTime),
    Column("returned_at", UtcTime),
    # The kind of playbook that is running.
    Column("activity", String, index=True),
    Column("cancelled_by", Words),
    # Of a cancelled one: until then, repeats of its alerts are dropped.
    Column("muted_until", UtcTime),
    Column("claim", String, index=True),
    Column("claimant", JSON(none_as_null=True)),
    Column("claimed_until", UtcTime),
)
signals = Table(
    "signals",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("incident_id", ForeignKey("incidents.id"), nullable=False, index=True),
    Column("received_at", UtcTime, nullable=False),
    Column("body", JSON, nullable=False),
    # Equal for repeats of one alert.
    Column("key", String, index=True),
    # It is about another node, whose job this incident has stalled.
    Column("is_related", Boolean, nullable=False, server_default=false()),
)
attempts = Table(
    "attempts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("incident_id", ForeignKey("incidents.id"), nullable=False, index=True),
    Column("runbook", String, nullable=False),
    Column("owner", JSON, nullable=False),
    Column("signals_seen", Integer, nullable=False),
    Column("started_at", UtcTime, nullable=False),
    Column("ended_at", UtcTime),
    Column("reason", String),
    Column("message", Words, nullable=False),
    Column("run", JSON, nullable=False),
    Column("phases", JSON, nullable=False),
    # The node before anything was done to it, and the playbook's own output.
    Column("snapshot", JSON),
    Column("output", Words),
    Column("grant", JSON),
    Column("history", JSON(none_as_null=True)),
    # The node as validation last saw it.
    Column("snapshot_after", JSON(none_as_null=True)),
)
# The boards that an attempt found at fault, by serial.
suspects = Table(
    "suspects",
    metadata,
    Column("board", Words, primary_key=True),
    Column("attempt_id", ForeignKey("attempts.id"), primary_key=True, index=True),
)
# Each repair that passed validation, by the serial of the board that it was for.
repairs = Table(
    "repairs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("board", String, nullable=False, index=True),
    Column("runbook", String, nullable=False),
    Column("at", UtcTime, nullable=False),
)
approvals = Table(
    "approvals",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("incident_id", ForeignKey("incidents.id"), nullable=False, index=True),
    Column("plan", JSON, nullable=False),
    Column("evidence", JSON, nullable=False),
    Column("jobs", JSON(none_as_null=True)),
    Column("requested_at", UtcTime, nullable=False),
    Column("expires_at", UtcTime, nullable=False),
    Column("status", String, nullable=False, index=True),
    Column("answered_at", UtcTime),
    Column("approver", Words),
    Column("comment", Words, nullable=False),
    Column("signals_seen", Integer, nullable=False),
)
pauses = Table(
    "pauses",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("scope", Words, nullable=False),
    Column("actor", Words, nullable=False),
    Column("since", UtcTime, nullable=False),
    Column("until", UtcTime),
    Column("comment", Words, nullable=False),
    # It has been resumed by someone else.
    Column("is_lifted", Boolean, nullable=False, server_default=false()),
    # An id that a page still shows must never come to mean another pause.
    sqlite_autoincrement=True,
)
breakers = Table(
    "breakers",
    metadata,
    Column("scope", Words, primary_key=True),
    Column("opened_at", UtcTime),
    Column("reset_at", UtcTime),
    Column("nodes", JSON, nullable=False),
    # The number of its latest trip, counted over all breakers, and what tripped it.
    Column("trip", Integer),
    Column("cause", Words),
)
# One row.
identity = Table(
    "identity",
    metadata,
    # Random, so that a process notices another database in this one's place.
    Column("id", String, primary_key=True),
    # When a service was last heard from, and its `mode` and `modes` unless it has stopped since.
    Column("served_at", UtcTime),
    Column("service_modes", JSON(none_as_null=True)),
    # Written to learn whether there is room.
    Column("padding", LargeBinary),
)
audit = Table(
    "audit",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("at", UtcTime, nullable=False),
    Column("actor", Words, nullable=False),
    Column("action", String, nullable=False),
    Column("detail", Words, nullable=False),
    Column("incident", Integer, index=True),
    Column("node", Words, index=True),
)
notices = Table(
    "notices",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("key", Words, nullable=False, unique=True),
    Column("tier", String, nullable=False),
    Column("title", Words, nullable=False),
    Column("body", Words, nullable=False),
    Column("delivered", JSON, nullable=False),
    Column("created_at", UtcTime, nullable=False),
    Column("send_at", UtcTime, index=True),
)
imported = Table(
    "imported",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("node", Words, nullable=False, index=True),
    Column("started_at", UtcTime, nullable=False),
    Column("resolved_at", UtcTime),
    Column("fault", Words),
    Column("rack", Words),
)
sign_ins = Table(
    "sign_ins",
    metadata,
    # Made from the cookie and the token. It gives away neither, and is void once the token is changed.
    Column("proof", String, primary_key=True),
    Column("expires_at", UtcTime, nullable=False),
)


@dataclass
class Repository:
    connection: Connection
    now: datetime

    def _add(self, table: Table, **values: Any) -> int:
        return int(self.connection.execute(insert(table).values(**values).returning(table.c.id)).scalar_one())


def build(kind: type[Row], row: Mapping[Any, Any], **converted: Any) -> Row:
    """A dataclass from the columns that have its fields' names."""
    plain = {field.name: row[field.name] for field in fields(kind) if field.name in row}  # type: ignore[arg-type]
    return kind(**plain | converted)
