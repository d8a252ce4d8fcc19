"""Finds the studies in files and folders."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from pydicom.errors import InvalidDicomError

from chestnode.pipelines.imaging.instances import Instance, Kind, acquired, is_uid, text
from chestnode.pipelines.imaging.patients import Patient


@dataclass
class FoundStudy:
    paths: dict[str, Path] = field(default_factory=dict)
    """By SOP Instance UID, so that a second copy of an instance counts once."""
    patient: Patient | None = None
    earliest: datetime = datetime.max
    latest: datetime = datetime.min
    kinds: set[Kind] = field(default_factory=set)
    """These four are of its dated films and CT images."""

    def add(self, instance: Instance) -> None:
        self.paths.setdefault(instance.uid, instance.path)
        if instance.kind is not Kind.OTHER and (taken := acquired(instance.header)):
            self.kinds.add(instance.kind)
            self.patient = Patient.of(instance.header)
            self.earliest, self.latest = min(self.earliest, taken), max(self.latest, taken)


@dataclass
class Found:
    studies: dict[str, FoundStudy] = field(default_factory=lambda: defaultdict(FoundStudy))
    """By Study Instance UID."""
    strays: list[Path] = field(default_factory=list)
    """Files that are not DICOM, or belong to no study."""
    damaged: dict[Path, str] = field(default_factory=dict)


def files_under(paths: Iterable[Path]) -> list[Path]:
    return [file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path]) if file.is_file()]


def find_studies(files: Iterable[Path]) -> Found:
    found = Found()
    for path in files:
        try:
            instance = Instance.read(path)
            study_uid, sop_uid = text(instance.header, "StudyInstanceUID"), instance.uid
        except InvalidDicomError:
            found.strays.append(path)
        except Exception as error:  # pydicom has no one exception for a damaged header.
            found.damaged[path] = getattr(error, "strerror", None) or "Its header is damaged"
        else:
            if is_uid(study_uid) and is_uid(sop_uid):
                found.studies[study_uid].add(instance)
            elif study_uid or sop_uid:
                found.damaged[path] = "Its Study or SOP Instance UID is missing or invalid"
            else:
                found.strays.append(path)
    return found
