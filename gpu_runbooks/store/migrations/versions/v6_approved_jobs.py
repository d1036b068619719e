"""What each request said of the jobs on its node. An older request named none, and so allows none to be moved."""

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.add_column("approvals", sa.Column("jobs", sa.JSON(none_as_null=True)))
