"""A film as a radiologist would hang it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid

from chestnode.pipelines.arrays import Floats
from chestnode.pipelines.imaging.field import exposed_field, full_range, middle_sample
from chestnode.pipelines.imaging.instances import Instance, code, first_item, number, numbers, text
from chestnode.pipelines.imaging.orientation import Orientation
from chestnode.pipelines.refusal import Reason, Refusal

Table = NDArray[np.float64]

FEWEST_PIXELS = 200
FEWEST_GREYS = 16
HIDDEN = 0.05
_TOO_SMALL = Reason.TOO_SMALL, "The image is too small to judge. Send the film at its full size."


@dataclass(frozen=True, eq=False)
class Radiograph:
    pixels: Floats
    """0 to 1, bone bright, head up, the patient's right on the left."""
    orientation: Orientation

    def turned(self, quarters: int) -> "Radiograph":
        return Radiograph(np.ascontiguousarray(np.rot90(self.pixels, quarters)), self.orientation.turned(quarters))


def read_radiograph(instance: Instance) -> Radiograph:
    """The exposed field, as the header says to show it."""
    header = instance.header
    raw_class = text(header, "SOPClassUID") == uid.DigitalXRayImageStorageForProcessing
    if raw_class or code(header, "PresentationIntentType") == "FOR PROCESSING":
        raise Refusal(Reason.FOR_PROCESSING, "The film is raw detector data. Send the image meant for presentation.")
    stored = instance.frames()[0]
    if min(stored.shape) < FEWEST_PIXELS:
        raise Refusal(*_TOO_SMALL)
    top, bottom, left, right = _shutter(header)
    shown = _displayed(stored[top:bottom, left:right], header)
    rows, columns = exposed_field(shown)
    field = shown[rows, columns]
    if min(field.shape) < FEWEST_PIXELS / 2:
        raise Refusal(*_TOO_SMALL)
    orientation = replace(
        orientation_of(header),
        stored_shape=(len(field), field.shape[1]),
        corner=(top + rows.start, left + columns.start),
    )
    return Radiograph(np.ascontiguousarray(orientation.upright(full_range(field))), orientation)


def _shutter(header: Dataset) -> tuple[int, int, int, int]:
    """The rows and columns that a viewer leaves visible. A shutter that cannot be right is ignored."""
    edges = "UpperHorizontal", "LowerHorizontal", "LeftVertical", "RightVertical"
    top, bottom, left, right = (int(number(header, f"Shutter{edge}Edge", 0)) for edge in edges)
    top, bottom, left, right = max(top - 1, 0), min(bottom, header.Rows), max(left - 1, 0), min(right, header.Columns)
    if "RECTANGULAR" in code(header, "ShutterShape") and min(bottom - top, right - left) >= FEWEST_PIXELS:
        return top, bottom, left, right
    return 0, header.Rows, 0, header.Columns


def _displayed(stored: NDArray[Any], header: Dataset) -> Floats:
    """The display pipeline runs on the table of possible values, which is far smaller than the image."""
    lowest = int(stored.min())
    values = _rescaled(np.arange(lowest, int(stored.max()) + 1.0), header)
    table = _windowed(values, header, values[middle_sample(stored).astype(np.int32) - lowest])
    # The two attributes describe one and the same inversion.
    if code(header, "PhotometricInterpretation") == "MONOCHROME1" or code(header, "PresentationLUTShape") == "INVERSE":
        table = -table
    indices = stored.astype(np.int32) - lowest
    if len(np.unique(table[indices[::8, ::8]])) < FEWEST_GREYS:
        raise Refusal(Reason.BLANK, "The image is blank.")
    return np.asarray(table, np.float32)[indices]


# pydicom's own functions for these two steps raise on empty attributes and on grey stored as RGB, and wrap the index of
# a long 8-bit table.
def _rescaled(values: Table, header: Dataset) -> Table:
    if (looked_up := _looked_up(values, header, "ModalityLUTSequence")) is not None:
        return looked_up
    return values * (number(header, "RescaleSlope", 1) or 1) + number(header, "RescaleIntercept", 0)


def _windowed(values: Table, header: Dataset, middle: Table) -> Table:
    """A window is only how somebody last looked at the film. One that hides part of its `middle` is not applied."""
    if (looked_up := _looked_up(values, header, "VOILUTSequence")) is not None:
        return looked_up
    centres, width = numbers(header, "WindowCenter"), number(header, "WindowWidth", 0)
    if not centres or width <= 1 or np.mean(np.abs(middle - centres[0]) > width / 2) > HIDDEN:
        return values
    across = (values - centres[0]) / width
    return np.tanh(2 * across) if code(header, "VOILUTFunction") == "SIGMOID" else across.clip(-0.5, 0.5)


def _looked_up(values: Table, header: Dataset, keyword: str) -> Table | None:
    lut = first_item(header, keyword)
    descriptor, data = numbers(lut, "LUTDescriptor"), lut.get("LUTData")
    if len(descriptor) != 3 or not data:
        return None
    if isinstance(data, bytes):
        word = "<u2" if header.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
        data = np.frombuffer(data, "u1" if len(data) == (descriptor[0] or 65536) else word)
    # The first value may be negative, and a file need not say so.
    first = descriptor[1] - 65536 * (descriptor[1] >= 32768 and descriptor[1] > values.max())
    return np.array(data, np.float64, ndmin=1).take(np.rint(values - first).astype(int), mode="clip")


def orientation_of(header: Dataset) -> Orientation:
    """From Patient Orientation. Without it the standard display, L\\F, is assumed."""
    shape = int(header.Rows), int(header.Columns)
    match [direction.strip()[:1] for direction in code(header, "PatientOrientation").split("\\")]:
        case ["L" | "R" as across, "H" | "F" as down]:
            return Orientation(shape, False, down == "H", across == "R")
        case ["H" | "F" as across, "L" | "R" as down]:
            return Orientation(shape, True, across == "H", down == "R")
    return Orientation(shape)
