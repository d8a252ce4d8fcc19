"""The one place where a result gets its identity, series and equipment."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import Any

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import UID, generate_uid

from chestnode.daemon import VERSION
from chestnode.daemon.reports.identity import REQUIRED
from chestnode.pipelines.findings import Findings
from chestnode.pipelines.imaging.instances import MANUFACTURER, text


def reference(source: Dataset) -> Dataset:
    """All that highdicom needs to cite an object, and nothing that it could stumble on."""
    header = Dataset()
    for keyword in (*REQUIRED, "PatientSex", "PatientBirthDate", "StudyDate", "StudyTime"):
        setattr(header, keyword, None)
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID"):
        setattr(header, keyword, text(source, keyword))
    return header


def stable_uid(*names: str) -> UID:
    """The same UID for the same names, on every machine."""
    return generate_uid(entropy_srcs=[MANUFACTURER, *names])


def tracking_uid(source: Dataset, name: str, *, lasting: bool = True) -> UID:
    """A lasting region keeps its tracking UID across a patient's studies."""
    patient = [text(source, keyword) for keyword in ("PatientID", "IssuerOfPatientID")]
    return stable_uid("|".join([*(patient if lasting and patient[0] else [text(source, "StudyInstanceUID")]), name]))


def device_uid(findings: Findings) -> UID:
    """Changes whenever a model is retrained."""
    return stable_uid(*findings.models.values())


@dataclass(frozen=True)
class Series:
    """A new series in the source's study."""

    identity: Dataset
    findings: Findings
    title: str
    number: int
    uid: UID = field(default_factory=generate_uid)
    created: datetime = field(default_factory=datetime.now)

    def arguments(self, instance_number: int) -> dict[str, Any]:
        """What every highdicom constructor takes."""
        revision = self.findings.revision
        # A list of series shows only the start of a description, which is where revisions must differ.
        title = f"revision {revision}: {self.title}" if revision > 1 else self.title
        return {
            "series_instance_uid": self.uid,
            "series_number": self.number,
            "series_description": f"AI {title} (research use)",
            "sop_instance_uid": generate_uid(),
            "instance_number": instance_number,
            "manufacturer": MANUFACTURER,
            "manufacturer_model_name": MANUFACTURER,
            "software_versions": VERSION,
            "contributing_equipment": [self._algorithm(*model) for model in self.findings.models.items()] or None,
        }

    def adopt(self, result: Dataset) -> Dataset:
        """Give a finished object its patient and study, which highdicom's constructors would be too strict about."""
        result.update(self.identity)
        result.SeriesDate, result.SeriesTime = f"{self.created:%Y%m%d}", f"{self.created:%H%M%S}"
        return result

    @staticmethod
    @cache
    def _algorithm(name: str, version: str) -> hd.ContributingEquipment:
        equipment = hd.ContributingEquipment(
            MANUFACTURER, codes.DCM.ProcessingEquipment, manufacturer_model_name=name, software_versions=version
        )
        equipment.DeviceUID = stable_uid(version)
        return equipment
