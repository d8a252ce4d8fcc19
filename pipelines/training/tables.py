"""The CSV tables that describe a collection."""

import csv
import math
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

SPLITS = ("train", "val", "test")


class TableError(Exception):
    """Names the file, the line and the cause."""


def read_table(path: Path, parse: Callable[[dict[str, str]], T], key: str = "id") -> list[T]:
    """The header is the first row with the column `key`, in any letter case. Empty rows are passed over."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines(keepends=True)
    for delimiter in ",;\t":
        reader = csv.reader(lines, delimiter=delimiter)
        rows = ([cell.strip() for cell in row] for row in reader if any(map(str.strip, row)))
        try:
            lowered = ([cell.lower() for cell in row] for row in rows)
            if names := next((row for row in lowered if key in row), None):
                return [parse(_cells(names, row)) for row in rows]
        except KeyError as error:
            raise TableError(f"{path} has no column {error}.") from None
        except (ValueError, csv.Error) as error:
            raise TableError(f"{path}, line {reader.line_num}: {error}.") from None
    raise TableError(f"{path} has no row that names the columns: none holds {key!r}.")


def _cells(names: list[str], row: list[str]) -> dict[str, str]:
    if len(row) != len(names):
        raise ValueError(f"{len(row)} cells under {len(names)} column names")
    return dict(zip(names, row, strict=True))


def number(row: dict[str, str], column: str) -> float:
    if not math.isfinite(value := float(row[column])):
        raise ValueError(f"{column} is {row[column]!r}, and must be a number")
    return value


def optional_number(row: dict[str, str], column: str) -> float | None:
    return number(row, column) if row[column] else None


def choice(row: dict[str, str], column: str, allowed: tuple[str, ...]) -> str:
    for value in allowed:
        if value.lower() == row[column].lower():
            return value
    raise ValueError(f"{column} is {row[column]!r}, and must be one of {', '.join(map(repr, allowed))}")
