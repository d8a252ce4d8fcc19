"""Joins a site's table with its studies, and writes the collection with its audit."""

import csv
import hashlib
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from chestnode.pipelines.imaging.instances import Kind
from chestnode.pipelines.networks.models import Models
from chestnode.pipelines.tables.cells import SPLITS
from chestnode.pipelines.tables.reading import TableError
from chestnode.pipelines.tables.writing import as_text
from chestnode.pipelines.training.cases import AUDIT_FILE
from chestnode.pipelines.training.films import BRIXIA_COLUMNS
from chestnode.pipelines.training.loop import Tracker
from chestnode.pipelines.training.markers import MARKERS
from chestnode.pipelines.training.scans import read_scans
from chestnode.pipelines.training.site.audit import Audit, Entry
from chestnode.pipelines.training.site.labels import IMAGES, Labelled, Table
from chestnode.pipelines.training.site.sources import LeftOut, Source, study_of
from chestnode.pipelines.training.site.studies import Study, pseudonym, store_study
from chestnode.weights.files import write_whole
from chestnode.weights.registry import Registry

SHARES = (0.65, 0.8)
"""Where the training patients end, and where the validation patients do."""
LAB_DAYS = 2
"""Markers that were taken longer before or after the study are left out."""

_COMMON = ("id", "row", "patient", "split", "source", "finding", "age", "sex", "scanner", "pixels")
_FILM = ("file", "view", "aspect", "refused", "has_mask", "detail", "label_basis", "covid", "visit", "day")
_TABLES = {
    "cxr/index.csv": (Kind.FILM, (*_COMMON, *_FILM, "extent", "brixia", *BRIXIA_COLUMNS, "opacity_boxes", "licence")),
    "ct/volumes.csv": (Kind.CT, (*_COMMON, "kernel", "intensity", "lungs", "lobes", "lesions", *MARKERS)),
    "ct/slices.csv": (None, _COMMON),
}


def build_collection(table: Table, source: Source, data: Path, track: Tracker) -> str:
    """Returns the audit. Studies that an earlier run has stored are not read again."""
    if any((data / name).exists() for name in _TABLES) and not (data / "studies").exists():
        raise TableError(f"{data} holds another collection. Choose another folder.")
    (data / "studies").mkdir(parents=True, exist_ok=True)
    data.chmod(0o700)
    audit, reader = Audit(table), _Reader(source, data)
    by_study: dict[str, Labelled] = {}
    entries: dict[str, Entry] = {}
    for row in track(table.rows, "Reading studies"):
        try:
            uid = row.study_uid or study_of(row.accession, source)
            if (first := by_study.setdefault(uid, row)) is not row:
                if first.labels != row.labels:
                    raise TableError(f"Rows {first.row} and {row.row} are of one study, and differ. Keep one of them.")
                raise LeftOut("It repeats an earlier row")
            study = reader.study(uid, row)
            if study.pixels in entries:
                raise LeftOut("Its image is that of an earlier row")
            entries[study.pixels] = _entry(row, study, audit)
        except LeftOut as reason:
            audit.note(f"Left out: {reason}", row.row)
    kept = _split(list(entries.values()))
    if not kept:
        raise TableError(f"No row of the table could be used.\n\n{audit.text(kept)}")
    _write(kept, data)
    reader.remove_others({entry.study.id for entry in kept})
    read_scans.cache_clear()
    (data / AUDIT_FILE).write_text(text := audit.text(kept), encoding="utf-8")
    return text


