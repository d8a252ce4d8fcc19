"""CSV and XLSX tables, as people save them."""

import csv
import io
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

LARGEST_MB = 100
"""Of a CSV file. A workbook may unpack to five times as much."""
MOST_ROWS, MOST_COLUMNS, MOST_TITLE_ROWS = 500_000, 1000, 50

_Lines = Iterator[tuple[int, list[str]]]


class TableError(Exception):
    """Names the file, the row and the cause."""


class Row(dict[str, str]):
    """Cells by column name."""

    number: int
    """As a spreadsheet counts."""
    titles: dict[str, str]
    """Of the columns, as they are written."""


def plain(title: str) -> str:
    """In lower case with underscores, and without a unit in brackets."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"[(\[].*[)\]]", "", title).casefold()))


def _usual(title: str) -> str:
    """Subscripts, and the wide brackets of East Asian keyboards, as their plain forms."""
    return unicodedata.normalize("NFKC", title)


def read_table(
    path: Path, parse: Callable[[Row], T], key: str | Collection[str] = "id", name: Callable[[str], str] = plain
) -> list[T]:
    """The header is the first row with a column `key`. Titles above it and empty rows are passed over."""
    keys = [key] if isinstance(key, str) else key
    if path.stat().st_size > LARGEST_MB * 1e6:
        raise TableError(f"{path} is larger than {LARGEST_MB} MB.")
    try:
        for lines in _sheets(path) if zipfile.is_zipfile(path) else _readings(path):
            filled = ((number, cells) for number, row in lines if any(cells := [cell.strip() for cell in row]))
            for _, titles in islice(filled, MOST_TITLE_ROWS):
                if set(keys) & set(names := list(map(name, map(_usual, titles)))) and sum(map(bool, titles)) > 1:
                    return _parsed(path, names, titles, filled, parse)
    except csv.Error as error:
        raise TableError(f"{path} cannot be read as CSV: {error}.") from None
    raise TableError(f"{path} has no row that names the columns: none holds {' or '.join(map(repr, keys))} and more.")


def _parsed(path: Path, names: list[str], titles: list[str], lines: _Lines, parse: Callable[[Row], T]) -> list[T]:
    for twice in (name for name, count in Counter(names).items() if name and count > 1):
        written = " and ".join(repr(title) for name, title in zip(names, titles, strict=True) if name == twice)
        raise TableError(f"{path}: the columns {written} mean the same. Remove or rename one.")
    width, parsed = max(index for index, title in enumerate(titles, 1) if title), []
    shared = {name: _usual(title) for name, title in zip(names, titles, strict=True) if name}
    for number, cells in lines:
        if cells == titles:
            continue
        try:
            if len(cells) < width or any(cells[width:]):
                raise ValueError(f"its cells do not fit the {width} column names")
            row = Row((name, cell) for name, cell in zip(names, cells, strict=False) if name)
            row.number, row.titles = number, shared
            parsed.append(parse(row))
        except KeyError as error:
            raise TableError(f"{path} has no column {error}.") from None
        except ValueError as error:
            raise TableError(f"{path}, row {number}: {error}.") from None
        if len(parsed) > MOST_ROWS:
            raise TableError(f"{path} has over {MOST_ROWS:,} rows.")
    return parsed


def _readings(path: Path) -> Iterator[_Lines]:
    """One for each separator."""
    from charset_normalizer import from_path

    if not (text := from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()):
        raise TableError(f"{path} is neither text nor XLSX. Save it as CSV in UTF-8, or as XLSX.")
    for delimiter in ",;\t|":
        yield enumerate(csv.reader(io.StringIO(str(text), newline=""), delimiter=delimiter, skipinitialspace=True), 1)


def _sheets(path: Path) -> Iterator[_Lines]:
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > 5 * LARGEST_MB * 1e6:
                raise TableError(f"{path} unpacks to over {5 * LARGEST_MB} MB.")
        for sheet in load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True):
            sheet.reset_dimensions()
            yield _padded(path, sheet.iter_rows(values_only=True))
    except (KeyError, ValueError, OSError, SyntaxError, zipfile.BadZipFile):
        raise TableError(f"{path} is not an XLSX workbook. Save it as XLSX or CSV.") from None


def _padded(path: Path, rows: Iterable[tuple[object, ...]]) -> _Lines:
    """A workbook leaves out the empty cells at the end of a row."""
    width = 0
    try:
        for number, row in enumerate(rows, 1):
            width = min(max(width, len(row)), MOST_COLUMNS)
            yield number, [*map(_text, row[:width]), *[""] * (width - len(row))]
    except (ValueError, SyntaxError, zipfile.BadZipFile):
        raise TableError(f"{path} is damaged. Save it again.") from None


def _text(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}"
    return "" if cell is None else cell.isoformat() if isinstance(cell, datetime) else str(cell)
