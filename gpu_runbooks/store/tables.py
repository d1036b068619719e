"""The current schema, and the base class of the repositories. A change to the schema needs a migration."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from functools import cache
from typing import Any, TypeVar

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    ColumnElement,
    Connection,
    DateTime,
    Dialect,
    ForeignKey,
    Insert,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    TypeDecorator,
    bindparam,
    false,
    insert,
    update,
)

from ..documents import storable

MAX_ID = 2**31 - 1
metadata = MetaData()
Row = TypeVar("Row")


class UtcTime(TypeDecorator[datetime]):
    """A time that is stored as UTC without a zone, because SQLite keeps none."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class SafeText(TypeDecorator[str]):
    """Text from a node or a person, without what a database would refuse: NUL and lone surrogates."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and storable(value.replace("\0", " "))


incidents = Table(
    "incidents",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("node", String, nullable=False, index=True),
    # The node's name for as long as its new signals join this incident. Unique, so a node has one such incident.
    Column("listens_to", String, unique=True),
    Column("state", String, nullable=False, index=True),
    Column("version", Integer, nullable=False),
    Column("reason", String, nullable=False),
    Column("message", SafeText, nullable=False),
    Column("opened_at", UtcTime, nullable=False),
    Column("wake_at", UtcTime, index=True),
    Column("ended_at", UtcTime),
    # When the first inspection ended, and when the node was first found to need a runbook.
    Column("examined_at", UtcTime),
    Column("confirmed_at", UtcTime, index=True),
    # The leading finding at that time, such as "xid 79". The breaker compares it between nodes.
    Column("fault", SafeText),
    # The node counts against the out-of-service budget, until it is seen back in service.
    Column("is_out", Boolean, nullable=False, server_default=false(), index=True),
    # When the state last changed or a resync last checked the node, and when the node was seen back in service.
    Column("reviewed_at", UtcTime, index=True),
    Column("returned_at", UtcTime),
    # The kind of playbook that is running.
    Column("activity", String, index=True),
    Column("cancelled_by", SafeText),
    # After a cancellation, repeats of the incident's alerts are dropped until this time.
    Column("muted_until", UtcTime),
    # The latest order that a person or a rollout has given for the node.
    Column("order", JSON(none_as_null=True)),
    # The node has been held since its last release, and when runbook_on_hold is to run for that if it has not yet.
    Column("has_been_held", Boolean, nullable=False, server_default=false()),
    Column("on_hold_at", UtcTime, index=True),
    # The token of the claim on the incident, the process that holds it, and its expiry.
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
    # The signal is about another node, whose job has stalled on this incident's fault.
    Column("is_related", Boolean, nullable=False, server_default=false()),
)
# The other nodes of the jobs that ran on an incident's node.
peers = Table(
    "peers",
    metadata,
    Column("node", String, primary_key=True),
    Column("incident_id", ForeignKey("incidents.id"), primary_key=True),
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
    Column("message", SafeText, nullable=False),
    Column("run", JSON, nullable=False),
    Column("phases", JSON, nullable=False),
    # The node before anything was done to it, and the playbook's own output.
    Column("snapshot", JSON),
    Column("output", SafeText),
    Column("grant", JSON),
    Column("history", JSON(none_as_null=True)),
    # The node as validation last saw it.
    Column("snapshot_after", JSON(none_as_null=True)),
)
# The GPUs that an attempt found faulty, by serial number.
suspects = Table(
    "suspects",
    metadata,
    Column("board", SafeText, primary_key=True),
    Column("attempt_id", ForeignKey("attempts.id"), primary_key=True, index=True),
)
# Each repair that passed validation, and each replacement, by the serial number of the repaired GPU.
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
    Column("approver", SafeText),
    Column("comment", SafeText, nullable=False),
    Column("signals_seen", Integer, nullable=False),
)
pauses = Table(
    "pauses",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("scope", SafeText, nullable=False),
    Column("actor", SafeText, nullable=False),
    Column("since", UtcTime, nullable=False),
    Column("until", UtcTime),
    Column("comment", SafeText, nullable=False),
    # The pause was ended by `resume`.
    Column("is_lifted", Boolean, nullable=False, server_default=false()),
    # An id that a page still shows must never come to mean another pause.
    sqlite_autoincrement=True,
)
breakers = Table(
    "breakers",
    metadata,
    Column("scope", SafeText, primary_key=True),
    Column("opened_at", UtcTime),
    Column("reset_at", UtcTime),
    Column("nodes", JSON, nullable=False),
    # The number of its latest trip, counted over all breakers, and what tripped it.
    Column("trip", Integer),
    Column("cause", SafeText),
)
# The NVLink domain that each node was last seen in, and its size if that is known.
domains = Table(
    "domains",
    metadata,
    Column("node", String, primary_key=True),
    Column("name", SafeText, nullable=False),
    Column("nodes", Integer, nullable=False),
)
# A single row about the database itself.
identity = Table(
    "identity",
    metadata,
    # Random, so that a process can tell when the database has been swapped.
    Column("id", String, primary_key=True),
    # The service's last heartbeat, and its `mode` and `modes` unless it has stopped since.
    Column("served_at", UtcTime),
    Column("service_modes", JSON(none_as_null=True)),
    # When the schedulers were last asked for `nodes_out`, and why the latest try has failed, if it has.
    Column("surveyed_at", UtcTime),
    Column("survey_error", SafeText),
    # Written by the health check to test for free space.
    Column("padding", LargeBinary),
)
audit = Table(
    "audit",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("at", UtcTime, nullable=False, index=True),
    Column("actor", SafeText, nullable=False),
    Column("action", String, nullable=False),
    Column("detail", SafeText, nullable=False),
    Column("incident", Integer, index=True),
    Column("node", SafeText, index=True),
)
# The outbox of notifications.
notices = Table(
    "notices",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("key", SafeText, nullable=False, unique=True),
    Column("tier", String, nullable=False),
    Column("title", SafeText, nullable=False),
    Column("body", SafeText, nullable=False),
    Column("delivered", JSON, nullable=False),
    Column("created_at", UtcTime, nullable=False),
    Column("send_at", UtcTime, index=True),
)
imported = Table(
    "imported",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("node", SafeText, nullable=False, index=True),
    Column("started_at", UtcTime, nullable=False),
    Column("resolved_at", UtcTime),
    Column("fault", SafeText),
    Column("rack", SafeText),
    # The numbers of the imports that added and removed the row, so that each can be undone.
    Column("added_by", Integer),
    Column("removed_by", Integer),
)
sign_ins = Table(
    "sign_ins",
    metadata,
    # An HMAC of the session cookie under the caller's token. It reveals neither, and a new token voids it.
    Column("proof", String, primary_key=True),
    Column("expires_at", UtcTime, nullable=False),
)

investigations = Table(
    "investigations",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("job", String, nullable=False, index=True),
    Column("user", SafeText, nullable=False),
    Column("stage", String, nullable=False),
    Column("reason", String, nullable=False),
    Column("message", SafeText, nullable=False),
    *(Column(name, UtcTime, index=True) for name in ("opened_at", "wake_at", "found_at")),
    *(Column(name, UtcTime) for name in ("ended_at", "failed_at", "requeued_at", "running_at")),
    # The report's blame, so that a list need not read the report.
    Column("blame", String),
    *(Column(name, JSON) for name in ("report", "incidents", "suspected", "untested", "testing", "tested")),
    Column("is_deep_test", Boolean, nullable=False),
    Column("approval", String),
    Column("approver", SafeText),
    Column("claim", String),
    Column("claimed_until", UtcTime),
)
# The nodes that their scheduler has out of service, whoever took them out.
nodes_out = Table(
    "nodes_out",
    metadata,
    Column("node", String, primary_key=True),
    Column("reason", SafeText, nullable=False),
    Column("by", SafeText, nullable=False),
    Column("since", UtcTime, nullable=False),
    # One of our playbooks has taken it out of service, so it counts against the budget.
    Column("is_counted", Boolean, nullable=False),
)
# The runs by hand that have been recorded, since a report may arrive twice.
reported_runs = Table("reported_runs", metadata, Column("id", String, primary_key=True))
rollouts = Table(
    "rollouts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("change", String, nullable=False),
    Column("variables", JSON, nullable=False),
    Column("max_nodes", Integer, nullable=False),
    Column("state", String, nullable=False),
    Column("message", SafeText, nullable=False),
    Column("actor", SafeText, nullable=False),
    Column("started_at", UtcTime, nullable=False),
    Column("ended_at", UtcTime),
    Column("has_passed_canary", Boolean, nullable=False),
)
rollout_nodes = Table(
    "rollout_nodes",
    metadata,
    Column("rollout", ForeignKey("rollouts.id"), primary_key=True),
    Column("node", String, primary_key=True),
    Column("turn", String, nullable=False),
    Column("incident", Integer),
    Column("message", SafeText, nullable=False),
)


# Building a statement costs several times as much as running it. So those that run for every step of every repair
# are built once, with these parameters.
NOW, ROW = bindparam("now", type_=UtcTime), bindparam("row", type_=Integer)


@dataclass
class Repository:
    connection: Connection
    now: datetime

    def _add(self, table: Table, **values: Any) -> int:
        return int(self.connection.execute(_insert_into(table), values).scalar_one())

    def _update(self, table: Table, *conditions: ColumnElement[bool], **values: Any) -> int:
        """Gives the number of rows that matched."""
        return self.connection.execute(update(table).where(*conditions).values(**values)).rowcount


@cache
def _insert_into(table: Table) -> Insert:
    return insert(table).returning(table.c.id)


def filters(table: Table, before: int | None = None, **wanted: object) -> list[ColumnElement[bool]]:
    """The conditions for ids below `before` and for columns with the `wanted` values. An empty value selects all."""
    conditions = [table.c[name] == value for name, value in wanted.items() if value]
    return [*conditions, table.c.id < before] if before else conditions


def build(kind: type[Row], row: Mapping[Any, Any], **converted: Any) -> Row:
    """Builds a dataclass from the row's columns of the same names. `converted` overrides them."""
    plain = {field.name: row[field.name] for field in fields(kind) if field.name in row}  # type: ignore[arg-type]
    return kind(**plain | converted)
