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


def read_table(path: Path, parse: Callable[[dict[str, str]], T]) -> list[T]:
    """Column names may have any letter case. Empty rows are passed over."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        reader = csv.reader(file)
        rows = ([cell.strip() for cell in row] for row in reader if any(map(str.strip, row)))
        names = [name.lower() for name in next(rows, [])]
        try:
            if "id" not in names:
                raise ValueError("the first row must name the columns, with commas between them")
            return [parse(_cells(names, row)) for row in rows]
        except KeyError as error:
            raise TableError(f"{path} has no column {error}.") from None
        except (ValueError, csv.Error) as error:
            raise TableError(f"{path}, line {reader.line_num}: {error}.") from None


def _cells(names: list[str], row: list[str]) -> dict[str, str]:
    if len(row) != len(names):
        raise ValueError(f"{len(row)} cells under {len(names)} column names")
    return dict(zip(names, row, strict=True))


def optional_number(row: dict[str, str], column: str) -> float | None:
    if not row[column]:
        return None
    if not math.isfinite(value := float(row[column])):
        raise ValueError(f"{column} is {row[column]!r}, and must be a number or empty")
    return value


def choice(row: dict[str, str], column: str, allowed: tuple[str, ...]) -> str:
    for value in allowed:
        if value.lower() == row[column].lower():
            return value
    raise ValueError(f"{column} is {row[column]!r}, and must be one of {', '.join(map(repr, allowed))}")
