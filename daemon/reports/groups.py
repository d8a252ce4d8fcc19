"""What the measurement groups of every report share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from highdicom import sr
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.sr.coding import Code

from chestnode.daemon import VERSION
from chestnode.daemon.reports import codes, wording
from chestnode.daemon.reports.header import tracking_uid
from chestnode.pipelines.findings import Findings, Outline, Pneumonia, SliceOutline, Verdict
from chestnode.pipelines.imaging.instances import MANUFACTURER

CONTAINS = sr.RelationshipTypeValues.CONTAINS
POLYLINE = sr.GraphicTypeValues.POLYLINE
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
            (codes.SUMMARY, f"{wording.one_line(findings)}."),
            *([(codes.WARNING, wording.replaces(findings))] if findings.revision > 1 else []),
            (codes.ANALYSED, findings.source or ""),
            *((codes.WARNING, warning) for warning in findings.warnings),
            (codes.LIMITS, f"{wording.STATUS} {wording.limits(findings)}"),
        ]
        return noted(group, notes)

    def outlined(self, where: SliceOutline, **common: Any) -> Group:
        region = sr.ImageRegion(
            POLYLINE, _closed(where.outline), self._image(where.sop_instance_uid, where.frame_number)
        )
        return sr.PlanarROIMeasurementsAndQualitativeEvaluations(referenced_region=region, **common)

    def shown_on(self, group: Group, where: SliceOutline) -> Group:
        """For a group about a volume. OHIF opens no report in which any group lacks coordinates."""
        return self._shown(group, _closed(where.outline), where.sop_instance_uid, where.frame_number)

    def shown_at(self, group: Group, shares: tuple[float, float], sop_instance_uid: str, frame: int | None) -> Group:
        """For a group about no region: a dash, at these shares of the image's width and height."""
        size = self.source.Columns, self.source.Rows
        return self._shown(group, np.add(shares, [(0, 0), (0.01, 0)]) * size, sop_instance_uid, frame)

    def common(
        self, name: str, site: Code | None = None, side: Code | None = None, *, lasting: bool = True
    ) -> dict[str, Any]:
        parameters = [f"{model}={version}" for model, version in self.findings.models.items()]
        parameters.append(f"threshold={self.pneumonia.threshold}")
        return {
            "tracking_identifier": sr.TrackingIdentifier(tracking_uid(self.source, name, lasting=lasting), name),
            "algorithm_id": sr.AlgorithmIdentification(MANUFACTURER, VERSION, ["; ".join(parameters)]),
            "finding_sites": [sr.FindingSite(site, side)] if site else None,
        }

    def _shown(self, group: Group, points: NDArray[Any], sop_instance_uid: str, frame_number: int | None) -> Group:
        line = sr.ScoordContentItem(codes.SHOWN_AT, POLYLINE, points, relationship_type=CONTAINS)
        line.ContentSequence = sr.ContentSequence([self._image(sop_instance_uid, frame_number)])
        group[0].ContentSequence.append(line)
        return group

    def _image(self, sop_instance_uid: str, frame_number: int | None) -> sr.SourceImageForRegion:
        return sr.SourceImageForRegion(
            self.source.SOPClassUID, sop_instance_uid, [frame_number] if frame_number else None
        )


def _closed(outline: Outline) -> NDArray[np.float64]:
    return np.array([*outline, outline[0]])
