"""What Prometheus remembered at each look."""

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.add_column("attempts", sa.Column("history", sa.JSON(none_as_null=True)))
