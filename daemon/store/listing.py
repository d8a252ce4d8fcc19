"""The ledger as the admin reads it."""

from collections.abc import Collection, Sequence
from datetime import date, datetime, time
from typing import Any

from sqlalchemy import Row, func, select

from chestnode.daemon.states import State
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.schema import Delivery, instances, outbox, studies

UTC, LOCAL = ("%Y-%m-%dT%H:%M:%S+00:00",), ("%Y-%m-%d %H:%M", "localtime")
"""How SQLite is to write a time. Python would take half of a long list's time over it."""


def list_studies(
    ledger: Ledger,
    states: Collection[str] = (),
    since: date | None = None,
    until: date | None = None,
    model: str = "",
    clock: Sequence[str] = UTC,
) -> Sequence[Row[*tuple[Any, ...]]]:
    """Oldest first. The dates are of arrival, and `model` is part of a model's name and version."""
    if not ledger.path.exists():
        return []
    form, *modifiers = clock
    images = select(func.count()).where(instances.c.study_id == studies.c.id).scalar_subquery()
    problem = func.max(outbox.c.peer + ": " + outbox.c.problem).label("problem")
    pending = select(outbox.c.study_id, problem).where(outbox.c.state == Delivery.PENDING)
    waiting = pending.group_by(outbox.c.study_id).subquery()
    query = select(
        studies.c.id,
        studies.c.uid.label("study_instance_uid"),
        *studies.c["state", "modality"],
        func.strftime(form, studies.c.received_at, "unixepoch", *modifiers).label("received_at"),
        *studies.c["revision", "reason_code", "reason"],
        images.label("images"),
        func.coalesce(studies.c.problem, waiting.c.problem).label("problem"),
    )
    query = query.outerjoin_from(studies, waiting, waiting.c.study_id == studies.c.id).order_by(studies.c.id)
    query = query.where(studies.c.state.in_(states) if states else studies.c.state != State.PURGED)
    if since:
        query = query.where(studies.c.received_at >= datetime.combine(since, time.min).timestamp())
    if until:
        query = query.where(studies.c.received_at <= datetime.combine(until, time.max).timestamp())
    if model:
        query = query.where(studies.c.models.contains(model, autoescape=True))
    with ledger.transaction() as connection:
        return connection.execute(query).all()


def as_dicts(listed: Sequence[Row[*tuple[Any, ...]]]) -> list[dict[str, Any]]:
    keys = listed[0]._fields if listed else ()
    return [dict(zip(keys, row, strict=True)) for row in listed]
