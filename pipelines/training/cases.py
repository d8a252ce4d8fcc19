"""What films and scans have in common as cases to learn from."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from chestnode.pipelines.tables.cells import SPLITS, choice, optional_number

AUDIT_FILE = "audit.txt"
"""A collection with one is a site's own."""


def is_site(data: Path) -> bool:
    return (data / AUDIT_FILE).exists()


@dataclass(frozen=True, eq=False, kw_only=True)
class Case:
    folder: Path
    id: str
    patient: str
    split: str
    source: str
    trainable: bool
    """False for a case that is only ever measured."""
    age_years: float | None
    sex: str
    view: str
    scanner: str
    kernel: str
    row: str
    """In the site's table."""
    pixels: str
    """A digest of a site's image."""

    def forget(self) -> None:
        """Drop the images that were read. A site's scans do not all fit in memory."""
        for name in self.__dict__.keys() - {field.name for field in fields(self)}:
            del self.__dict__[name]


def common_fields(folder: Path, row: Mapping[str, str]) -> dict[str, Any]:
    return {
        "folder": folder,
        "id": row["id"],
        "patient": row["patient"],
        "split": choice(row, "split", SPLITS),
        "source": row["source"].lower(),
        "age_years": optional_number(row, "age"),
        "sex": row.get("sex", "").upper(),
        "view": row.get("view", "").upper().removesuffix("-SUPINE"),
        **{name: row.get(name, "") for name in ("scanner", "kernel", "row", "pixels")},
    }
