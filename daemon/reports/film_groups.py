"""The measurement groups of a radiograph."""

from highdicom import sr
from pydicom import Dataset
from pydicom.sr.coding import Code

from chestnode.daemon.reports import codes, wording
from chestnode.daemon.reports.groups import Group, Groups, direction, noted
from chestnode.pipelines.findings import Findings, Progression, SliceOutline


def film_groups(findings: Findings, film: Dataset) -> list[Group]:
    cxr = findings.cxr
    assert cxr
    make = Groups(findings, film, cxr.pneumonia)
    pneumonia, progression = cxr.pneumonia, cxr.progression
    numbers = [
        sr.Measurement(codes.PROBABILITY, pneumonia.probability, codes.scale(1)),
        sr.Measurement(codes.THRESHOLD, pneumonia.threshold, codes.scale(1)),
        sr.Measurement(codes.SEVERITY, cxr.severity, codes.scale(18)),
    ]
    if progression:
        numbers.append(sr.Measurement(codes.PROFILE, cxr.course[-1].profile, codes.scale(100)))
        note = codes.COURSE, "; ".join(f"{wording.film(f.acquired, f.view)}: {f.severity}" for f in cxr.course)
    else:
        note = codes.NO_COMPARISON, findings.withheld["cxr.progression"]
    notes = [note]
    if cxr.covid:
        numbers.append(sr.Measurement(codes.COVID_SCORE, cxr.covid.probability, codes.scale(1)))
        notes.append((codes.LIMITS, wording.covid(cxr.covid)))
    groups = [noted(make.summary(numbers), notes)]
    if progression:
        groups.append(_comparison(make, "Change since the prior", codes.INTERVAL, progression))
    if cxr.since_first:
        interval = codes.named(codes.INTERVAL, "Time since the first film")
        groups.append(_comparison(make, "Change over the episode", interval, cxr.since_first))
    # Clear of the zones' labels: over a shoulder, and then below the lungs.
    for group, shares in zip(groups, [(0.0, 0.002), (0.0, 0.83), (0.5, 0.83)], strict=False):
        make.shown_at(group, shares, film.SOPInstanceUID, None)
    for name, zone in (cxr.zones or {}).items():
        side, level = name.split("_")
        common = make.common(f"{side.title()} {level} zone", codes.LEVELS[level], codes.SIDES[side])
        named = codes.named(codes.SEVERITY, f"{side.title()} {level} severity")
        common["measurements"] = [sr.Measurement(named, zone.severity, codes.scale(3))]
        if change := progression and progression.zones and progression.zones[name]:
            common["measurements"] += _change(change.prior_severity, change.change, 3)
            common["qualitative_evaluations"] = direction(change.verdict)
        where = SliceOutline(sop_instance_uid=film.SOPInstanceUID, frame_number=None, outline=zone.outline)
        groups.append(make.outlined(where, **common))
    return groups


def _comparison(make: Groups, name: str, interval: Code, progression: Progression) -> Group:
    group = sr.MeasurementsAndQualitativeEvaluations(
        measurements=[
            sr.Measurement(interval, progression.days, codes.DAYS),
            *_change(progression.prior_severity, progression.severity_change, 18),
            sr.Measurement(codes.PROBABILITY_WORSE, progression.probability_worse, codes.scale(1)),
            sr.Measurement(codes.LUNG_HEIGHT_CHANGE, progression.lung_height_change_percent, codes.PERCENT),
        ],
        qualitative_evaluations=direction(progression.verdict),
        **make.common(name),
    )
    prior = wording.film(progression.prior_acquired, progression.prior_view)
    return noted(group, [(codes.PRIOR, f"{prior}; study {progression.prior_study_instance_uid}")])


def _change(prior_severity: float, change: float, top: int) -> list[sr.Measurement]:
    return [
        sr.Measurement(codes.PRIOR_SEVERITY, prior_severity, codes.scale(top)),
        sr.Measurement(codes.SEVERITY_CHANGE, change, codes.POINTS),
    ]
