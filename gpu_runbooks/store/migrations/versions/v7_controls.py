"""The database's identity, numbers for pauses and trips, an incident's fault, and how long its alerts are muted."""

import secrets
from datetime import timedelta

import sqlalchemy as sa
from alembic import op

revision = "7"
down_revision = "6"


def upgrade() -> None:
    identity = op.create_table(
        "identity",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("served_at", sa.DateTime),
        sa.Column("service_modes", sa.JSON(none_as_null=True)),
        sa.Column("padding", sa.LargeBinary),
    )
    op.bulk_insert(identity, [{"id": secrets.token_hex(16)}])
    op.add_column("incidents", sa.Column("fault", sa.Text))
    _number_pauses()
    _number_trips()
    _keep_muted()


def _number_pauses() -> None:
    old = sa.Table("pauses", sa.MetaData(), autoload_with=op.get_bind())
    rows = [dict(row) for row in op.get_bind().execute(old.select().order_by("since")).mappings()]
    op.drop_table("pauses")
    pauses = op.create_table(
        "pauses",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("scope", sa.Text, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("since", sa.DateTime, nullable=False),
        sa.Column("until", sa.DateTime),
        sa.Column("comment", sa.Text, nullable=False),
        sa.Column("is_lifted", sa.Boolean, nullable=False, server_default=sa.false()),
        sqlite_autoincrement=True,
    )
    op.bulk_insert(pauses, rows)


def _number_trips() -> None:
    op.add_column("breakers", sa.Column("trip", sa.Integer))
    op.add_column("breakers", sa.Column("cause", sa.Text))
    breakers = sa.table("breakers", sa.column("scope"), sa.column("opened_at"), sa.column("trip"))
    opened = sa.select(breakers.c.scope).where(breakers.c.opened_at.is_not(None)).order_by("opened_at")
    for trip, scope in enumerate(op.get_bind().scalars(opened).all(), start=1):
        op.execute(breakers.update().where(breakers.c.scope == scope).values(trip=trip))


def _keep_muted() -> None:
    """Every cancelled incident had its alerts dropped for a week from its end."""
    op.add_column("incidents", sa.Column("muted_until", sa.DateTime))
    times = (sa.column(name, sa.DateTime) for name in ("ended_at", "returned_at", "muted_until"))
    incidents = sa.table("incidents", sa.column("id"), sa.column("state"), *times)
    cancelled = incidents.c.state == "cancelled", incidents.c.ended_at.is_not(None), incidents.c.returned_at.is_(None)
    for row in op.get_bind().execute(sa.select(incidents.c.id, incidents.c.ended_at).where(*cancelled)).all():
        until = row.ended_at + timedelta(days=7)
        op.get_bind().execute(incidents.update().where(incidents.c.id == row.id).values(muted_until=until))
