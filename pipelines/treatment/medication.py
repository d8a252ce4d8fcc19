"""A table of who was given which drug, and when."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

from chestnode.pipelines.tables.cells import PATIENT_TITLES, DateOrder, Dates, identifier
from chestnode.pipelines.tables.reading import Row, TableError, plain, read_table

_TITLES = {
    "patient": PATIENT_TITLES,
    "drug": "drug medication medicine",
    "start": "start startdate from",
    "end": "end enddate stop stopdate to until",
}
_COLUMNS = {title: name for name, titles in _TITLES.items() for title in titles.split()}


class Period(NamedTuple):
    drug: str
    start: date
    end: date | None
    """The last day. None if it goes on."""


def _checked(row: Row) -> Row:
    row["patient"] = identifier(row, "patient")
    for column in ("patient", "drug", "start"):
        if not row[column]:
            raise ValueError(f"{column} is empty")
    if "end" not in row:
        raise KeyError("end")
    return row


def read_medication(path: Path, order: DateOrder | None) -> dict[str, list[Period]]:
    """By Patient ID as it is written. Periods of one drug that touch are joined."""
    rows = read_table(path, _checked, "drug", lambda title: _COLUMNS.get(plain(title).replace("_", ""), plain(title)))
    dates, periods = Dates(path, rows, ["start", "end"], order), defaultdict(list)
    for row in rows:
        start, end = dates.of(row, "start"), dates.of(row, "end")
        if not start or (end and end < start):
            raise TableError(f"{path}, row {row.number}: it has no start, or ends before it starts.")
        drug = "".join(filter(str.isprintable, " ".join(row["drug"].split()))).capitalize()
        periods[row["patient"]].append(Period(drug, start, end))
    return {patient: list(joined(own)) for patient, own in periods.items()}


def joined(periods: list[Period]) -> Iterator[Period]:
    current, *rest = sorted(periods, key=lambda period: period[:2])
    for period in rest:
        if period.drug == current.drug and (not current.end or period.start <= current.end + timedelta(1)):
            current = current._replace(end=current.end and period.end and max(current.end, period.end))
        else:
            yield current
            current = period
    yield current
