"""The measurement groups of a radiograph."""

from highdicom import sr
from pydicom import Dataset

from chestnode.daemon.reports import codes, wording
from chestnode.daemon.reports.groups import Group, Groups, direction, noted
from chestnode.pipelines.findings import Findings, Progression


def film_groups(findings: Findings, film: Dataset) -> list[Group]:
    cxr = findings.cxr
    assert cxr
    make = Groups(findings, film, cxr.pneumonia)
    pneumonia, progression = cxr.pneumonia, cxr.progression
    numbers = [
        sr.Measurement(codes.PROBABILITY, pneumonia.probability, codes.NO_UNITS),
        sr.Measurement(codes.THRESHOLD, pneumonia.threshold, codes.NO_UNITS),
        sr.Measurement(codes.SEVERITY, cxr.severity, codes.scale(18)),
    ]
    if progression:
        numbers.append(sr.Measurement(codes.PROFILE, cxr.course[-1].profile, codes.scale(100)))
        note = codes.COURSE, "; ".join(f"{wording.film(f.acquired, f.view)}: {f.severity}" for f in cxr.course)
    else:
        note = codes.NO_COMPARISON, findings.withheld["cxr.progression"]
    groups = [noted(make.summary(numbers), [note])]
    comparisons = {"Change since the prior": progression, "Change over the episode": cxr.since_first}
    groups += [_comparison(make, name, comparison) for name, comparison in comparisons.items() if comparison]
    for name, zone in cxr.zones.items():
        side, level = name.split("_")
        common = make.common(f"{side.title()} {level} zone", codes.LEVELS[level], codes.SIDES[side])
        common["measurements"] = [sr.Measurement(codes.SEVERITY, zone.severity, codes.scale(3))]
        if change := progression and progression.zones[name]:
            common["measurements"] += _change(change.prior_severity, change.change, 3)
            common["qualitative_evaluations"] = direction(change.verdict)
        groups.append(make.outlined(zone.outline, film.SOPInstanceUID, None, **common))
    return groups


def _comparison(make: Groups, name: str, progression: Progression) -> Group:
    group = sr.MeasurementsAndQualitativeEvaluations(
        measurements=[
            sr.Measurement(codes.INTERVAL, progression.days, codes.DAYS),
            *_change(progression.prior_severity, progression.severity_change, 18),
            sr.Measurement(codes.PROBABILITY_WORSE, progression.probability_worse, codes.NO_UNITS),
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
        sr.Measurement(codes.SEVERITY_CHANGE, change, codes.NO_UNITS),
    ]
