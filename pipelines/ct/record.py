"""What is remembered of a CT: enough to compare with it, read it again and report it again without the original."""

import hashlib
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from chestnode.pipelines.arrays import LOBES, SIDES, Floats, Labels
from chestnode.pipelines.ct.layout import Layout
from chestnode.pipelines.ct.lungs import segment_lungs
from chestnode.pipelines.ct.reading import Maps, Reading, read
from chestnode.pipelines.imaging.instances import Instance, acquired
from chestnode.pipelines.imaging.timeline import Dated
from chestnode.pipelines.networks.models import Models

FORMAT = 2
_PARTS = ("ct.about", "ct.reading", "ct.header", "ct.hu", "ct.maps")


def _packed(array: NDArray[Any]) -> bytes:
    """Low bytes and high bytes apart, in runs: twice as fast as plain deflate, and smaller."""
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    return packer.compress(array.reshape(-1, 1).view(np.uint8).tobytes("F")) + packer.flush()


def _unpacked(content: bytes, kind: str, shape: tuple[int, ...]) -> NDArray[Any]:
    planes = np.frombuffer(zlib.decompress(content), np.uint8).reshape(np.dtype(kind).itemsize, -1)
    return planes.T.copy().view(kind).reshape(shape)


class About(BaseModel, frozen=True):
    """What does not depend on the models."""

    format: int = Field(FORMAT, le=FORMAT)
    digest: str
    shape: tuple[int, ...]
    layout: Layout
    source: str
    warnings: list[str]


@dataclass(frozen=True, eq=False)
class ScanRecord(Dated):
    """The volumes stay compressed until they are asked for: of a long history, only one or two are."""

    noun = "CT"
    session = timedelta(hours=1)
    about: About
    reading: Reading
    packed_maps: bytes
    packed_hu: bytes

    @classmethod
    def of(cls, first: Instance, hu: Floats, lungs: Labels, models: Models, **about: Any) -> Self:
        """`hu` are whole numbers, so that the remembered grid gives exactly the same result."""
        voxels = hu.astype("<i2")
        digest = hashlib.sha256(f"{first.uid} {acquired(first.header)}".encode() + voxels.tobytes()).hexdigest()
        facts = About(digest=digest, shape=hu.shape, **about)
        return cls(first.header_bytes(), digest, facts, *_read(hu, lungs, facts, models), packed_hu=_packed(voxels))

    def under(self, models: Models) -> Self:
        """This record if these models made it, and otherwise the one that they make of its grid."""
        if self.reading.versions == models.versions("ct"):
            return self
        reading, maps = _read(self.hu, segment_lungs(models["ct-lungs"], self.hu), self.about, models)
        return replace(self, reading=reading, packed_maps=maps)

    @cached_property
    def hu(self) -> Floats:
        return _unpacked(self.packed_hu, "<i2", self.about.shape).astype(np.float32)

    @cached_property
    def maps(self) -> Maps:
        return Maps(*_unpacked(self.packed_maps, "u1", (3, *self.about.shape)))

    @property
    def anatomy(self) -> tuple[Labels, dict[str, int]]:
        """The lobes, or the lungs where those are withheld, and their labels by name."""
        return (self.maps.lobes, LOBES) if self.reading.ct.lobes else (self.maps.lungs, SIDES)

    def to_parts(self) -> dict[str, NDArray[Any]]:
        texts = (facts.model_dump_json().encode() for facts in (self.about, self.reading))
        blobs = zip(_PARTS, (*texts, self.header_bytes, self.packed_hu, self.packed_maps), strict=True)
        return {name: np.frombuffer(blob, np.uint8) for name, blob in blobs}

    @classmethod
    def from_parts(cls, parts: Mapping[str, NDArray[Any]]) -> Self | None:
        if _PARTS[0] not in parts:
            return None
        about, reading, header, hu, maps = (parts[name].tobytes() for name in _PARTS)
        facts = About.model_validate_json(about)
        return cls(header, facts.digest, facts, Reading.model_validate_json(reading), maps, hu)


def _read(hu: Floats, lungs: Labels, about: About, models: Models) -> tuple[Reading, bytes]:
    reading, maps = read(hu, lungs, about.layout, models)
    return reading, _packed(np.stack([maps.lungs, maps.lobes, maps.lesions]))