class _Reader:
    def __init__(self, source: Source, data: Path) -> None:
        self._source, self._data = source, data
        self._models = cache(lambda: Models(Registry()))

    def study(self, uid: str, row: Labelled) -> Study:
        digest = hashlib.sha256(uid.encode())
        for layer, path in row.masks.items():
            digest.update(layer.encode() + (path.read_bytes() if path.is_file() else b""))
        if (known := self._data / "studies" / f"{digest.hexdigest()[:16]}.json").exists():
            return Study.model_validate_json(known.read_bytes())
        with self._source.files(uid) as paths:
            study = store_study(paths, row.masks, self._models(), self._data, known.stem)
        write_whole(known, study.model_dump_json().encode())
        return study

    def remove_others(self, kept: set[str]) -> None:
        """So that taking a patient out of the table takes their images out of the folder."""
        for pattern in ("studies/*", "cxr/images/*", "cxr/masks/*", "ct/volumes/*"):
            for path in (path for path in self._data.glob(pattern) if path.stem not in kept):
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def _entry(row: Labelled, study: Study, audit: Audit) -> Entry:
    named = pseudonym(row.patient) if row.patient else ""
    if named and study.patient and named != study.patient:
        raise LeftOut("The study's Patient ID is not the row's")
    if not (study.patient or named):
        audit.note("No Patient ID, so a patient may cross the splits unnoticed; give a column `patient`", row.row)
    if row.day and study.taken and row.markers and abs((row.day - study.taken.date()).days) > LAB_DAYS:
        audit.note(f"Markers left out, as over {LAB_DAYS} days from the study", row.row)
        row = replace(row, markers={})
    refusal = study.cells.get("refused")
    if (refusal or row.image in IMAGES) and study.cells.get("films", "1") != "1":
        raise LeftOut("It has several films, and it is not clear which one is meant")
    if refusal:
        audit.note(f"Used for the gate alone: {refusal.rstrip('.')}", row.row)
    if 0 < len(row.scores.keys() & BRIXIA_COLUMNS) < len(BRIXIA_COLUMNS):
        audit.note("Brixia score left out, as it lacks a zone", row.row)
        row = replace(row, scores={name: score for name, score in row.scores.items() if name not in BRIXIA_COLUMNS})
    return Entry(row, study, study.patient or named or study.id)


def _split(entries: Sequence[Entry]) -> list[Entry]:
    """Where the table does not say, by a digest of the patient, so that nobody moves as the table grows."""
    stated: dict[str, Labelled] = {}
    for entry in (entry for entry in entries if entry.row.split):
        if (first := stated.setdefault(entry.patient, entry.row)).split != entry.row.split:
            both = f"Rows {first.row} and {entry.row.row} are of one patient"
            raise TableError(f"{both}, in the splits {first.split} and {entry.row.split}. Put them in one.")

    def split(patient: str) -> str:
        drawn = SPLITS[sum(int(patient, 16) / 16 ** len(patient) >= share for share in SHARES)]
        return stated[patient].split if patient in stated else drawn

    return [replace(entry, row=replace(entry.row, split=split(entry.patient))) for entry in entries]


def _cells(entry: Entry, series: Sequence[Entry]) -> dict[str, object]:
    row, study = entry.row, entry.study
    pneumonia, covid = row.flags.get("pneumonia"), row.flags.get("covid")
    finding = (
        "out-of-scope" if row.image in IMAGES else {True: "pneumonia", False: "normal", None: "unknown"}[pneumonia]
    )
    zones = [int(row.scores[column]) for column in BRIXIA_COLUMNS if column in row.scores]
    moments = sorted({other.study.taken for other in series if other.study.taken})
    return {
        **study.cells,
        **row.markers,
        **dict(zip(BRIXIA_COLUMNS, zones, strict=False)),
        "id": study.id,
        "pixels": study.pixels,
        "row": row.row,
        "patient": entry.patient,
        "split": row.split,
        "source": "site",
        "finding": finding,
        "detail": IMAGES.get(row.image),
        "label_basis": None if pneumonia is None else "radiologist",
        "covid": None if covid is None or pneumonia is False else int(covid),
        "extent": row.scores.get("extent"),
        "brixia": sum(zones) if zones else None,
        "visit": moments.index(study.taken) if study.taken else None,
        "day": round((study.taken - moments[0]).total_seconds() / 86_400, 2) if study.taken else None,
    }


def _write(entries: Sequence[Entry], data: Path) -> None:
    series = defaultdict(list)
    for entry in entries:
        series[entry.patient, entry.study.kind].append(entry)
    for name, (kind, columns) in _TABLES.items():
        (data / name).parent.mkdir(exist_ok=True)
        with (data / name).open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, columns, extrasaction="ignore")
            writer.writeheader()
            own = (_cells(e, series[e.patient, kind]) for e in entries if kind and e.study.kind is kind)
            writer.writerows(
                {c: as_text(v) if c in ("scanner", "kernel") else v for c, v in cells.items()} for cells in own
            )
