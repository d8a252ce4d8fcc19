"""The measurement groups of a CT."""

from collections.abc import Iterator, Mapping
from typing import Any

from highdicom import sr
from pydicom import Dataset
from pydicom.sr.coding import Code

from chestnode.daemon.reports import codes, wording
from chestnode.daemon.reports.ct_places import Places
from chestnode.daemon.reports.groups import Group, Groups, direction, noted
from chestnode.pipelines.ct.record import ScanRecord
from chestnode.pipelines.findings import CtFindings, CtProgression, Findings, Involvement, Lobe, VolumeChange
from chestnode.pipelines.imaging.instances import text

Segments = Mapping[str, tuple[Dataset, int]]
"""By its name in the findings, a segment's segmentation and number."""


def ct_groups(findings: Findings, record: ScanRecord, segments: Segments) -> list[Group]:
    ct = findings.ct
    assert ct
    source, places = record.header, Places(record)
    make = Groups(findings, source, ct.pneumonia)

    def beside(group: Group) -> Group:
        return make.shown_at(group, (0.02, 0.14), *places.blank())

    def region(name: str, **content: Any) -> Group:
        group, where = measured(name, content), places.of(name)
        return make.shown_on(group, where) if where else beside(group)

    def measured(name: str, content: dict[str, Any]) -> Group:
        if name not in segments:
            return sr.MeasurementsAndQualitativeEvaluations(**content)
        segmentation, number = segments[name]
        series = sr.SourceSeriesForSegmentation(text(source, "SeriesInstanceUID"))
        segment = sr.ReferencedSegment(
            segmentation.SOPClassUID, segmentation.SOPInstanceUID, number, source_series=series
        )
        return sr.VolumetricROIMeasurementsAndQualitativeEvaluations(referenced_segment=segment, **content)

    groups = [beside(_summary(make, ct)), *([beside(_comparison(make, ct.progression))] if ct.progression else [])]
    changes = ct.progression.lungs | (ct.progression.lobes or {}) if ct.progression else {}
    for name, part in (ct.lungs | (ct.lobes or {})).items():
        numbers, change = _involvement(wording.title(name), part), changes.get(name)
        numbers += _numbers((codes.CT_SCORE, part.score, codes.scale(5))) if isinstance(part, Lobe) else []
        groups.append(
            region(
                name,
                measurements=numbers + (_change(change) if change else []),
                qualitative_evaluations=direction(change.verdict if change else None),
                **make.common(wording.title(name), *codes.site(name)),
            )
        )
    for name, lesion in ct.lesions.items():
        share = codes.named(codes.INVOLVED_PERCENT, f"{wording.title(name)}, percent of the lungs")
        numbers = _numbers(
            (share, lesion.percent, codes.PERCENT),
            (codes.VOLUME, lesion.volume_ml, codes.MILLILITRES),
            (codes.MEAN_HU, lesion.mean_hu, codes.HOUNSFIELD),
        )
        # A finding's code says that it is there, whatever the volume beside it.
        kind = codes.LESIONS[name] if lesion.volume_ml and (ct.has_opacity or name == "effusion") else None
        common = make.common(wording.title(name), codes.PLEURA if name == "effusion" else codes.LUNG)
        groups.append(region(name, measurements=numbers, finding_type=kind, **common))
    groups += map(beside, _estimates(make, ct))
    for side, key in ct.key_lesions.items():
        common = make.common(f"Largest opacity, {side} lung", *codes.site(side), lasting=False)
        area = codes.named(codes.OUTLINED_AREA, f"Largest {side} opacity, area")
        numbers = _numbers((area, record.about.layout.area_cm2(key.outline), codes.SQUARE_CM))
        groups.append(make.outlined(key, finding_type=codes.OPACITY, measurements=numbers, **common))
    return groups


def _numbers(*measured: tuple[Code, float | None, Code]) -> list[sr.Measurement]:
    """A value that we lack is left out."""
    return [sr.Measurement(name, value, unit) for name, value, unit in measured if value is not None]


def _involvement(title: str, part: Involvement) -> list[sr.Measurement]:
    return _numbers(
        (codes.named(codes.INVOLVED_PERCENT, f"{title}, percent involved"), part.involved_percent, codes.PERCENT),
        (codes.INVOLVED_VOLUME, part.involved_ml, codes.MILLILITRES),
        (codes.VOLUME, part.volume_ml, codes.MILLILITRES),
        (codes.MEAN_HU, part.mean_hu, codes.HOUNSFIELD),
    )


def _change(change: VolumeChange) -> list[sr.Measurement]:
    return _numbers(
        (codes.PRIOR_INVOLVED_VOLUME, change.prior_involved_ml, codes.MILLILITRES),
        (codes.INVOLVED_CHANGE, change.change_ml, codes.MILLILITRES),
    )


def _summary(make: Groups, ct: CtFindings) -> Group:
    numbers = _numbers(
        (codes.CT_SCORE, ct.score, codes.scale(25)),
        (codes.PATTERN_SHARE, ct.pneumonia.probability, codes.scale(1)),
        (codes.PATTERN_THRESHOLD, ct.pneumonia.threshold, codes.scale(1)),
        (codes.QUANTITY, ct.pneumonia.quantity, codes.POINTS),
        (codes.RELATIVE_SEVERITY, ct.course[-1].relative_severity if ct.progression else None, codes.PERCENT),
    )
    notes = [(codes.WITHHELD, reason) for reason in wording.withheld(make.findings)]
    if ct.progression:
        scans = (f"{wording.moment(scan.acquired)}: {scan.involved_percent}%" for scan in ct.course)
        notes.append((codes.CT_COURSE, f"{'; '.join(scans)}. {wording.relative_severity(ct.course)}"))
    else:
        notes.append((codes.NO_COMPARISON, make.findings.withheld["ct.progression"]))
    return noted(make.summary(_involvement("Both lungs", ct) + numbers), notes)


def _comparison(make: Groups, progression: CtProgression) -> Group:
    numbers = _numbers(
        (codes.INTERVAL, progression.days, codes.DAYS),
        (codes.MARGIN, progression.margin_ml, codes.MILLILITRES),
        (codes.LUNG_VOLUME_CHANGE, progression.lung_volume_change_percent, codes.PERCENT),
    )
    group = sr.MeasurementsAndQualitativeEvaluations(
        measurements=_change(progression) + numbers,
        qualitative_evaluations=direction(progression.verdict),
        **make.common("Change since the prior"),
    )
    prior = f"{wording.moment(progression.prior_acquired)}; study {progression.prior_study_instance_uid}"
    return noted(group, [(codes.PRIOR, prior), (codes.LIMITS, wording.change_note(make.findings))])


def _estimates(make: Groups, ct: CtFindings) -> Iterator[Group]:
    def group(title: str, name: Code, unit: Code, values: tuple[float, float, float], note: str) -> Group:
        numbers = _numbers(*zip((name, codes.LOW, codes.HIGH), values, [unit] * 3, strict=True))
        return noted(
            sr.MeasurementsAndQualitativeEvaluations(measurements=numbers, **make.common(title)), [(codes.LIMITS, note)]
        )

    for name, estimate in ct.estimates.items():
        values = estimate.value, estimate.low, estimate.high
        title = f"Estimate: {estimate.meaning}"
        yield group(title, codes.estimated(name, estimate.meaning), codes.unit(estimate.unit), values, wording.ESTIMATE)
    if forecast := ct.forecast:
        values = forecast.involved_percent, forecast.low, forecast.high
        yield group("Forecast", codes.FORECAST, codes.PERCENT, values, wording.forecast(forecast))
