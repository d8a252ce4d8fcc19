"""Routing, retention, commitment, the audit log, and what the admin steers.

Retention counts from this migration, so that an upgrade deletes nothing. Older studies are described at the start.
"""

import time

from alembic import op
from sqlalchemy import Boolean, Column, Float, ForeignKey, Integer, Text, false, true

revision = "5"
down_revision = "4"


def upgrade() -> None:
    for name in ("calling_aes", "body_parts", "descriptions", "accession", "patient_name", "models", "brief"):
        op.add_column("studies", Column(name, Text))
    for name, default in (("has_images", true()), ("has_results", true()), ("stands", false()), ("excluded", false())):
        op.add_column("studies", Column(name, Boolean, nullable=False, server_default=default))
    op.add_column("studies", Column("touched_at", Float))
    op.execute(f"UPDATE studies SET touched_at = {time.time()}, stands = state IN ('sending', 'delivered')")
    op.create_index("studies_accession", "studies", ["accession"])
    op.create_index("history_unexamined", "history", ["examined"])

    op.execute("ALTER TABLE outbox RENAME COLUMN sop_class TO sop_class_uid")
    for name in ("series_uid", "sop_uid", "commitment", "transaction_uid"):
        op.add_column("outbox", Column(name, Text))
    for name, kind in (("queued_at", Float), ("commit_due_at", Float), ("stalls", Integer), ("losses", Integer)):
        op.add_column("outbox", Column(name, kind, nullable=False, server_default="0"))
    op.execute(f"UPDATE outbox SET queued_at = {time.time()} WHERE state = 'pending'")
    op.create_index("outbox_commitment", "outbox", ["commitment", "state", "peer", "commit_due_at"])

    op.create_table(
        "events",
        Column("id", Integer, primary_key=True),
        Column("at", Float, nullable=False),
        Column("study_id", Integer, ForeignKey("studies.id")),
        *(Column(name, Text, nullable=False) for name in ("action", "actor", "detail")),
    )
    op.create_index("events_study", "events", ["study_id"])
    op.create_table("pauses", Column("peer", Text, primary_key=True))
    op.create_table(
        "merges",
        *(Column(name, Text, primary_key=True) for name in ("patient_id", "issuer")),
        *(Column(name, Text, nullable=False) for name in ("into_id", "into_issuer")),
        Column("vouched", Text, nullable=False),
    )
    op.create_table(
        "strangers",
        Column("study_id", Integer, ForeignKey("studies.id"), primary_key=True),
        *(Column(name, Text, primary_key=True) for name in ("patient_id", "issuer")),
    )
    op.create_table("users", Column("name", Text, primary_key=True), Column("password_hash", Text, nullable=False))
