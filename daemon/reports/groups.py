"""What the measurement groups of every report share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.coding import Code

from chestnode.daemon import VERSION
from chestnode.daemon.reports import codes, wording
from chestnode.daemon.reports.header import tracking_uid
from chestnode.pipelines.findings import Findings, Outline, Pneumonia, Verdict
from chestnode.pipelines.imaging.instances import MANUFACTURER

CONTAINS = sr.RelationshipTypeValues.CONTAINS
Group = (
    sr.MeasurementsAndQualitativeEvaluations
    | sr.PlanarROIMeasurementsAndQualitativeEvaluations
    | sr.VolumetricROIMeasurementsAndQualitativeEvaluations
)


def direction(verdict: Verdict | None) -> list[sr.QualitativeEvaluation]:
    return [sr.QualitativeEvaluation(codes.CHANGE, codes.change(verdict, wording.CHANGES[verdict]))] if verdict else []


def noted(group: Group, notes: Sequence[tuple[Code, str]]) -> Group:
    group[0].ContentSequence.extend([sr.TextContentItem(name, note, CONTAINS) for name, note in notes])
    return group


@dataclass(frozen=True)
class Groups:
    findings: Findings
    source: Dataset
    """The header of the film, or of one slice."""
    pneumonia: Pneumonia

    def summary(self, numbers: list[sr.Measurement]) -> Group:
        findings = self.findings
        verdict = codes.verdict(self.pneumonia.positive, wording.verdict(self.pneumonia))
        # No finding and no side: "opacity, bilateral" would read as a diagnosis, whatever the numbers say.
        group = sr.MeasurementsAndQualitativeEvaluations(
            measurements=numbers,
            qualitative_evaluations=[sr.QualitativeEvaluation(codes.VERDICT, verdict)],
            **self.common("Study summary"),
        )
        notes = [
            (codes.ANALYSED, findings.source or ""),
            *((codes.WARNING, warning) for warning in findings.warnings),
            (codes.LIMITS, f"{wording.STATUS} {wording.limits(findings)}"),
        ]
        return noted(group, notes)

    def outlined(self, outline: Outline, sop_instance_uid: str, frame_number: int | None, **common: Any) -> Group:
        frames = [frame_number] if frame_number else None
        image = sr.SourceImageForRegion(self.source.SOPClassUID, sop_instance_uid, frames)
        region = sr.ImageRegion(sr.GraphicTypeValues.POLYLINE, np.array([*outline, outline[0]]), image)
        return sr.PlanarROIMeasurementsAndQualitativeEvaluations(referenced_region=region, **common)

    def common(
        self, name: str, site: Code = codes.LUNG, side: Code | None = None, *, lasting: bool = True
    ) -> dict[str, Any]:
        parameters = [f"{model}={version}" for model, version in self.findings.models.items()]
        parameters.append(f"threshold={self.pneumonia.threshold}")
        return {
            "tracking_identifier": sr.TrackingIdentifier(tracking_uid(self.source, name, lasting=lasting), name),
            "algorithm_id": sr.AlgorithmIdentification(MANUFACTURER, VERSION, parameters),
            "finding_sites": [sr.FindingSite(site, side)],
        }
