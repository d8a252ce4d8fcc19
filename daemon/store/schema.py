"""The ledger's tables as they are today. `migrations` creates them. Times are seconds since the epoch."""

from enum import StrEnum

from sqlalchemy import Boolean, Column, DateTime, Float, ForeignKey, Index, Integer, MetaData, Table, Text, false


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
    WITHDRAWN = "withdrawn"
    """Not sent, because a correction overtook it."""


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
    Column("forwarded", Boolean, nullable=False, server_default=false()),  # Only such a study is reported on.
    *(Column(name, Text) for name in ("patient_id", "issuer", "birth_date", "sex")),
    Index("studies_due", "state", "due_at"),
    Index("studies_patient", "patient_id"),
)

instances = Table(
    "instances",
    metadata,
    Column("study_id", ForeignKey("studies.id"), primary_key=True),
    Column("uid", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("patient", Text),  # The identity in its header, as JSON.
    Index("instances_uid", "uid"),
)

history = Table(  # One row per study with films or a CT. KnownStudy and Memory explain the columns.
    "history",
    metadata,
    Column("study_id", ForeignKey("studies.id"), primary_key=True),
    *(Column(name, DateTime) for name in ("earliest", "latest")),  # Local time, as the header gives it.
    *(Column(name, Boolean, nullable=False) for name in ("whole", "examined")),
    *(Column(name, Text) for name in ("record", "image_digest", "series_uid", "sop_uid")),
    *(Column(name, Boolean, nullable=False, server_default=false()) for name in ("has_film", "has_ct")),
)

comparisons = Table(  # The priors that each study's latest results rest on.
    "comparisons",
    metadata,
    Column("study_id", ForeignKey("studies.id"), primary_key=True),
    Column("prior_id", ForeignKey("studies.id"), primary_key=True),
    Column("image_digest", Text, nullable=False),
    Index("comparisons_prior", "prior_id"),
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
    Column("sop_class", Text),  # In which the peer stored it.
    Index("outbox_due", "state", "peer", "due_at"),
    Index("outbox_study", "study_id", "revision"),
)
