"""CTs have a place in a patient's history too.

A study of CT images alone has no row there yet. `Intake.resume` makes it from the files.
"""

from alembic import op
from sqlalchemy import Boolean, Column, false

revision = "3"
down_revision = "2"


def upgrade() -> None:
    for name in ("has_film", "has_ct"):
        op.add_column("history", Column(name, Boolean, nullable=False, server_default=false()))
    op.execute("UPDATE history SET has_film = 1")
    # A study with a film and this many images also has a CT, which its record lacks.
    many = "SELECT study_id FROM instances GROUP BY study_id HAVING count(*) > 20"
    op.execute(f"UPDATE history SET has_ct = 1, examined = 0 WHERE study_id IN ({many})")
    for table in ("history", "comparisons"):
        op.execute(f"ALTER TABLE {table} RENAME COLUMN film_digest TO image_digest")
