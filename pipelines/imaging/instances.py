"""DICOM files as headers, with their pixels decoded on demand."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from enum import StrEnum
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, Sequence, uid
from pydicom.errors import BytesLengthException
from pydicom.multival import MultiValue
from pydicom.pixels.utils import get_expected_length
from pydicom.tag import Tag
from pydicom.valuerep import DA, TM

from chestnode.pipelines.imaging import files
from chestnode.pipelines.imaging.decoding import decode
from chestnode.pipelines.refusal import Reason, Refusal

MANUFACTURER = "chestnode"
"""Marks our own results, which are never input, even if a PACS changes their modality or UIDs."""

EARLIEST_YEAR = 1950
"""An earlier date of acquisition is a placeholder, such as 19000101."""
_TIME_LEVELS = ("Acquisition", "Content", "Series", "Study")

MAX_PIXELS_PER_FRAME = 100_000_000
MAX_VOXELS = 2_500_000_000


class Kind(StrEnum):
    FILM = "film"
    CT = "ct"
    OTHER = "other"


FILM_MODALITIES = ("CR", "DX", "RG")
IMAGE_CLASSES = {
    uid.ComputedRadiographyImageStorage: Kind.FILM,
    uid.DigitalXRayImageStorageForPresentation: Kind.FILM,
    uid.DigitalXRayImageStorageForProcessing: Kind.FILM,
    uid.CTImageStorage: Kind.CT,
    uid.EnhancedCTImageStorage: Kind.CT,
    uid.LegacyConvertedEnhancedCTImageStorage: Kind.CT,
}


def kind_of(header: Dataset) -> Kind:
    if text(header, "Manufacturer") == MANUFACTURER:
        return Kind.OTHER
    sop_class = uid.UID(text(header, "SOPClassUID"))
    if sop_class == uid.SecondaryCaptureImageStorage and code(header, "Modality") in FILM_MODALITIES:
        return Kind.FILM
    return IMAGE_CLASSES.get(sop_class, Kind.OTHER)


def is_uid(value: str) -> bool:
    """Digits and dots only, which also makes it safe as a file name. Leading zeros, though illegal, do occur."""
    return len(value) <= 64 and re.fullmatch(r"[0-9]+(\.[0-9]+)*", value) is not None


_tag = cache(Tag)


def _value(header: Dataset, keyword: str) -> Any:
    """As `header.get`, which takes several times as long over a keyword that is absent."""
    return header[tag].value if (tag := _tag(keyword)) in header.keys() else None  # noqa: SIM118


def values(header: Dataset, keyword: str) -> list[Any]:
    """An attribute's values. One that is absent, empty or unparsable has none."""
    try:
        value = _value(header, keyword)
    except (ValueError, BytesLengthException, NotImplementedError):
        return []
    if isinstance(value, MultiValue | list):
        return list(value)
    return [] if value is None or value == "" else [value]


def items(header: Dataset, keyword: str) -> list[Dataset]:
    """Of a sequence. One that is absent, or stored as something else, has none."""
    sequence = _value(header, keyword)
    return list(sequence) if isinstance(sequence, Sequence) else []


def first_item(header: Dataset, keyword: str) -> Dataset:
    return next(iter(items(header, keyword)), Dataset())


def text(header: Dataset, keyword: str) -> str:
    return "\\".join(str(value) for value in values(header, keyword)).strip()


def code(header: Dataset, keyword: str) -> str:
    return text(header, keyword).upper()


def numbers(header: Dataset, keyword: str) -> list[float]:
    try:
        parsed = [float(value) for value in values(header, keyword)]
    except (TypeError, ValueError):
        return []
    return parsed if np.isfinite(parsed).all() else []


def number(header: Dataset, keyword: str, default: float) -> float:
    return next(iter(numbers(header, keyword)), default)


def parse_date(value: str) -> date | None:
    try:
        return DA(re.sub(r"[-./]", "", value))
    except ValueError:
        return None


def parse_time(value: str) -> time | None:
    try:
        return TM(value.replace(":", ""))
    except ValueError:
        return None


def acquired(header: Dataset) -> datetime | None:
    """From the most specific attributes that say when. Midnight stands for a date without a time."""
    stamp = re.split(r"[+-]", text(header, "AcquisitionDateTime"))[0]
    stated = [(stamp[:8], stamp[8:]), *((text(header, f"{n}Date"), text(header, f"{n}Time")) for n in _TIME_LEVELS)]
    levels = [(parse_date(day), parse_time(clock)) for day, clock in stated]
    levels = [(day, clock) for day, clock in levels if day is None or day.year >= EARLIEST_YEAR]
    day, own_clock = next((level for level in levels if level[0]), (None, None))
    if day is None:
        return None
    clock = next((clock for other, clock in levels if clock and clock != time.min and other in (day, None)), time.min)
    moment = datetime.combine(day, clock)
    # A study that began before midnight may date itself, and give only the time of an image from after it.
    past_midnight = own_clock and datetime.combine(day, own_clock) - moment > timedelta(hours=12) and day < date.max
    return moment + timedelta(1) if past_midnight else moment


@dataclass(frozen=True, eq=False)
class Instance:
    path: Path
    header: Dataset
    fault: Refusal | None = None
    """What is wrong with a header that could be read only as far as its patient and study."""

    @classmethod
    def read(cls, path: Path) -> "Instance":
        """Raises a Refusal if even the patient and the study cannot be read."""
        with path.open("rb") as file:
            try:
                return cls(path, files.parse(file))
            except Refusal as refusal:
                file.seek(0)
                return cls(path, files.parse(file, files.IDENTITY), Refusal(refusal.reason, refusal.text))

    @cached_property
    def uid(self) -> str:
        return text(self.header, "SOPInstanceUID")

    @cached_property
    def kind(self) -> Kind:
        return kind_of(self.header)

    @property
    def frame_count(self) -> int:
        return max(int(number(self.header, "NumberOfFrames", 1)), 1)

    def header_bytes(self) -> bytes:
        with self.path.open("rb") as file:
            return files.header_bytes(file, files.IDENTITY if self.fault else files.PIXELS)

    @property
    def is_whole(self) -> bool:
        """Whether the file reaches the end of its pixels."""
        with suppress(Refusal, AttributeError, TypeError):
            dataset = self._with_pixels()
            stored = len(dataset.PixelData)
            return bool(dataset.file_meta.TransferSyntaxUID.is_compressed or stored >= get_expected_length(dataset))
        return False

    def frames(self) -> NDArray[Any]:
        """Stored values, as (frame, row, column)."""
        return decode(self._with_pixels())

    def _with_pixels(self) -> Dataset:
        if self.fault:
            raise self.fault
        area = int(number(self.header, "Rows", 0) * number(self.header, "Columns", 0))
        if area > MAX_PIXELS_PER_FRAME or area * self.frame_count > MAX_VOXELS:
            raise Refusal(Reason.TOO_LARGE, "An image is far larger than any scanner makes.")
        if number(self.header, "BitsAllocated", 0) > 16:
            raise Refusal(Reason.UNDECODABLE, "An image has over 16 bits per pixel, which no film or CT may have.")
        with self.path.open("rb") as file:
            return files.parse(file, files.END, 3 * area * self.frame_count)
