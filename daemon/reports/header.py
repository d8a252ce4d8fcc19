"""The one place where a result gets its patient, study, series and equipment."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from io import BytesIO
from typing import Any

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import UID, generate_uid

from chestnode.daemon import VERSION
from chestnode.pipelines.findings import Findings
from chestnode.pipelines.imaging.files import parse
from chestnode.pipelines.imaging.instances import MANUFACTURER, parse_date, parse_time, text, values
from chestnode.pipelines.imaging.patients import sex_of

_REQUIRED = ("PatientName", "PatientID", "AccessionNumber", "StudyID", "ReferringPhysicianName")
_OPTIONAL_TEXT = ("IssuerOfPatientID", "StudyDescription")
_OPTIONAL = (
    "IssuerOfPatientIDQualifiersSequence",
    "IssuerOfAccessionNumberSequence",
    "PatientSize",
    "PatientWeight",
    "QualityControlSubject",
)


def read_identity(header_bytes: bytes) -> Dataset:
    """Patient and study as they were sent. A value that DICOM does not allow becomes empty; none is invented."""
    source, header = parse(BytesIO(header_bytes)), Dataset()
    # Bytes outside ASCII with no declared character set are read as Latin-1, so they are declared as that.
    header.SpecificCharacterSet = source.get("SpecificCharacterSet") or "ISO_IR 100"
    header.StudyInstanceUID = text(source, "StudyInstanceUID")
    # Text is copied as bytes: decoding and encoding it again does not always give the same name.
    for keyword in (*_REQUIRED, *_OPTIONAL_TEXT):
        element = source.get_item(keyword)
        if (value := element.value if element else None) or keyword in _REQUIRED:
            setattr(header, keyword, value or "")
    for keyword in _OPTIONAL:
        if values(source, keyword):
            header.add(source[keyword])
    header.PatientSex = sex_of(source)
    if re.fullmatch(r"\d{3}[DWMY]", text(source, "PatientAge")):
        header.PatientAge = source.PatientAge
    for keyword in ("PatientBirthDate", "StudyDate"):
        setattr(header, keyword, str(parse_date(text(source, keyword)) or ""))
    header.StudyTime = str(parse_time(text(source, "StudyTime")) or "")
    return header


def reference(source: Dataset) -> Dataset:
    """All that highdicom needs to cite an object, and nothing that it could stumble on."""
    header = Dataset()
    for keyword in (*_REQUIRED, "PatientSex", "PatientBirthDate", "StudyDate", "StudyTime"):
        setattr(header, keyword, None)
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID"):
        setattr(header, keyword, text(source, keyword))
    return header


def citation(sop_class_uid: str, sop_instance_uid: str) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = sop_class_uid, sop_instance_uid
    return item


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
    def _algorithm(name: str, version: str) -> hd.ContributingEquipment:
        equipment = hd.ContributingEquipment(
            MANUFACTURER, codes.DCM.ProcessingEquipment, manufacturer_model_name=name, software_versions=version
        )
        equipment.DeviceUID = stable_uid(version)
        return equipment
