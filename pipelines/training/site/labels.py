"""A site's table: which study each row is of, and what is known of it."""

import re
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

from chestnode.pipelines.imaging.instances import is_uid
from chestnode.pipelines.tables import cells
from chestnode.pipelines.tables.cells import DateOrder, Dates, Value
from chestnode.pipelines.tables.reading import Row, TableError, plain, read_table
from chestnode.pipelines.training.films import BRIXIA_COLUMNS
from chestnode.pipelines.training.markers import MARKERS

MASKS = ("lungs", "lobes", "lesions")
FLAGS = ("pneumonia", "covid")
SCORES = {"extent": 8} | dict.fromkeys(BRIXIA_COLUMNS, 3)
IMAGES = {"lateral": "lateral", "child": "paediatric", "not_chest": "non-chest", "cut_off": "partial-chest"}
"""What a film may be instead of `frontal`, with the collection's word for it."""

_TITLES = {
    "accession": "accessionnumber accessionno accessionnr accno acc",
    "study_uid": "studyinstanceuid",
    "patient": cells.PATIENT_TITLES,
    "date": "labdate sampledate",
    "covid": "covid19",
    "spo2": "sao2 saturation oxygensaturation o2sat",
    "heart_rate": "hr pulse",
    "breath_rate": "respiratoryrate resprate",
    "systolic": "sbp systolicbp systolicpressure systolicbloodpressure",
    "diastolic": "dbp diastolicbp diastolicpressure diastolicbloodpressure",
    "pressure": "bp bloodpressure",
    "bicarbonate": "hco3",
    "potassium": "k",
    "crp": "creactiveprotein",
} | dict.fromkeys(("split", "image", "pneumonia", "anion_gap", *SCORES, *MASKS), "")
_COLUMNS = {title: name for name, others in _TITLES.items() for title in (name.replace("_", ""), *others.split())}
_UNITS: dict[str, dict[str, float]] = {
    "%": {"%": 1, "percent": 1},
    "/min": dict.fromkeys(("/min", "1/min", "bpm", "beats/min", "breaths/min"), 1),
    "mm[Hg]": {"mmhg": 1, "kpa": 7.50062},
    "mmol/L": {"mmol/l": 1, "meq/l": 1, "mm": 1},
    "mg/L": {"mg/l": 1, "mg/dl": 10},
}
"""The factor to each of our units."""
_UNIT_AT_END = re.compile(
    f"[ _,]+({'|'.join(u.replace('/', '[/_]') for units in _UNITS.values() for u in units)})$", re.I
)


@dataclass(frozen=True)
class Labelled:
    row: int = field(compare=False)
    accession: str
    study_uid: str
    patient: str
    split: str
    image: str
    flags: dict[str, bool]
    scores: dict[str, float]
    markers: dict[str, Value]
    masks: dict[str, Path]
    implausible: dict[str, str]
    """Values that are left out, as they are written."""
    day: date | None = None
    """On which the markers were taken."""

    @property
    def labels(self) -> tuple[object, ...]:
        return self.split, self.image, self.flags, self.scores, self.markers, self.masks


@dataclass(frozen=True)
class Table:
    rows: list[Labelled]
    columns: list[str]
    unknown_columns: list[str]


def _column(title: str) -> str:
    name = plain(_UNIT_AT_END.sub("", title))
    if (marker := _COLUMNS.get(re.sub("_|units?$", "", name), "")) in MARKERS and name.endswith(("unit", "units")):
        return f"{marker}_unit"
    return _COLUMNS.get(name.replace("_", ""), name)


def read_labels(path: Path, order: DateOrder | None = None) -> Table:
    read = read_table(path, lambda row: (row, _labelled(row, path.parent)), ("accession", "study_uid"), _column)
    if not read:
        raise TableError(f"{path} has no rows under its column names.")
    _check_crp(path, read)
    dates, titles = Dates(path, [row for row, _ in read], ["date"], order), read[0][0].titles
    return Table(
        [replace(labelled, day=dates.of(row, "date")) for row, labelled in read],
        [name for name in titles if name in _TITLES],
        [title for name, title in titles.items() if name.removesuffix("_unit") not in _TITLES],
    )


