"""Imports that can be undone."""

import sqlalchemy as sa
from alembic import op

revision = "10"
down_revision = "9"


def upgrade() -> None:
    for name in ("added_by", "removed_by"):
        op.add_column("imported", sa.Column(name, sa.Integer))
