"""Investigations of jobs."""

import sqlalchemy as sa
from alembic import op

revision = "9"
down_revision = "8"


def upgrade() -> None:
    op.create_table(
        "investigations",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("job", sa.String, nullable=False, index=True),
        sa.Column("user", sa.Text, nullable=False),
        sa.Column("stage", sa.String, nullable=False),
        sa.Column("reason", sa.String, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        *(sa.Column(name, sa.DateTime, index=True) for name in ("opened_at", "wake_at")),
        *(sa.Column(name, sa.DateTime) for name in ("ended_at", "failed_at", "found_at", "requeued_at", "running_at")),
        sa.Column("blame", sa.String),
        *(sa.Column(name, sa.JSON) for name in ("report", "incidents", "suspected", "untested", "testing", "tested")),
        sa.Column("is_deep_test", sa.Boolean, nullable=False),
        sa.Column("approval", sa.String),
        sa.Column("approver", sa.Text),
        sa.Column("claim", sa.String),
        sa.Column("claimed_until", sa.DateTime),
    )
