"""Sections through a CT, cut to the lungs, with what was found drawn on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from chestnode.daemon.reports import drawing, wording
from chestnode.daemon.reports.drawing import LESION_COLOURS, PART_COLOURS, WHITE, Size
from chestnode.pipelines.arrays import LESIONS, SIDES, Floats, Mask, involved
from chestnode.pipelines.components import bounds, widened
from chestnode.pipelines.ct.grid import PIXEL_MM, STEP_MM, windowed
from chestnode.pipelines.ct.record import ScanRecord

MARGIN = 12
"""Grid pixels shown around the lungs."""
SMALLEST_LABELLED = 120
"""Pixels of a lobe's section that have room for its name."""


@dataclass(frozen=True, eq=False)
class Section:
    image: Image.Image
    record: ScanRecord
    plane: tuple[Any, ...]
    """Cuts it from a volume on the grid."""

    def outlined(self, *, filled: bool = False) -> Image.Image:
        """With the lobes, or else the lungs, and the lesions. Filled lobes are named, with their scores."""
        maps, lobes = self.record.maps, self.record.reading.ct.lobes
        labels, names = self.record.anatomy
        parts = {name: mask for name, label in names.items() if (mask := labels[self.plane] == label).any()}
        for name, mask in parts.items():
            drawing.outline(self.image, [mask], PART_COLOURS[name], strength=0.75, fill=0.2 * filled)
        for name, label in LESIONS.items():
            if (mask := maps.lesions[self.plane] == label).any():
                drawing.outline(self.image, [mask], LESION_COLOURS[name], fill=0.25 if filled else 0.1)
        if filled and lobes:
            roomy = [name for name, mask in parts.items() if mask.sum() >= SMALLEST_LABELLED]
            texts = {name: (f"{wording.short(name)} {lobes[name].score}", WHITE) for name in roomy}
            drawing.label_masks(self.image, parts, texts, 12 + self.image.height // 45)
        return self.image


@dataclass(frozen=True, eq=False)
class Sections:
    record: ScanRecord
    pixels: NDArray[np.int16] | None = None
    """The scanner's own, for axial sections."""

    @cached_property
    def lung(self) -> Mask:
        return self.record.maps.lungs > 0

    @cached_property
    def around(self) -> list[slice]:
        chest = bounds(self.lung | (self.record.maps.lesions > 0))
        return [
            widened(span, MARGIN // n, length)
            for span, n, length in zip(chest, (2, 1, 1), self.lung.shape, strict=True)
        ]

    @cached_property
    def interest(self) -> Floats:
        """Sections are chosen for their lesions or, where there are none, for their lung."""
        return np.asarray(involved(self.record.maps.lesions) + np.float32(0.01) * self.lung)

    @cached_property
    def _interest_by_level(self) -> Floats:
        """Smoothed, because a blurred diaphragm is wide, but thin."""
        return np.asarray(ndimage.gaussian_filter1d(self.interest.sum((1, 2)), 2))

    def key_level(self, among: NDArray[np.intp]) -> int:
        return int(among[self._interest_by_level[among].argmax()])

    def axial(self, level: int, room: Size) -> Section:
        layout, plane = self.record.about.layout, (level, self.around[1], self.around[2])
        hu = self.record.hu[plane]
        if layout.straightened:
            return self._section(plane, hu, PIXEL_MM, room, "Axial, resampled")
        index = layout.source_level(level)
        if self.pixels is not None:
            scales = zip(self.around[1:], np.divide(self.pixels.shape[1:], self.lung.shape[1:]), strict=True)
            rows, columns = (slice(round(span.start * scale), round(span.stop * scale)) for span, scale in scales)
            hu = self.pixels[index, rows, columns].astype(np.float32)
        numbers = {"frame": layout.slices[index].frame_number, "image": layout.slices[index].instance_number}
        name = next((f"Axial {noun} {number}" for noun, number in numbers.items() if number is not None), "Axial")
        return self._section(plane, hu, PIXEL_MM, room, name)

    def coronal(self, row: int, room: Size) -> Section:
        plane = self._downwards, row, self.around[2]
        return self._section(plane, self.record.hu[plane], STEP_MM, room, "Coronal")

    def sagittal(self, side: str, room: Size) -> Section:
        """Through the middle of a lung, where its fissures show best."""
        plane = self._downwards, self.around[1], int((self.record.maps.lungs == SIDES[side]).sum((0, 1)).argmax())
        return self._section(plane, self.record.hu[plane], STEP_MM, room, f"{side.title()} lung", "AP")

    @property
    def _downwards(self) -> slice:
        return slice(self.around[0].stop - 1, self.around[0].start - 1 if self.around[0].start else None, -1)

    def _section(
        self, plane: tuple[Any, ...], hu: Floats, row_mm: float, room: Size, name: str, marks: str = "RL"
    ) -> Section:
        rows, columns = self.lung[plane].shape
        image = drawing.grey(windowed(hu), drawing.fitted(columns * PIXEL_MM, rows * row_mm, room))
        drawing.mark_sides(image, 24, marks)
        drawing.label(image, (10, image.height - 8), name, 19, "ld")
        return Section(image, self.record, plane)
