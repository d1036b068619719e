"""Orders, rollouts, what the scheduler has out of service, and runs by hand."""

import sqlalchemy as sa
from alembic import op

revision = "11"
down_revision = "10"


def upgrade() -> None:
    op.add_column("incidents", sa.Column("order", sa.JSON))
    op.add_column("incidents", sa.Column("on_hold_at", sa.DateTime))
    op.add_column("incidents", sa.Column("has_been_held", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("identity", sa.Column("surveyed_at", sa.DateTime))
    op.add_column("identity", sa.Column("survey_error", sa.Text))
    op.create_index("ix_incidents_on_hold_at", "incidents", ["on_hold_at"])
    op.create_index("ix_incidents_reviewed_at", "incidents", ["reviewed_at"])
    op.create_index("ix_audit_at", "audit", ["at"])
    op.create_index("ix_investigations_found_at", "investigations", ["found_at"])
    op.create_table(
        "nodes_out",
        sa.Column("node", sa.String, primary_key=True),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("by", sa.Text, nullable=False),
        sa.Column("since", sa.DateTime, nullable=False),
        sa.Column("is_counted", sa.Boolean, nullable=False),
    )
    op.create_table("reported_runs", sa.Column("id", sa.String, primary_key=True))
    op.create_table(
        "rollouts",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("change", sa.String, nullable=False),
        sa.Column("variables", sa.JSON, nullable=False),
        sa.Column("max_nodes", sa.Integer, nullable=False),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("started_at", sa.DateTime, nullable=False),
        sa.Column("ended_at", sa.DateTime),
        sa.Column("has_passed_canary", sa.Boolean, nullable=False),
    )
    op.create_table(
        "rollout_nodes",
        sa.Column("rollout", sa.Integer, sa.ForeignKey("rollouts.id"), primary_key=True),
        sa.Column("node", sa.String, primary_key=True),
        sa.Column("turn", sa.String, nullable=False),
        sa.Column("incident", sa.Integer),
        sa.Column("message", sa.Text, nullable=False),
    )
