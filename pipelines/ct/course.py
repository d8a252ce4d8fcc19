"""A CT among the patient's earlier ones: the comparison, the curve and the forecast."""

from collections.abc import Sequence
from itertools import pairwise, takewhile

from chestnode.pipelines.ct.change import (
    OTHER_BREATH_PERCENT,
    compare,
    volume_change_percent,
)
from chestnode.pipelines.ct.forecast import FEWEST_SCANS, MOST_SCANS, extrapolate
from chestnode.pipelines.ct.record import ScanRecord
from chestnode.pipelines.findings import FLOOR_PERCENT, CourseScan, CtFindings, CtProgression, Forecast
from chestnode.pipelines.imaging.stacks import is_thick

EPISODE_GAP_DAYS = 90
"""A longer time without a CT starts a new episode."""


def follow(scans: Sequence[ScanRecord]) -> tuple[CtFindings, dict[str, str]]:
    """The findings of the last of a patient's scans, with their course, and why parts of that are withheld."""
    *priors, scan = scans
    curve, withheld = _curve(scans) if scan.acquired else [], {}
    if curve and curve[-1].relative_severity is None:
        withheld["ct.course.relative_severity"] = (
            "No scan of this episode has shown a pneumonia pattern with 1% involved."
        )
    progression = _progression(priors[-1], scan) if priors else None
    if priors and (obstacle := _obstacle(priors[-1], scan)):
        withheld["ct.progression.verdict"] = f"{obstacle}, which can mimic a change, so there is no verdict."
    if progression and not progression.lobes:
        withheld["ct.progression.lobes"] = "The lobes of one of the two scans are withheld."
    forecast = _forecast(scans)
    if not forecast:
        withheld["ct.forecast"] = f"It takes {FEWEST_SCANS} comparable scans of one episode, a day or more apart."
    course = {"progression": progression, "course": curve, "forecast": forecast}
    return scan.reading.ct.model_copy(update=course), withheld


def _obstacle(prior: ScanRecord, scan: ScanRecord) -> str | None:
    """Why two scans are not comparable."""
    then, now = prior.reading.ct, scan.reading.ct
    if then.contrast != now.contrast:
        return f"{'This scan' if now.contrast else 'The prior'} was made with contrast and the other without"
    if abs(percent := volume_change_percent(then, now)) > OTHER_BREATH_PERCENT:
        return f"The lungs are {abs(percent)}% larger on {'this scan' if percent > 0 else 'the prior'}"
    return None


def _progression(prior: ScanRecord, scan: ScanRecord) -> CtProgression:
    then, now = prior.reading.ct, scan.reading.ct
    return CtProgression(
        **dict(
            compare(
                then,
                now,
                thick=any(is_thick(record.about.layout.step_mm) for record in (prior, scan)),
                comparable=not _obstacle(prior, scan),
            )
        ),
        prior_study_instance_uid=prior.study_uid,
        prior_acquired=prior.stamp,
        prior_involved_percent=then.involved_percent,
        prior_score=then.score,
        days=round(scan.days_since(prior), 3),
        lung_volume_change_percent=volume_change_percent(then, now),
        contrast_changed=then.contrast != now.contrast,
    )


def _curve(scans: Sequence[ScanRecord]) -> list[CourseScan]:
    points, initial = [], 0.0
    for prior, scan in pairwise([None, *scans]):
        assert scan
        ct, starts = scan.reading.ct, prior is None or scan.days_since(prior) > EPISODE_GAP_DAYS
        # A clear scan has no Q to divide by, so S waits for the first scan with the pattern.
        if starts or not initial:
            initial = ct.pneumonia.quantity * (ct.pneumonia.positive and ct.involved_percent >= FLOOR_PERCENT)
        point = CourseScan(
            study_instance_uid=scan.study_uid,
            acquired=scan.stamp,
            involved_ml=ct.involved_ml,
            involved_percent=ct.involved_percent,
            score=ct.score,
            quantity=ct.pneumonia.quantity,
            relative_severity=round(100 * ct.pneumonia.quantity / initial) if initial else None,
            verdict=_progression(prior, scan).verdict if prior else None,
            starts_episode=starts,
        )
        points.append(point)
    return points


def _forecast(scans: Sequence[ScanRecord]) -> Forecast | None:
    def on_one_line(pair: tuple[ScanRecord, ScanRecord]) -> bool:
        return 1 <= pair[1].days_since(pair[0]) <= EPISODE_GAP_DAYS and not _obstacle(*pair)

    steps = list(takewhile(on_one_line, reversed(list(pairwise(scans[-MOST_SCANS:])))))
    used = scans[-len(steps) - 1 :]
    if len(used) < FEWEST_SCANS:
        return None
    return extrapolate([scan.days_since(used[0]) for scan in used], [scan.reading.ct.involved_percent for scan in used])
