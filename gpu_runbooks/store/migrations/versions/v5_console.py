"""Imported incidents, and what the console needs: sign-ins, incidents by board, and the node after a repair."""

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"


def upgrade() -> None:
    op.create_table(
        "imported",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("node", sa.Text, nullable=False, index=True),
        sa.Column("started_at", sa.DateTime, nullable=False),
        sa.Column("resolved_at", sa.DateTime),
        sa.Column("fault", sa.Text),
        sa.Column("rack", sa.Text),
    )
    op.create_table(
        "sign_ins",
        sa.Column("proof", sa.String, primary_key=True),
        sa.Column("expires_at", sa.DateTime, nullable=False),
    )
    suspects = op.create_table(
        "suspects",
        sa.Column("board", sa.Text, primary_key=True),
        sa.Column("attempt_id", sa.Integer, sa.ForeignKey("attempts.id"), primary_key=True, index=True),
    )
    op.add_column("attempts", sa.Column("snapshot_after", sa.JSON(none_as_null=True)))
    attempts = sa.table("attempts", sa.column("id"), sa.column("run", sa.JSON), sa.column("ended_at"))
    ended = op.get_bind().execute(sa.select(attempts.c.id, attempts.c.run).where(attempts.c.ended_at.is_not(None)))
    named = {(_identity(it), row.id) for row in ended for it in row.run.get("suspects", [])}
    op.bulk_insert(suspects, [{"board": board, "attempt_id": attempt} for board, attempt in named if board])


def _identity(board: dict[str, str | None]) -> str | None:
    return board.get("serial") if (board.get("serial") or "").strip("0") else board.get("uuid")
