"""A film among the patient's earlier ones: the comparisons, the episode and the curve."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise

from chestnode.pipelines.arrays import ZONES, Floats
from chestnode.pipelines.cxr import profile
from chestnode.pipelines.cxr.progression import Change, change_between, change_heat
from chestnode.pipelines.cxr.record import Record
from chestnode.pipelines.cxr.technique import height_change_percent, is_other_inspiration, view_of
from chestnode.pipelines.cxr.verdict import CLEAR_MARGIN, zone_verdict
from chestnode.pipelines.findings import CourseFilm, Progression, ZoneChange
from chestnode.pipelines.imaging.scope import age_years
from chestnode.pipelines.imaging.timeline import Earlier
from chestnode.pipelines.networks.architectures import FilmSeverity
from chestnode.pipelines.networks.models import Models
from chestnode.pipelines.networks.recurrent import FilmProgression

EPISODE_GAP = timedelta(30)
"""A longer time without a film starts a new episode."""
_OTHER_WAY = "The heart is on the other side than on the earlier films, so no comparison could be made."


@dataclass(frozen=True, eq=False)
class Course:
    priors: list[Record]
    """Oldest first. All are scored by the present models."""
    curve: list[CourseFilm]
    progression: Progression | None = None
    since_first: Progression | None = None
    heat: Floats | None = None
    """Grad-CAM of the change since the last prior, on the current canvas. None where there is no clear change."""
    warnings: Sequence[str] = ()
    withheld: str | None = None
    """Why there is no `progression`."""
    doubt_of_sides: str | None = None
    """Why nothing may be reported per side."""


def follow(film: Record, earlier: Earlier, models: Models) -> Course:
    known, withheld = earlier.priors_of(film)
    known = [prior.under(models) for prior in known]
    # Against a film that lies the other way round, each lung would be compared with the other.
    films = [*(prior for prior in known if prior.reversed == film.reversed), film]
    doubt, left_out = _doubt_of_sides(film, known), len(known) + 1 - len(films)
    comparer = _Comparer(models, per_side=not doubt)
    curve = comparer.curve(films) if film.acquired else []
    if len(films) == 1:
        return Course([], curve, withheld=_OTHER_WAY if left_out else withheld, doubt_of_sides=doubt)
    first = max(index for index, point in enumerate(curve) if point.starts_episode)
    progression = comparer.progression(films[-2], film)
    since_first = comparer.progression(films[first], film) if first < len(films) - 2 else None
    warnings = earlier.warnings + ["Earlier films with the heart on the other side were left out."] * bool(left_out)
    warnings += _technique(progression, view_of(film.header), "the prior")
    warnings += _technique(since_first, view_of(film.header), "the episode's first film") if since_first else []
    warnings += _relapse(curve[first:], [progression, since_first])
    heat = None if progression.verdict == "unchanged" else comparer.heat(films[-2], film)
    return Course(films[:-1], curve, progression, since_first, heat, warnings, doubt_of_sides=doubt)


def _doubt_of_sides(film: Record, priors: Sequence[Record]) -> str | None:
    """A film is never mirrored on its anatomy alone, which cannot tell dextrocardia from a flipped plate."""
    if film.reversed:
        return "The anatomy looks reversed, as in dextrocardia or on a flipped film."
    if film.turned and film.orientation.mirrors:
        return "The header says that the film is mirrored, but is wrong about which way is up."
    if len(priors) > 1 and all(prior.reversed for prior in priors):
        return "The heart is on the other side than on every earlier film, so this one may be flipped."
    return None


def _technique(progression: Progression, view: str | None, prior: str) -> list[str]:
    warnings = []
    if progression.view_changed:
        warnings.append(f"The view is {view}, and was {progression.prior_view} on {prior}. That can mimic a change.")
    if progression.inspiration_changed:
        percent = progression.lung_height_change_percent
        height, breath = ("taller", "deeper") if percent > 0 else ("shorter", "shallower")
        warnings.append(f"Inspiration looks {breath} than on {prior}: the lungs are {abs(percent)}% {height}.")
    return warnings


def _relapse(episode: Sequence[CourseFilm], comparisons: Iterable[Progression | None]) -> list[str]:
    """A slow decline after a recovery shows neither against the prior nor against the first film."""
    best = min(episode, key=lambda point: point.severity)
    rise = round(episode[-1].severity - best.severity, 1)
    if rise < CLEAR_MARGIN or any(c and c.verdict in ("worse", "mixed") for c in comparisons):
        return []
    return [f"Severity is {rise} above the episode's lowest, on {best.acquired[:10]}."]


class _Comparer:
    def __init__(self, models: Models, *, per_side: bool) -> None:
        self._per_side = per_side
        self._severity = models.get("cxr-severity", FilmSeverity)
        self._gru = models.get("cxr-progression", FilmProgression).at()

    def _change(self, prior: Record, film: Record) -> Change:
        return change_between(self._gru, self._severity, prior.scores, film.scores)

    def heat(self, prior: Record, film: Record) -> Floats:
        return change_heat(self._gru, self._severity, (prior.scores, film.scores), (prior.lungs, film.lungs))

    def progression(self, prior: Record, film: Record) -> Progression:
        change, views = self._change(prior, film), (view_of(prior.header), view_of(film.header))
        percent = height_change_percent(prior.scores.lung_height, film.scores.lung_height)
        zones = {
            name: ZoneChange(prior_severity=was, change=by, verdict=zone_verdict(by))
            for name, was, by in zip(ZONES, prior.scores.zones, change.zones, strict=True)
        }
        return Progression(
            prior_study_instance_uid=prior.study_uid,
            prior_sop_instance_uid=prior.sop_uid,
            prior_acquired=prior.stamp,
            prior_view=views[0],
            prior_severity=prior.scores.total,
            days=round(film.days_since(prior), 3),
            severity_change=change.total,
            probability_worse=change.probability_worse,
            verdict=change.verdict,
            overridden=change.overridden,
            zones=zones if self._per_side else None,
            view_changed=views[0] != views[1] if all(views) else None,
            lung_height_change_percent=percent,
            inspiration_changed=is_other_inspiration(percent),
        )

    def curve(self, films: Sequence[Record]) -> list[CourseFilm]:
        points, score = [], 0.0
        for prior, film in pairwise([None, *films]):
            assert film
            age, verdict = age_years(film.header), self._change(prior, film).verdict if prior else None
            starts = prior is None or film.when - prior.when > EPISODE_GAP
            if prior and verdict and not starts:
                pair = prior.scores, film.scores
                score = profile.next_score(self._severity, score, pair, verdict, film.days_since(prior), age)
            else:
                score = profile.first_score(self._severity, film.scores)
            point = CourseFilm(
                study_instance_uid=film.study_uid,
                acquired=film.stamp,
                view=view_of(film.header),
                severity=film.scores.total,
                verdict=verdict,
                starts_episode=starts,
                profile=round(score),
                age_factor=None if age is None else round(profile.age_factor(age), 3),
            )
            points.append(point)
        return points
