"""A patient's severity over time."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise, takewhile
from typing import NamedTuple

from chestnode.pipelines.ct.forecast import FEWEST_SCANS, MOST_SCANS, extrapolate
from chestnode.pipelines.findings import Findings


class Scale(NamedTuple):
    name: str
    unit: str
    top: float


FILM, CT = Scale("Film severity", "points", 18), Scale("CT involvement", "%", 100)


class Point(NamedTuple):
    when: datetime
    value: float
    starts_episode: bool
    comparable: bool
    """With the one before."""


class Ahead(NamedTuple):
    when: datetime
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Curve:
    scale: Scale
    points: list[Point]
    forecast: Ahead | None


def curves(reports: Iterable[Findings]) -> list[Curve]:
    """One per modality. The latest report has scored all its priors with one set of models, so it has the last word."""
    found, reports = [], list(reports)
    films = sorted((r.cxr for r in reports if r.cxr and r.cxr.course), key=lambda cxr: cxr.course[-1].acquired)
    scans = sorted((r.ct for r in reports if r.ct and r.ct.course), key=lambda ct: ct.course[-1].acquired)
    if films:
        known = {film.study_instance_uid: film for cxr in films for film in cxr.course}.values()
        points = sorted(Point(datetime.fromisoformat(f.acquired), f.severity, f.starts_episode, True) for f in known)
        found.append(Curve(FILM, points, _film_forecast(points)))
    if scans:
        each = {scan.study_instance_uid: scan for ct in scans for scan in ct.course}.values()
        points = sorted(
            Point(datetime.fromisoformat(s.acquired), s.involved_percent, s.starts_episode, bool(s.verdict))
            for s in each
        )
        ahead = None
        if last := scans[-1].forecast:
            ahead = Ahead(points[-1].when + timedelta(last.days), last.involved_percent, last.low, last.high)
        found.append(Curve(CT, points, ahead))
    return found


def days(first: datetime, second: datetime) -> float:
    return (second - first) / timedelta(1)


def _film_forecast(points: list[Point]) -> Ahead | None:
    """As a CT's, from the last film of each of the episode's latest days."""
    episode = [later for _, later in takewhile(lambda pair: not pair[0].starts_episode, pairwise(reversed(points)))]
    daily = {point.when.date(): point for point in [*reversed(episode), points[-1]]}
    if len(used := list(daily.values())[-MOST_SCANS:]) < FEWEST_SCANS:
        return None
    ahead = extrapolate([days(used[0].when, point.when) for point in used], [100 * p.value / FILM.top for p in used])
    values = (round(percent * FILM.top / 100, 1) for percent in (ahead.involved_percent, ahead.low, ahead.high))
    return Ahead(used[-1].when + timedelta(ahead.days), *values)
