"""The ledger as the admin reads it."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import func, select

from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.schema import Delivery, instances, outbox, studies


def list_studies(ledger: Ledger) -> list[dict[str, Any]]:
    """Oldest first. A node that has never run has none."""
    if not ledger.path.exists():
        return []
    images = select(func.count()).where(instances.c.study_id == studies.c.id).scalar_subquery()
    pending = (outbox.c.study_id == studies.c.id) & (outbox.c.state == Delivery.PENDING)
    waiting = select(outbox.c.peer + ": " + outbox.c.problem).where(pending).limit(1).scalar_subquery()
    query = select(
        studies.c.id,
        studies.c.uid.label("study_instance_uid"),
        *studies.c["state", "modality", "received_at", "revision", "reason_code", "reason"],
        images.label("images"),
        func.coalesce(studies.c.problem, waiting).label("problem"),
    ).order_by(studies.c.id)
    with ledger.transaction() as connection:
        return [
            {**row, "received_at": datetime.fromtimestamp(row["received_at"], UTC).isoformat(timespec="seconds")}
            for row in connection.execute(query).mappings()
        ]
