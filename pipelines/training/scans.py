"""The CT collection: `ct/volumes.csv` and `ct/slices.csv` with their images and labels."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from chestnode.pipelines.arrays import SIDES, Floats, Labels, Mask
from chestnode.pipelines.ct.grid import STEP_MM, to_grid
from chestnode.pipelines.training.tables import SPLITS, choice, read_table

EFFUSION = 3
THICK_MM = 8


@dataclass(frozen=True, eq=False)
class Scan:
    """A volume, or a single slice as a volume of one, on the analysis grid."""

    folder: Path
    id: str
    patient: str
    split: str
    source: str
    finding: str
    lungs_by: str
    lesions_by: str
    slice_pixel_mm: float | None
    """Set for a single slice only."""
    trainable: bool = True
    merged: int = 1
    """How many of the scanner's slices are averaged into one, to imitate a thicker reconstruction."""

    @property
    def thickened(self) -> "Scan":
        """About 8 mm thick, where the diaphragm and the ribs blur into the lung and look like ground glass."""
        return replace(self, merged=max(round(THICK_MM / self._spacing_mm[2]), 1))

    @cached_property
    def hu(self) -> Floats:
        return self._on_grid(self._read("image"))

    @cached_property
    def lungs(self) -> Labels:
        lungs = np.zeros(self.hu.shape, np.uint8)
        if self.lungs_by:
            labels = self._read("lungs")
            for side in SIDES.values():
                lungs[self._on_grid(labels == side) > 0.5] = side
        return lungs

    @cached_property
    def lesions(self) -> Mask:
        if not self.lesions_by:
            return np.zeros(self.hu.shape, bool)
        labels = self._read("lesions")
        return self._on_grid((labels > 0) & (labels != EFFUSION)) > 0.5

    def _nifti(self, layer: str) -> nibabel.Nifti1Image:
        return nibabel.Nifti1Image.from_filename(self.folder / "volumes" / self.id / f"{layer}.nii.gz")

    def _read(self, layer: str) -> NDArray[Any]:
        if self.slice_pixel_mm is None:
            return np.asarray(self._nifti(layer).dataobj).T
        suffix, offset = ("", 1024) if layer == "image" else (f"_{layer}", 0)
        return np.asarray(Image.open(self.folder / "slices" / f"{self.id}{suffix}.png"), np.int16)[None] - offset

    @cached_property
    def _spacing_mm(self) -> tuple[float, ...]:
        if self.slice_pixel_mm:
            return self.slice_pixel_mm, self.slice_pixel_mm, STEP_MM
        return tuple(map(float, self._nifti("image").header.get_zooms()))

    def _on_grid(self, values: NDArray[Any]) -> Floats:
        x, y, z = self._spacing_mm
        slabs = np.array([values[start : start + self.merged].mean(0) for start in range(0, len(values), self.merged)])
        return to_grid(slabs, np.arange(len(slabs), dtype=np.float64) * z * self.merged, (y, x))


def read_scans(data: Path) -> list[Scan]:
    """Every volume and slice whose pixels are HU at a known size."""
    folder = data / "ct"
    tables = (read_table(folder / name, partial(_scan, folder)) for name in ("volumes.csv", "slices.csv"))
    return [scan for table in tables for scan in table if scan]


def _scan(folder: Path, row: dict[str, str]) -> Scan | None:
    if not row["intensity"].upper().startswith("HU"):
        return None
    return Scan(
        folder=folder,
        id=row["id"],
        patient=row["patient"],
        split=choice(row, "split", SPLITS),
        source=row["source"],
        finding=row["finding"].lower(),
        lungs_by=row["lungs"].lower(),
        lesions_by=row["lesions"],
        slice_pixel_mm=float(row["pixel_mm"]) if "pixel_mm" in row else None,
    )
