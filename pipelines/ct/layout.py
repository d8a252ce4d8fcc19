"""Where the scanner's slices lie. With it, results can point into the source without the source's files."""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from chestnode.pipelines.ct.grid import STEP_MM, grid_positions_mm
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
        return cls(
            slices=slices, cosines=tuple(first.cosines.flat), pixel_mm=first.pixel_mm, orientation=volume.orientation
        )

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
