"""What to know about a site's data before training on them. Studies are named by their rows."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from chestnode.pipelines.imaging.instances import Kind
from chestnode.pipelines.tables.cells import SPLITS
from chestnode.pipelines.training.figures import auc, correlation
from chestnode.pipelines.training.markers import MARKERS
from chestnode.pipelines.training.site.labels import FLAGS, MASKS, SCORES, Labelled, Table
from chestnode.pipelines.training.site.studies import Study

ROWS_NAMED = 20
FEWEST = 10
"""Values, to say anything of what predicts them."""
TELLING_AUC, TELLING_R = 0.65, 0.3
RARE = 0.1


@dataclass(frozen=True)
class Entry:
    row: Labelled
    study: Study
    patient: str

    def value(self, column: str) -> float | None:
        row = self.row
        return row.markers[column].number if column in row.markers else (row.flags | row.scores).get(column)


class Audit:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._notes: dict[str, list[int]] = defaultdict(list)
        for row in table.rows:
            for column in row.implausible:
                self.note(f"Implausible {column}, taken as missing", row.row)

    def note(self, finding: str, row: int) -> None:
        self._notes[finding].append(row)

    def text(self, entries: Sequence[Entry]) -> str:
        table, kinds = self._table, Counter(entry.study.kind for entry in entries)
        used = f"{len(entries)} of {len(table.rows)} rows are used: {kinds[Kind.FILM]} films and {kinds[Kind.CT]} CTs"
        patients = {split: len({entry.patient for entry in entries if entry.row.split == split}) for split in SPLITS}
        lines = [f"{used}. Patients: {', '.join(f'{count} {split}' for split, count in patients.items())}."]
        lines += ["No Patient ID is in two splits, and no image is there twice."] * bool(entries)
        lines += [f"Columns that are not read: {', '.join(map(repr, table.unknown_columns))}."] * bool(
            table.unknown_columns
        )
        for finding, rows in self._notes.items():
            more = f" and {len(rows) - ROWS_NAMED} more" * (len(rows) > ROWS_NAMED)
            lines.append(f"{finding}: row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:ROWS_NAMED]))}{more}.")
        columns = {*table.columns, *(("systolic", "diastolic") * ("pressure" in table.columns))}
        for column in (column for column in (*FLAGS, *SCORES, *MARKERS) if column in columns and entries):
            lines += ["", *_about(column, entries)]
        lines += [f"\n{mask}: {sum(mask in e.row.masks for e in entries)} masks." for mask in MASKS if mask in columns]
        return "\n".join(lines) + "\n"


def _about(column: str, entries: Sequence[Entry]) -> Iterator[str]:
    known = [(entry, float(value)) for entry in entries if (value := entry.value(column)) is not None]
    values = np.array([value for _, value in known])
    counts = f"{column}: {len(known)} known, {len(entries) - len(known)} missing"
    if not known:
        yield f"{counts}."
    elif column in FLAGS:
        parts = ((split, [value for entry, value in known if entry.row.split == split]) for split in SPLITS)
        balance = "; ".join(f"{split} {own.count(1)} yes, {own.count(0)} no" for split, own in parts)
        yield f"{counts}. {values.mean():.0%} yes: {balance}."
        if not RARE <= values.mean() <= 1 - RARE:
            yield "  Caution: one class is rare."
    else:
        limits = sum(bool(column in entry.row.markers and entry.row.markers[column].bound) for entry, _ in known)
        unit = f" {MARKERS[column].unit}" if column in MARKERS else ""
        spread = f"Median {np.median(values):g}{unit}, from {values.min():g} to {values.max():g}."
        yield f"{counts}{f', {limits} given as a limit' * bool(limits)}. {spread}"
    for fact in ("scanner", "view", "kernel"):
        own = [(entry, value) for entry, value in known if fact in entry.study.cells]
        if len(own) >= FEWEST and len({v for _, v in own}) > 1 and len({e.study.cells[fact] for e, _ in own}) > 1:
            yield _predicted(fact, own, column in FLAGS)


def _predicted(fact: str, known: Sequence[tuple[Entry, float]], is_flag: bool) -> str:
    """By the mean of those who share the fact, in five-fold cross-validation by patient."""
    values = np.array([value for _, value in known])
    groups = np.array([entry.study.cells.get(fact, "") for entry, _ in known])
    folds, guesses = np.array([zlib.crc32(entry.patient.encode()) % 5 for entry, _ in known]), np.zeros(len(known))
    for fold, group in set(zip(folds, groups, strict=True)):
        if (others := (folds != fold) & (groups == group)).any():
            guesses[(folds == fold) & (groups == group)] = values[others].mean() - values[folds != fold].mean()
    name, statistic, telling = ("AUC", auc, TELLING_AUC) if is_flag else ("r", correlation, TELLING_R)
    figure = statistic(np.column_stack([guesses, values]))
    caution = f" Caution: a model may learn the {fact} in place of the disease." * (figure >= telling)
    return f"  The {fact} alone predicts it with {name} {figure:.2f}.{caution}"
