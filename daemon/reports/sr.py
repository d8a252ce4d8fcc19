"""Findings as a TID 1500 measurement report."""

from collections.abc import Sequence
from typing import Any

import highdicom as hd
import numpy as np
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes as standard
from pydicom.sr.coding import Code

from chestnode.daemon import VERSION
from chestnode.daemon.reports import codes, wording
from chestnode.daemon.reports.header import Series, device_uid, reference, stable_uid
from chestnode.pipelines.findings import CtFindings, CxrFindings, Findings, Involvement, Outline, Progression, Verdict
from chestnode.pipelines.imaging.instances import MANUFACTURER, text

CONTAINS = sr.RelationshipTypeValues.CONTAINS
Group = sr.MeasurementsAndQualitativeEvaluations | sr.PlanarROIMeasurementsAndQualitativeEvaluations


def build_sr(
    series: Series, sources: Sequence[Dataset], priors: Sequence[Dataset], predecessor: Dataset | None
) -> Dataset:
    findings = series.findings
    groups = _Groups(findings, sources)
    observer = sr.DeviceObserverIdentifyingAttributes(device_uid(findings), MANUFACTURER, MANUFACTURER, MANUFACTURER)
    report = sr.MeasurementReport(
        observation_context=sr.ObservationContext(
            observer_device_context=sr.ObserverContext(standard.DCM.Device, observer)
        ),
        procedure_reported=codes.CT_PROCEDURE if findings.ct else codes.FILM_PROCEDURE,
        imaging_measurements=groups.all(),
        title=standard.DCM.ImagingMeasurementReport,
    )
    # Before the measurements. highdicom's own library demands attributes that many films lack.
    report[0].ContentSequence.insert(-1, _image_library(sources))
    document = sr.ComprehensiveSR(
        # The first item decides the study that the report is filed in, so the priors come last.
        evidence=[reference(image) for image in (*sources, *priors)],
        content=report[0],
        is_complete=True,
        previous_versions=[reference(predecessor)] if predecessor else None,
        coding_schemes=[hd.coding_schemes.CodingSchemeIdentificationItem(codes.PRIVATE_SCHEME, MANUFACTURER)],
        **series.arguments(1),
    )
    return series.adopt(document)


def _image_library(sources: Sequence[Dataset]) -> sr.ContainerContentItem:
    group = sr.ContainerContentItem(standard.DCM.ImageLibraryGroup, relationship_type=CONTAINS)
    group.ContentSequence = sr.ContentSequence(
        [
            sr.ImageContentItem(codes.SOURCE, source.SOPClassUID, source.SOPInstanceUID, relationship_type=CONTAINS)
            for source in sources
        ]
    )
    library = sr.ContainerContentItem(standard.DCM.ImageLibrary, relationship_type=CONTAINS)
    library.ContentSequence = sr.ContentSequence([group])
    return library


def _involvement(lung: Involvement) -> list[sr.Measurement]:
    return [
        sr.Measurement(codes.INVOLVED_PERCENT, lung.involved_percent, codes.PERCENT),
        sr.Measurement(codes.INVOLVED_VOLUME, lung.involved_ml, codes.MILLILITRES),
        sr.Measurement(codes.VOLUME, lung.volume_ml, codes.MILLILITRES),
    ]


def _change(prior_severity: float, change: float, top: int) -> list[sr.Measurement]:
    return [
        sr.Measurement(codes.PRIOR_SEVERITY, prior_severity, codes.scale(top)),
        sr.Measurement(codes.SEVERITY_CHANGE, change, codes.NO_UNITS),
    ]


def _direction(verdict: Verdict) -> sr.QualitativeEvaluation:
    return sr.QualitativeEvaluation(codes.CHANGE, codes.change(verdict, wording.CHANGES[verdict]))


def _noted(group: Group, notes: Sequence[tuple[Code, str]]) -> Group:
    group[0].ContentSequence.extend([sr.TextContentItem(name, note, CONTAINS) for name, note in notes])
    return group


