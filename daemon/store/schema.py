"""The ledger's tables as they are today. `migrations` creates them. Times are seconds since the epoch."""

from enum import StrEnum

from sqlalchemy import Boolean, Column, DateTime, Float, ForeignKey, Index, Integer, MetaData, Table, Text, false, true


class Delivery(StrEnum):
    PENDING = "pending"
    SENT = "sent"
    REFUSED = "refused"
    WITHDRAWN = "withdrawn"
    """Not sent, because a correction overtook it."""


class Commitment(StrEnum):
    COMMITTED = "committed"
    WAIVED = "no commitment offered"
    FAILED = "commitment refused"


EVERY_PEER = "*"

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
    *(Column(name, Text) for name in ("accession", "patient_name")),
    *(Column(name, Text) for name in ("calling_aes", "body_parts", "descriptions")),  # JSON lists, for the routes.
    *(Column(name, Text) for name in ("models", "brief")),  # Of the latest results, for lists.
    Column("stands", Boolean, nullable=False, server_default=false()),  # Whether those results are still current.
    Column("excluded", Boolean, nullable=False, server_default=false()),  # From the history, by the admin.
    Column("touched_at", Float),  # Retention counts from here.
    *(Column(name, Boolean, nullable=False, server_default=true()) for name in ("has_images", "has_results")),
    Index("studies_accession", "accession"),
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
    Index("history_unexamined", "examined"),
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
    *(Column(name, Text) for name in ("series_uid", "sop_class_uid", "sop_uid")),  # As the peer stored it.
    *(Column(name, Text) for name in ("commitment", "transaction_uid")),
    *(Column(name, Float, nullable=False, server_default="0") for name in ("queued_at", "commit_due_at")),
    Column("stalls", Integer, nullable=False, server_default="0"),  # How often the peer choked on it.
    Column("losses", Integer, nullable=False, server_default="0"),  # How often the peer would not commit to it.
    Index("outbox_commitment", "commitment", "state", "peer", "commit_due_at"),
    Index("outbox_due", "state", "peer", "due_at"),
    Index("outbox_study", "study_id", "revision"),
)

events = Table(
    "events",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("at", Float, nullable=False),
    Column("study_id", ForeignKey("studies.id")),
    *(Column(name, Text, nullable=False) for name in ("action", "actor", "detail")),
    Index("events_study", "study_id"),
)

pauses = Table("pauses", metadata, Column("peer", Text, primary_key=True))

merges = Table(
    "merges",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("patient_id", "issuer")),
    *(Column(name, Text, nullable=False) for name in ("into_id", "into_issuer")),
    Column("vouched", Text, nullable=False),  # As JSON, the identities whose differences the admin overruled.
)

strangers = Table(  # The identities that a study has held, where it has held several. A purge looks for them.
    "strangers",
    metadata,
    Column("study_id", ForeignKey("studies.id"), primary_key=True),
    *(Column(name, Text, primary_key=True) for name in ("patient_id", "issuer")),
)

users = Table(  # Of the web pages.
    "users", metadata, Column("name", Text, primary_key=True), Column("password_hash", Text, nullable=False)
)
