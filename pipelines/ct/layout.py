"""Where the scanner's slices lie. With it, results can point into the source without the source's files."""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from chestnode.pipelines.arrays import Labels, Mask
from chestnode.pipelines.ct.grid import STEP_MM, grid_positions_mm, plane_shape
from chestnode.pipelines.ct.tilt import NEGLIGIBLE_DEGREES, Tilt
from chestnode.pipelines.findings import Outline, SliceOutline
from chestnode.pipelines.imaging.instances import numbers
from chestnode.pipelines.imaging.orientation import Orientation
from chestnode.pipelines.imaging.volume import Volume


class SourceSlice(BaseModel, frozen=True):
    sop_instance_uid: str
    frame_number: int | None
    instance_number: int | None
    origin_mm: tuple[float, ...]
    position_mm: float


class Layout(BaseModel, frozen=True):
    slices: list[SourceSlice]
    """From the feet to the head."""
    cosines: tuple[float, ...]
    pixel_mm: tuple[float, float]
    """Both as the header gives them."""
    orientation: Orientation
    straightened: bool = False
    """Whether the grid is truly axial although the slices are not. Otherwise it follows the slices."""

    @classmethod
    def of(cls, volume: Volume) -> Self:
        stack, first = volume.stack, volume.stack.frames[0]
        slices = [
            SourceSlice(
                sop_instance_uid=frame.instance.uid,
                frame_number=frame.number,
                instance_number=next(map(int, numbers(frame.instance.header, "InstanceNumber")), None),
                origin_mm=tuple(frame.origin_mm),
                position_mm=position_mm,
            )
            for frame, position_mm in zip(stack.frames, stack.positions_mm, strict=True)
        ]
        layout = cls(
            slices=slices, cosines=tuple(first.cosines.flat), pixel_mm=first.pixel_mm, orientation=volume.orientation
        )
        return layout.model_copy(update={"straightened": len(slices) > 1 and layout.tilt.degrees > NEGLIGIBLE_DEGREES})

    @property
    def tilt(self) -> Tilt:
        """From the positions and direction cosines. Gantry/Detector Tilt is often absent, or of either sign."""
        orientation, step = self.orientation, -1 if self.orientation.transposed else 1
        across, down = np.reshape(self.cosines, (2, 3))[::step]
        run = np.polyfit(self.positions_mm, [source.origin_mm for source in self.slices], 1)[0]
        axes = [run, -down if orientation.rows_reversed else down, -across if orientation.columns_reversed else across]
        plane = plane_shape(orientation.stored_shape, self.pixel_mm)[::step]
        return Tilt(np.transpose(axes)[::-1].copy(), (len(grid_positions_mm(self.positions_mm)), *plane))

    def as_scanned(self, labels: Labels) -> Labels:
        """From the grid to one that follows the scanner's slices. The methods below count that one's levels."""
        return self.tilt.as_scanned(labels) if self.straightened else labels

    def area_cm2(self, outline: Outline) -> float:
        x, y = np.transpose(outline)
        return round(float(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 * np.prod(self.pixel_mm) / 100), 1)

    def outline(self, scanned: Mask, level: int) -> SliceOutline:
        source, outline = self.slices[self.source_level(level)], self.orientation.outline(scanned[level])
        return SliceOutline(sop_instance_uid=source.sop_instance_uid, frame_number=source.frame_number, outline=outline)

    @cached_property
    def positions_mm(self) -> NDArray[np.float64]:
        return np.array([source.position_mm for source in self.slices])

    @property
    def step_mm(self) -> float:
        return float(np.median(np.diff(self.positions_mm)))

    @property
    def sop_instance_uids(self) -> list[str]:
        return list(dict.fromkeys(source.sop_instance_uid for source in self.slices))

    def source_level(self, grid_level: int) -> int:
        """The scanner's slice that is nearest to a slice of the grid."""
        return int(np.abs(self.positions_mm - grid_positions_mm(self.positions_mm)[grid_level]).argmin())

    def grid_spans(self) -> list[range]:
        """For each of the scanner's slices the nearest of the grid, and its neighbours too where it covers them."""
        nearest = np.abs(self.positions_mm[:, None] - grid_positions_mm(self.positions_mm)).argmin(1).tolist()
        reach = int(self.step_mm > 2 * STEP_MM)
        return [range(max(level - reach, 0), level + reach + 1) for level in nearest]