class _Groups:
    """The measurement groups of one report."""

    def __init__(self, findings: Findings, sources: Sequence[Dataset]) -> None:
        self._findings = findings
        self._sources = {source.SOPInstanceUID: source for source in sources}
        self._patient = [text(sources[0], keyword) for keyword in ("PatientID", "IssuerOfPatientID")]

    def all(self) -> list[Group]:
        if self._findings.cxr:
            return self._film(self._findings.cxr)
        assert self._findings.ct
        return self._ct(self._findings.ct)

    def _film(self, cxr: CxrFindings) -> list[Group]:
        pneumonia, progression = cxr.pneumonia, cxr.progression
        numbers = [
            sr.Measurement(codes.PROBABILITY, pneumonia.probability, codes.NO_UNITS),
            sr.Measurement(codes.THRESHOLD, pneumonia.threshold, codes.NO_UNITS),
            sr.Measurement(codes.SEVERITY, cxr.severity, codes.scale(18)),
        ]
        verdict = sr.QualitativeEvaluation(codes.VERDICT, codes.verdict(pneumonia.positive, wording.verdict(pneumonia)))
        if progression:
            numbers.append(sr.Measurement(codes.PROFILE, cxr.course[-1].profile, codes.scale(100)))
            note = codes.COURSE, "; ".join(f"{wording.film(f.acquired, f.view)}: {f.severity}" for f in cxr.course)
        else:
            note = codes.NO_COMPARISON, self._findings.withheld["cxr.progression"]
        groups = [_noted(self._summary(numbers, [verdict]), [note])]
        comparisons = {"Change since the prior": progression, "Change over the episode": cxr.since_first}
        groups += [self._comparison(name, comparison) for name, comparison in comparisons.items() if comparison]
        (film_uid,) = self._sources
        for name, zone in cxr.zones.items():
            side, level = name.split("_")
            common = self._common(f"{side.title()} {level} zone", codes.LEVELS[level], codes.SIDES[side])
            common["measurements"] = [sr.Measurement(codes.SEVERITY, zone.severity, codes.scale(3))]
            if change := progression and progression.zones[name]:
                common["measurements"] += _change(change.prior_severity, change.change, 3)
                common["qualitative_evaluations"] = [_direction(change.verdict)]
            groups.append(self._outlined(zone.outline, film_uid, None, **common))
        return groups

    def _comparison(self, name: str, progression: Progression) -> Group:
        group = sr.MeasurementsAndQualitativeEvaluations(
            measurements=[
                sr.Measurement(codes.INTERVAL, progression.days, codes.DAYS),
                *_change(progression.prior_severity, progression.severity_change, 18),
                sr.Measurement(codes.PROBABILITY_WORSE, progression.probability_worse, codes.NO_UNITS),
                sr.Measurement(codes.LUNG_HEIGHT_CHANGE, progression.lung_height_change_percent, codes.PERCENT),
            ],
            qualitative_evaluations=[_direction(progression.verdict)],
            **self._common(name, codes.LUNG, None),
        )
        prior = wording.film(progression.prior_acquired, progression.prior_view)
        return _noted(group, [(codes.PRIOR, f"{prior}; study {progression.prior_study_instance_uid}")])

    def _ct(self, ct: CtFindings) -> list[Group]:
        groups = [self._summary(_involvement(ct), [])]
        for side, lung in ct.lungs.items():
            common = self._common(f"{side.title()} lung", codes.LUNG, codes.SIDES[side])
            groups.append(sr.MeasurementsAndQualitativeEvaluations(measurements=_involvement(lung), **common))
        for side, lesion in ct.key_lesions.items():
            common = self._common(f"Largest opacity, {side} lung", codes.LUNG, codes.SIDES[side], lasting=False)
            where = lesion.outline, lesion.sop_instance_uid, lesion.frame_number
            groups.append(self._outlined(*where, finding_type=codes.OPACITY, **common))
        return groups

    def _summary(self, numbers: list[sr.Measurement], evaluations: list[sr.QualitativeEvaluation]) -> Group:
        findings = self._findings
        # No finding and no side: "opacity, bilateral" would read as a diagnosis, whatever the numbers say.
        group = sr.MeasurementsAndQualitativeEvaluations(
            measurements=numbers,
            qualitative_evaluations=evaluations,
            **self._common("Study summary", codes.LUNG, None),
        )
        notes = [
            (codes.ANALYSED, findings.source or ""),
            *((codes.WARNING, warning) for warning in findings.warnings),
            (codes.LIMITS, f"{wording.STATUS} {wording.limits(findings)}"),
        ]
        return _noted(group, notes)

    def _outlined(self, outline: Outline, sop_instance_uid: str, frame_number: int | None, **common: Any) -> Group:
        sop_class_uid = self._sources[sop_instance_uid].SOPClassUID
        image = sr.SourceImageForRegion(sop_class_uid, sop_instance_uid, [frame_number] if frame_number else None)
        region = sr.ImageRegion(sr.GraphicTypeValues.POLYLINE, np.array([*outline, outline[0]]), image)
        return sr.PlanarROIMeasurementsAndQualitativeEvaluations(referenced_region=region, **common)

    def _common(self, name: str, site: Code, side: Code | None, *, lasting: bool = True) -> dict[str, Any]:
        """A lasting region keeps its tracking UID across a patient's studies."""
        findings = self._findings
        owner = self._patient if lasting and self._patient[0] else [findings.study_instance_uid]
        parameters = [f"{model}={version}" for model, version in findings.models.items()]
        if findings.cxr:
            parameters.append(f"threshold={findings.cxr.pneumonia.threshold}")
        return {
            "tracking_identifier": sr.TrackingIdentifier(stable_uid("|".join([*owner, name])), name),
            "algorithm_id": sr.AlgorithmIdentification(MANUFACTURER, VERSION, parameters),
            "finding_sites": [sr.FindingSite(site, side)],
        }
