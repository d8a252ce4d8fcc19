"""The outbox notes the class in which a peer stored a file. Empty means that of the file itself."""

from alembic import op
from sqlalchemy import Column, Text

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.add_column("outbox", Column("sop_class", Text))
