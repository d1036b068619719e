"""The NVLink domain that each node was last seen in."""

import sqlalchemy as sa
from alembic import op

revision = "8"
down_revision = "7"


def upgrade() -> None:
    op.create_table(
        "domains",
        sa.Column("node", sa.String, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("nodes", sa.Integer, nullable=False),
    )
