"""What the cells of a table mean."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Literal, NamedTuple

from dateutil import parser

from chestnode.pipelines.tables.reading import Row, TableError

SPLITS = ("train", "val", "test")
PATIENT_TITLES = "patient patientid mrn"
DateOrder = Literal["dmy", "mdy"]

_MISSING = re.compile(r"|[-–—?.]+|#?n[/.]?[ad]\.?|nan|null|missing|unknown|not (done|measured|available)", re.I)  # noqa: RUF001
_NUMBER = re.compile(
    r"(?P<bound>[<>≤≥])?=? *(?P<number>[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d\d?)?) *(?P<unit>\D*)", re.I
)
_YES = ("1", "1.0", "1,0", "y", "yes", "true", "t", "pos", "positive", "+", "ja", "wahr", "oui", "vrai")
_NO = ("0", "0.0", "0,0", "n", "no", "false", "f", "neg", "negative", "nein", "falsch", "non", "faux")
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/. ]) *(\d\d?)\2 *(\d\d|\d{4})([T, ].*)?")


class Value(NamedTuple):
    number: float
    bound: str = ""
    """`<` or `>` where a laboratory gives only its limit."""

    def __str__(self) -> str:
        return f"{self.bound}{self.number:g}"

    def nearest(self, estimate: float) -> float:
        """Of all that this value may stand for."""
        return {"<": min(estimate, self.number), ">": max(estimate, self.number)}.get(self.bound, self.number)


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell))


def quantity(row: Mapping[str, str], column: str) -> tuple[Value, str] | None:
    """With the unit that follows it. A comma is a decimal one, since no value that we read reaches a thousand."""
    if is_missing(cell := row.get(column, "")):
        return None
    if not (parts := _NUMBER.fullmatch(unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-"))):
        raise ValueError(f"{column} is {cell!r}, and must be a number")
    bound = {"≤": "<", "≥": ">", None: ""}.get(parts["bound"], parts["bound"])
    return Value(float(parts["number"].replace(",", ".")), bound), parts["unit"].strip()


def optional_number(row: Mapping[str, str], column: str) -> float | None:
    if (found := quantity(row, column)) and (found[0].bound or found[1]):
        raise ValueError(f"{column} is {row[column]!r}, and must be a plain number")
    return found[0].number if found else None


def number(row: Mapping[str, str], column: str) -> float:
    if (value := optional_number({column: row[column]}, column)) is None:
        raise ValueError(f"{column} is {row[column]!r}, and must be a number")
    return value


def choice(row: Mapping[str, str], column: str, allowed: tuple[str, ...]) -> str:
    for value in allowed:
        if value.lower() == row[column].lower():
            return value
    raise ValueError(f"{column} is {row[column]!r}, and must be one of {', '.join(map(repr, allowed))}")


def flag(row: Mapping[str, str], column: str) -> bool | None:
    cell = row.get(column, "").casefold()
    if cell in _YES or cell in _NO:
        return cell in _YES
    # In a column of yes and no, a dash may mean either negative or unknown.
    if cell == "-" or not is_missing(cell):
        raise ValueError(f"{column} is {row[column]!r}, and must be yes, no or empty")
    return None


def identifier(row: Mapping[str, str], column: str) -> str:
    """Without what spreadsheets add to keep it as text, or to make it a number."""
    cell = re.sub(r'^="(.*)"$|^\'(.*)', r"\1\2", row.get(column, ""))
    if re.fullmatch(r"\d([.,]\d+)?E\+\d+", cell, re.I):
        raise ValueError(
            f"{column} is {cell!r}: a spreadsheet has rounded it. Format the column as text, and refill it"
        )
    return cell


def unpadded(name: str) -> str:
    """As a spreadsheet may have left an identifier that it took for a number."""
    return re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", name).casefold()


def may_mean(written: str, name: str) -> bool:
    """A spreadsheet drops zeros, and never adds any."""
    return written == name if written.startswith("0") else unpadded(written) == unpadded(name)


class Dates:
    """Whether the day or the month comes first is decided once for a whole table, and never guessed."""

    def __init__(self, path: Path, rows: Sequence[Row], columns: Sequence[str], order: DateOrder | None) -> None:
        self._path = path
        cells = [(row, row.get(column, "")) for row in rows for column in columns]
        parts = [(row, found) for row, cell in cells if (found := _DAY_AND_MONTH.fullmatch(cell))]
        day_first = [row for row, found in parts if int(found[1]) > 12 or found[2] == "."]
        month_first = [row for row, found in parts if int(found[3]) > 12]
        for row, found in parts if not order else ():
            if found[2] == "-" and len(found[4]) == 2:
                raise TableError(f"{path}, row {row.number}: {found[0]!r} may have the year first. Write it out.")
        if day_first and month_first and not order:
            both = f"row {day_first[0].number} has the day first, and row {month_first[0].number} the month"
            raise TableError(f"{path}: {both}. Write the dates alike.")
        if not (order or day_first or month_first):
            for row, found in (part for part in parts if int(part[1][1]) != int(part[1][3])):
                fix = "Give --dates dmy or --dates mdy"
                raise TableError(f"{path}, row {row.number}: {found[0]!r} may have the day or the month first. {fix}.")
        self._day_first = order == "dmy" if order else bool(day_first)

    def of(self, row: Row, column: str) -> date | None:
        if is_missing(cell := row.get(column, "")):
            return None
        with suppress(ValueError, OverflowError):
            if 1950 <= (day := self._parsed(cell)).year <= 2100:
                return day
        raise TableError(f"{self._path}, row {row.number}: {column} is {cell!r}, and must be a date like 2024-03-05.")

    def _parsed(self, cell: str) -> date:
        if re.fullmatch(r"\d{5}([.,]\d+)?", cell):  # As a spreadsheet counts days.
            return date(1899, 12, 30) + timedelta(int(cell[:5]))
        if found := _DAY_AND_MONTH.fullmatch(cell):
            day, month = map(int, (found[1], found[3])[:: 1 if self._day_first else -1])
            return date(int(found[4]) + 2000 * (len(found[4]) == 2), month, day)
        if not re.match(r"\d{4}|.*[A-Za-z]{3}", cell):  # The parser would guess which number is the month.
            raise ValueError
        # The parser fills in whatever is not written, which two different fillings show.
        first, second = (parser.parse(cell, default=datetime(n, n, n), ignoretz=True).date() for n in (1, 3))
        if first != second:
            raise ValueError
        return first
