"""Studies, their instances, and the outbox."""

from alembic import op
from sqlalchemy import Column, Float, ForeignKey, Integer, Text

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "studies",
        Column("id", Integer, primary_key=True),
        Column("uid", Text, nullable=False, unique=True),
        *(Column(name, Text, nullable=False) for name in ("modality", "state")),
        *(Column(name, Float, nullable=False) for name in ("received_at", "due_at")),
        *(Column(name, Integer, nullable=False) for name in ("generation", "attempts", "revision")),
        *(Column(name, Text) for name in ("fingerprint", "reason_code", "reason", "problem")),
    )
    op.create_index("studies_due", "studies", ["state", "due_at"])
    op.create_table(
        "instances",
        Column("study_id", Integer, ForeignKey("studies.id"), primary_key=True),
        Column("uid", Text, primary_key=True),
        Column("digest", Text, nullable=False),
    )
    op.create_table(
        "outbox",
        Column("id", Integer, primary_key=True),
        Column("study_id", Integer, ForeignKey("studies.id"), nullable=False),
        *(Column(name, Integer, nullable=False) for name in ("revision", "attempts", "refusals")),
        *(Column(name, Text, nullable=False) for name in ("file", "peer", "state")),
        Column("due_at", Float, nullable=False),
        Column("problem", Text),
    )
    op.create_index("outbox_due", "outbox", ["state", "peer", "due_at"])
    op.create_index("outbox_study", "outbox", ["study_id", "revision"])
