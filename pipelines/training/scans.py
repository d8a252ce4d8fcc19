"""The CT collection: `ct/volumes.csv` and `ct/slices.csv` with their images and labels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from chestnode.pipelines.arrays import CONSOLIDATION, EFFUSION, GROUND_GLASS, LOBES, SIDES, Floats, Labels, Mask
from chestnode.pipelines.components import extent
from chestnode.pipelines.ct.grid import STEP_MM, to_grid
from chestnode.pipelines.networks.lungmask import STORED_LOBES
from chestnode.pipelines.tables.cells import Value, number, optional_number, quantity
from chestnode.pipelines.tables.reading import read_table
from chestnode.pipelines.training.cases import Case, common_fields, is_site
from chestnode.pipelines.training.markers import MARKERS

THICK_MM = 8
SHORT_NAMES = {name: f"{name[0]}{name.split('_')[1][0]}l" for name in LOBES}
LUNGS_WIDTH_MM = 255
"""Across both lungs of an average adult. It gives a picture its scale."""
WALL_PIXELS = 12
"""Of chest wall around a picture, which is cropped to the lungs."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Scan(Case):
    """A volume, or a single slice as a volume of one, on the analysis grid."""

    finding: str
    lungs_by: str
    lobes_by: str
    lesions_by: str
    file: str
    """Of a single slice. Empty for a volume."""
    has_image: bool
    is_picture: bool
    """An 8-bit slice in an unknown window and at an unknown scale. Both are estimated from its lungs."""
    pixel_mm: float | None
    markers: Mapping[str, Value]
    merged: int = 1
    """How many of the scanner's slices are averaged into one, to imitate a thicker reconstruction."""

    @property
    def is_slice(self) -> bool:
        return bool(self.file)

    @property
    def as_labelled(self) -> "Scan":
        """Without the lesions that a model marked, from which no segmenter may learn."""
        return replace(self, lesions_by="") if self.lesions_by == "model" else self

    @property
    def has_reading(self) -> bool:
        return self._reading_file.exists()

    @cached_property
    def reading(self) -> list[tuple[float, set[str]]]:
        """A radiologist's: the patient's z of each slice, and the lobes that are involved in it."""

        def involved(row: dict[str, str]) -> tuple[float, set[str]]:
            return number(row, "z_mm"), {name for name, short in SHORT_NAMES.items() if number(row, short)}

        return read_table(self._reading_file, involved, key="z_mm")

    @property
    def step_mm(self) -> float:
        return self._spacing_mm[2]

    @property
    def is_clear(self) -> bool:
        """Taken to have no pneumonia, although nobody outlined its lesions."""
        return self.finding in ("normal", "non-covid")

    @cached_property
    def thickened(self) -> "Scan":
        """About 8 mm thick, where the diaphragm and the ribs blur into the lung and look like ground glass."""
        return replace(self, merged=max(round(THICK_MM / self.step_mm), 1))

    @cached_property
    def hu(self) -> Floats:
        image = self._read("image")
        if not self.is_picture:
            return self._on_grid(image - 1024 * self.is_slice)
        lung = self._read("lungs") > 0
        darkest, soft_tissue = np.percentile(image[lung], 2), np.percentile(image[~lung], 60)
        return self._on_grid(-930 + 990 * (image - darkest) / (soft_tissue - darkest))

    @cached_property
    def lungs(self) -> Labels:
        """Without effusion."""
        lungs = self._labels("lungs", {side: side for side in SIDES.values()}) if self.lungs_by else self._blank
        return np.where(self.classes == EFFUSION, np.uint8(0), lungs)

    @cached_property
    def lobes(self) -> Labels:
        return self._labels("lobes", {STORED_LOBES[name]: label for name, label in LOBES.items()})

    @cached_property
    def classes(self) -> Labels:
        """The lesions whose class is known."""
        known = {label: label for label in (GROUND_GLASS, CONSOLIDATION, EFFUSION)}
        return self._labels("lesions", known) if self.lesions_by else self._blank

    @cached_property
    def lesions(self) -> Mask:
        """Ground glass and consolidation, whether or not the class is known."""
        if not self.lesions_by:
            return self._blank > 0
        labels = self._read("lesions")
        return self._on_grid((labels > 0) & (labels != EFFUSION)) > 0.5

    @property
    def involved_percent(self) -> float:
        return float(100 * self.lesions.sum() / np.count_nonzero(self.lungs))

    @cached_property
    def first_slice_mm(self) -> float:
        """The patient's z at the middle of the lowest grid slice."""
        return float(self._nifti("image").affine[2, 3] + (STEP_MM - self.step_mm) / 2)

    @property
    def _reading_file(self) -> Path:
        return self.folder / "volumes" / self.id / "slice_labels.csv"

    @property
    def _blank(self) -> Labels:
        return np.zeros(self.hu.shape, np.uint8)

    def _labels(self, layer: str, renumbered: dict[int, int]) -> Labels:
        stored = self._read(layer)
        shares = np.stack([self._on_grid(stored == label) for label in renumbered])
        return np.asarray(np.array(list(renumbered.values()))[shares.argmax(0)] * (shares.sum(0) > 0.5), np.uint8)

    def _nifti(self, layer: str) -> nibabel.Nifti1Image:
        return nibabel.Nifti1Image.from_filename(self.folder / "volumes" / self.id / f"{layer}.nii.gz")

    def _read(self, layer: str) -> NDArray[Any]:
        if not self.is_slice:
            return np.asarray(self._nifti(layer).dataobj).T
        name = self.file if layer == "image" else f"slices/{self.id}_{layer}.png"
        return np.asarray(Image.open(self.folder / name), np.int16)[None]

    @cached_property
    def _spacing_mm(self) -> tuple[float, ...]:
        if not self.is_slice:
            return tuple(map(float, self._nifti("image" if self.has_image else "lobes").header.get_zooms()))
        if self.pixel_mm:
            return self.pixel_mm, self.pixel_mm, STEP_MM
        columns = extent(self._read("lungs") > 0, 2)
        return (LUNGS_WIDTH_MM / (columns.stop - columns.start),) * 2 + (STEP_MM,)

    def _on_grid(self, values: NDArray[Any]) -> Floats:
        x, y, z = self._spacing_mm
        slabs = np.array([values[start : start + self.merged].mean(0) for start in range(0, len(values), self.merged)])
        grid = to_grid(slabs, np.arange(len(slabs), dtype=np.float64) * z * self.merged, (y, x))
        return np.pad(grid, ((0,), (WALL_PIXELS,), (WALL_PIXELS,))) if self.is_picture else grid


@cache
def read_scans(data: Path) -> list[Scan]:
    """Every volume, lobe map and slice, but for pictures without a lung mask, whose HU cannot be estimated."""
    folder = data / "ct"
    tables = (read_table(folder / name, partial(_scan, folder)) for name in ("volumes.csv", "slices.csv"))
    return [scan for table in tables for scan in table if scan.lungs_by or not scan.is_picture]


def _scan(folder: Path, row: dict[str, str]) -> Scan:
    is_slice = "pixel_mm" in row
    return Scan(
        **common_fields(folder, row),
        finding=row["finding"].lower(),
        lungs_by=row["lungs"].lower(),
        lobes_by=row["lobes"].lower(),
        lesions_by=row["lesions"],
        file=row["file"] if is_slice else "",
        has_image=bool(row["intensity"]),
        is_picture=is_slice and not row["intensity"].upper().startswith("HU"),
        pixel_mm=optional_number(row, "pixel_mm") if is_slice else None,
        markers={name: found[0] for name in MARKERS if (found := quantity(row, name))},
        # The few public images with lobes by people are the only real test of the lobes.
        trainable=is_site(folder.parent) or not (row["intensity"] and row["lobes"].lower() == "people"),
    )
