"""DICOM files as headers, with their pixels decoded on demand."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.multival import MultiValue
from pydicom.pixels import get_decoder, pixel_array
from pydicom.valuerep import DA, TM

from chestnode.pipelines.refusal import Reason, Refusal

TRANSFER_SYNTAXES = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.RLELossless,
    uid.JPEGLSLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEG2000Lossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.JPEGLSNearLossless,
    uid.JPEG2000,
    uid.HTJ2K,
    uid.JPEGBaseline8Bit,
)
"""What the installed codecs really decode, lossless first. They claim JPEG Extended too, but fail on its 12 bits."""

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


FILM_MODALITIES = ("CR", "DX")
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


def values(header: Dataset, keyword: str) -> list[Any]:
    """An attribute's values. One that is absent, empty or unparsable has none."""
    try:
        value = header.get(keyword)
    except ValueError:
        return []
    if isinstance(value, MultiValue | list):
        return list(value)
    return [] if value is None or value == "" else [value]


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

    @classmethod
    def read(cls, path: Path) -> "Instance":
        return cls(path, pydicom.dcmread(path, stop_before_pixels=True))

    @property
    def uid(self) -> str:
        return text(self.header, "SOPInstanceUID")

    @property
    def kind(self) -> Kind:
        return kind_of(self.header)

    @property
    def frame_count(self) -> int:
        return max(int(number(self.header, "NumberOfFrames", 1)), 1)

    def header_bytes(self) -> bytes:
        """The file up to its pixels, which reads as this header again."""
        with self.path.open("rb") as file:
            pydicom.dcmread(file, stop_before_pixels=True)
            length = file.tell()
            file.seek(0)
            return file.read(length)

    def frames(self) -> NDArray[Any]:
        """Stored values, as (frame, row, column). Grey that was stored as colour is grey again."""
        area = number(self.header, "Rows", 0) * number(self.header, "Columns", 0)
        if area > MAX_PIXELS_PER_FRAME or area * self.frame_count > MAX_VOXELS:
            raise Refusal(Reason.TOO_LARGE, "An image is far larger than any scanner makes.")
        if number(self.header, "BitsAllocated", 0) > 16:
            raise Refusal(Reason.UNDECODABLE, "An image has over 16 bits per pixel, which no film or CT may have.")
        syntax = uid.UID(text(self.header.file_meta, "TransferSyntaxUID"))
        if syntax not in TRANSFER_SYNTAXES:
            raise Refusal(Reason.UNDECODABLE, "An image's compression is not supported. Send it uncompressed.")
        dataset = pydicom.dcmread(self.path)
        try:
            pixels = pixel_array(dataset, decoding_plugin=_plugin(syntax))
        except MemoryError:
            raise
        except Exception as error:  # Each codec fails in its own way.
            raise Refusal(Reason.UNDECODABLE, "An image's pixels are damaged or incomplete. Send it again.") from error
        if dataset.SamplesPerPixel > 1:
            pixels = pixels.mean(-1, dtype=np.float32)
        return pixels.reshape(-1, dataset.Rows, dataset.Columns)


def _plugin(syntax: uid.UID) -> str:
    """GDCM is pydicom's first choice, but aborts the process on some damaged streams. It gets what only it can do."""
    plugins = get_decoder(syntax).available_plugins
    preferred = "pylibjpeg" if syntax in uid.JPEG2000TransferSyntaxes else "pyjpegls", "pydicom", "pillow"
    return next((plugin for plugin in preferred if plugin in plugins), "")
