"""Which pipelines a study gets, and where its results go."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from fnmatch import fnmatchcase

from chestnode.daemon.config import Peer, Route, Settings
from chestnode.daemon.store.history import KnownStudy
from chestnode.pipelines.imaging.instances import Kind

_KINDS = {"cxr": Kind.FILM, "ct": Kind.CT}


@dataclass(frozen=True)
class Way:
    number: int | None
    """Of the route that matched, from 1."""
    kinds: frozenset[Kind]
    """Those of the study's that are analysed."""
    destinations: dict[str, Peer]


def way_of(study: KnownStudy, settings: Settings, served: Collection[str] = ()) -> Way:
    """By the first route that matches. With none, the study gets every pipeline and destination.

    The peers that were `served` earlier results of it get its corrections, whatever the routes say by now.
    """
    for number, route in enumerate(settings.routes, 1):
        if _matches(route, study):
            listed = settings.destinations if route.destinations is None else route.destinations
            kinds = study.kinds & {_KINDS[name] for name in route.pipelines}
            names = {*served, *(listed if kinds else ())}
            destinations = {name: peer for name, peer in settings.destinations.items() if name in names}
            return Way(number, kinds or (study.kinds if served else kinds), destinations)
    return Way(None, study.kinds, settings.destinations)


def _matches(route: Route, study: KnownStudy) -> bool:
    labels = study.labels
    conditions = (
        (route.calling_ae, labels.calling_aes),
        (route.modality, (study.modality,)),
        (route.body_part, labels.body_parts),
        (route.description, labels.descriptions),
    )
    for patterns, values in conditions:
        if patterns and not any(_fits(value, pattern) for value in values or [""] for pattern in patterns):
            return False
    days, arrived = route.older_than_days, datetime.fromtimestamp(study.received_at)
    return days is None or bool(study.latest and arrived - study.latest > timedelta(days))


def _fits(value: str, pattern: str) -> bool:
    """Only * and ? are special."""
    return fnmatchcase(value.casefold(), pattern.casefold().replace("[", "[[]"))
