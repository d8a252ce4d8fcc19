"""The ledger's tables as they are today. `migrations` creates them. Times are seconds since the epoch."""

from enum import StrEnum

from sqlalchemy import Column, Float, ForeignKey, Index, Integer, MetaData, Table, Text


class State(StrEnum):
    RECEIVING = "receiving"
    """Waiting for its quiet time to pass, and then for a worker."""
    ANALYSING = "analysing"
    SENDING = "sending"
    DELIVERED = "delivered"
    SKIPPED = "skipped"
    FAILED = "failed"


class Delivery(StrEnum):
    PENDING = "pending"
    SENT = "sent"
    REFUSED = "refused"


metadata = MetaData()

studies = Table(
    "studies",
    metadata,
    Column("id", Integer, primary_key=True),  # Stands for the study in logs.
    Column("uid", Text, nullable=False, unique=True),
    Column("modality", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("received_at", Float, nullable=False),
    Column("due_at", Float, nullable=False, default=0),
    Column("generation", Integer, nullable=False, default=0),  # Rises whenever the study's images change.
    Column("attempts", Integer, nullable=False, default=0),
    Column("revision", Integer, nullable=False, default=0),  # Of the latest results; 0 before the first.
    Column("fingerprint", Text),
    Column("reason_code", Text),
    Column("reason", Text),  # Why it was not analysed.
    Column("problem", Text),  # What last went wrong in analysis or delivery.
    Index("studies_due", "state", "due_at"),
)

instances = Table(
    "instances",
    metadata,
    Column("study_id", ForeignKey("studies.id"), primary_key=True),
    Column("uid", Text, primary_key=True),
    Column("digest", Text, nullable=False),
)

outbox = Table(
    "outbox",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("study_id", ForeignKey("studies.id"), nullable=False),
    Column("revision", Integer, nullable=False),
    Column("file", Text, nullable=False),
    Column("peer", Text, nullable=False),
    Column("state", Text, nullable=False, default=Delivery.PENDING),
    Column("due_at", Float, nullable=False, default=0),
    Column("attempts", Integer, nullable=False, default=0),
    Column("refusals", Integer, nullable=False, default=0),
    Column("problem", Text),
    Index("outbox_due", "state", "peer", "due_at"),
    Index("outbox_study", "study_id", "revision"),
)
