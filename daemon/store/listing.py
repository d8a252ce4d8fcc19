"""The ledger as the admin reads it."""

from collections.abc import Collection
from datetime import date, datetime, time
from typing import Any

from sqlalchemy import func, select

from chestnode.daemon.states import State
from chestnode.daemon.store.events import moment
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.schema import Delivery, instances, outbox, studies


def list_studies(
    ledger: Ledger, states: Collection[str] = (), since: date | None = None, until: date | None = None, model: str = ""
) -> list[dict[str, Any]]:
    """Oldest first. The dates are of arrival, and `model` is part of a model's name and version."""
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
    query = query.where(studies.c.state.in_(states) if states else studies.c.state != State.PURGED)
    if since:
        query = query.where(studies.c.received_at >= datetime.combine(since, time.min).timestamp())
    if until:
        query = query.where(studies.c.received_at <= datetime.combine(until, time.max).timestamp())
    if model:
        query = query.where(studies.c.models.contains(model, autoescape=True))
    with ledger.transaction() as connection:
        return [{**row, "received_at": moment(row["received_at"])} for row in connection.execute(query).mappings()]