def _labelled(row: Row, folder: Path) -> Labelled:
    accession, study_uid = cells.identifier(row, "accession"), cells.identifier(row, "study_uid")
    if study_uid and not is_uid(study_uid):
        raise ValueError(f"study_uid is {study_uid!r}, and must be digits and dots")
    if not cells.is_missing(both := row.get("pressure", "")):
        if both.count("/") != 1:
            raise ValueError(f"blood pressure is {both!r}, and must be like 120/80")
        row["systolic"], row["diastolic"] = map(str.strip, both.split("/"))
    markers = {name: value for name in MARKERS if (value := _marker(row, name))}
    scores = {name: score for name in SCORES if (score := cells.optional_number(row, name)) is not None}
    wrong = [
        name for name, value in markers.items() if not MARKERS[name].lowest <= value.number <= MARKERS[name].highest
    ]
    wrong += [
        name for name, score in scores.items() if not 0 <= score <= SCORES[name] or (name != "extent" and score % 1)
    ]
    if {"systolic", "diastolic"} <= markers.keys() and markers["systolic"].number <= markers["diastolic"].number:
        wrong += ["systolic", "diastolic"]
    words = {name: plain(row.get(name, "")) for name in ("split", "image")}
    words["split"] = {"training": "train", "validation": "val", "testing": "test"}.get(words["split"], words["split"])
    return Labelled(
        row.number,
        accession,
        study_uid,
        cells.identifier(row, "patient"),
        cells.choice(words, "split", (*cells.SPLITS, "")),
        cells.choice(words, "image", ("frontal", *IMAGES, "")),
        {name: answer for name in FLAGS if (answer := cells.flag(row, name)) is not None},
        {name: score for name, score in scores.items() if name not in wrong},
        {name: value for name, value in markers.items() if name not in wrong},
        {name: folder / row[name].replace("\\", "/") for name in MASKS if not cells.is_missing(row.get(name, ""))},
        {name: row[name] for name in wrong},
    )


def _titled_unit(title: str) -> str:
    titled = re.search(r"[(\[](.*)[)\]]", title) or _UNIT_AT_END.search(title)
    return titled[1] if titled else ""


def _check_crp(path: Path, read: list[tuple[Row, Labelled]]) -> None:
    """Laboratories give it in mg/L or in mg/dL. Among patients with a CT, some always pass 50 mg/L."""
    bare = [
        labelled.markers["crp"].number
        for row, labelled in read
        if "crp" in labelled.markers
        and not (row.get("crp_unit") or _titled_unit(row.titles["crp"]) or row["crp"][-1].isalpha())
    ]
    if len(bare) >= 10 and max(bare) < 50:
        raise TableError(f"{path}: CRP has no unit, and looks like mg/dL. Call it 'CRP (mg/dL)' or 'CRP (mg/L)'.")


def _marker(row: Row, name: str) -> Value | None:
    """In our unit, from the one in the cell or else in the column's title."""
    if not (found := cells.quantity(row, name)):
        return None
    (value, unit), title, factors = found, row.titles.get(name) or row.titles["pressure"], _UNITS[MARKERS[name].unit]
    unit = (unit or row.get(f"{name}_unit") or _titled_unit(title)).lower().replace(" ", "").replace("_", "/")
    if unit and unit not in factors:
        raise ValueError(f"{name} is in {unit!r}, and must be in {' or '.join(factors)}")
    # A spreadsheet keeps a cell that shows 95% as 0.95.
    factor = 100 if name == "spo2" and value.number <= 1 else factors.get(unit, 1)
    return Value(round(value.number * factor, 3), value.bound)
