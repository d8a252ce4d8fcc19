"""Whose each study is, whether it was forwarded, its place in a patient's history, and what was compared with what.

The patient of an older study is in its files. `Intake.resume` reads it from there.
"""

from alembic import op
from sqlalchemy import Boolean, Column, DateTime, ForeignKey, Integer, Text, false

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("studies", Column("forwarded", Boolean, nullable=False, server_default=false()))
    op.execute("UPDATE studies SET forwarded = 1 WHERE id IN (SELECT study_id FROM instances)")
    for name in ("patient_id", "issuer", "birth_date", "sex"):
        op.add_column("studies", Column(name, Text))
    op.create_index("studies_patient", "studies", ["patient_id"])
    op.add_column("instances", Column("patient", Text))
    op.create_index("instances_uid", "instances", ["uid"])
    op.create_table(
        "history",
        Column("study_id", Integer, ForeignKey("studies.id"), primary_key=True),
        *(Column(name, DateTime) for name in ("earliest", "latest")),
        *(Column(name, Boolean, nullable=False) for name in ("whole", "examined")),
        *(Column(name, Text) for name in ("record", "film_digest", "series_uid", "sop_uid")),
    )
    op.create_table(
        "comparisons",
        *(Column(name, Integer, ForeignKey("studies.id"), primary_key=True) for name in ("study_id", "prior_id")),
        Column("film_digest", Text, nullable=False),
    )
    op.create_index("comparisons_prior", "comparisons", ["prior_id"])
