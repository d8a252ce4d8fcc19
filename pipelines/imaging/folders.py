"""Finds the studies in files and folders."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from chestnode.pipelines.imaging.files import has_preamble, may_be_dicom
from chestnode.pipelines.imaging.instances import Instance, Kind, acquired, is_uid, items, text, values
from chestnode.pipelines.imaging.patients import Patient
from chestnode.pipelines.refusal import Refusal


@dataclass
class FoundStudy:
    _copies: dict[Hashable, Path] = field(default_factory=dict)
    """By SOP Instance UID and patient, so that a second copy of an instance counts once."""
    accessions: set[str] = field(default_factory=set)
    patient: Patient | None = None
    earliest: datetime = datetime.max
    latest: datetime = datetime.min
    kinds: set[Kind] = field(default_factory=set)
    """These four are of its dated films and CT images."""

    @property
    def paths(self) -> list[Path]:
        return list(self._copies.values())

    def add(self, instance: Instance) -> None:
        """Of two whole copies the larger is kept, since the other may be lossy."""
        self.accessions.add(text(instance.header, "AccessionNumber"))
        key = instance.uid, Patient.of(instance.header), text(instance.header, "PatientName")
        if (other := self._copies.setdefault(key, instance.path)) != instance.path:
            copies = Instance.read(other), instance
            self._copies[key] = max(copies, key=lambda copy: (copy.is_whole, copy.path.stat().st_size)).path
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
    """With a sentence on what is wrong."""


def files_under(paths: Iterable[Path]) -> list[Path]:
    """A DICOMDIR stands for the files that it lists. What cannot be opened is listed too, so that it is reported."""
    files: list[Path] = []
    for path in paths:
        if path.is_dir():
            files += _walk(path, set())
        elif _plain_name(path.name) == "dicomdir":
            files += _listed(path) or [path]
        else:
            files.append(path)
    return files


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Links are followed, but never round in a circle."""
    seen.add(folder.resolve())
    try:
        entries = sorted(folder.iterdir())
    except OSError:
        yield folder
        return
    for entry in entries:
        if os.path.isdir(entry):  # noqa: PTH112 - Path.is_dir raises where access is denied.
            yield from () if entry.resolve() in seen else _walk(entry, seen)
        elif os.path.isfile(entry) or not os.path.exists(entry):  # noqa: PTH110, PTH113
            yield entry


def _plain_name(name: str) -> str:
    """A mounted disc may show its names in lower case, or with ISO 9660's dot and version."""
    return name.casefold().removesuffix(";1").rstrip(".")


def _listed(dicomdir: Path) -> list[Path]:
    try:
        records = items(Instance.read(dicomdir).header, "DirectoryRecordSequence")
    except (Refusal, OSError):
        return []
    root = dicomdir.parent
    present = {tuple(map(_plain_name, path.relative_to(root).parts)): path for path in _walk(root, set())}
    listed = filter(None, (values(record, "ReferencedFileID") for record in records))
    return [present.get(tuple(map(_plain_name, parts)), root.joinpath(*parts)) for parts in listed]


def find_studies(files: Iterable[Path]) -> Found:
    found = Found()
    for path in files:
        try:
            instance = _image(path)
        except OSError as error:
            found.damaged[path] = f"{error.strerror}."
        except Refusal as refusal:
            found.damaged[path] = refusal.text
        else:
            study_uid = text(instance.header, "StudyInstanceUID") if instance else ""
            if instance and is_uid(study_uid) and is_uid(instance.uid):
                found.studies[study_uid].add(instance)
            elif instance and (study_uid or instance.kind is not Kind.OTHER):
                found.damaged[path] = "Its Study or SOP Instance UID is missing, or is not digits and dots."
            else:
                found.strays.append(path)
    return found


def _image(path: Path) -> Instance | None:
    """None for a file that is not DICOM. Without a preamble, that is any file that does not parse."""
    with path.open("rb") as file:
        start = file.read(256)
    try:
        return Instance.read(path) if may_be_dicom(start) else None
    except Refusal:
        if has_preamble(start):
            raise
        return None
