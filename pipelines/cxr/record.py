"""What is remembered of a film: enough to compare with it, score it again and report it again without the original."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from io import BytesIO
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from pydantic import TypeAdapter

from chestnode.pipelines.arrays import Floats, Labels
from chestnode.pipelines.cxr.lungs import segment_lungs
from chestnode.pipelines.cxr.severity import Scores, score_zones
from chestnode.pipelines.cxr.sides import looks_reversed
from chestnode.pipelines.cxr.technique import view_of
from chestnode.pipelines.imaging.files import parse
from chestnode.pipelines.imaging.instances import acquired, text
from chestnode.pipelines.imaging.orientation import Orientation
from chestnode.pipelines.imaging.png import as_png
from chestnode.pipelines.imaging.radiograph import orientation_of
from chestnode.pipelines.imaging.timeline import Dated
from chestnode.pipelines.networks.architectures import FilmSeverity
from chestnode.pipelines.networks.models import Models

FORMAT = 2
WHITE = 1023
"""A canvas is rounded to ten bits before it is analysed, so that the remembered one gives exactly the same result."""
_ORIENTATION = TypeAdapter(Orientation)
_STAGES = ("cxr-lungs", "cxr-sides", "cxr-severity")


def quantised(canvas: Floats) -> NDArray[np.uint16]:
    return np.asarray(np.rint(canvas.clip(0, 1) * WHITE), np.uint16)


def as_canvas(levels: NDArray[Any]) -> Floats:
    return np.asarray(levels / np.float32(WHITE), np.float32)


def _versions(models: Models) -> dict[str, str]:
    return {name: models.versions("cxr")[name] for name in _STAGES}


@dataclass(frozen=True, eq=False)
class Record(Dated):
    """The images stay compressed until they are asked for: of a long history, only one or two are."""

    noun = "film"
    canvas_png: bytes
    lungs_png: bytes
    orientation: Orientation
    scores: Scores
    reversed: bool
    """Whether the heart lies on the canvas's left."""
    versions: dict[str, str]
    """Of the models that gave the lungs, the scores and that verdict."""

    @classmethod
    def scored(
        cls, header_bytes: bytes, orientation: Orientation, canvas: Floats, lungs: Labels, models: Models
    ) -> Self:
        header, reversal = parse(BytesIO(header_bytes)), looks_reversed(models["cxr-sides"], canvas, lungs)
        scores = score_zones(models.get("cxr-severity", FilmSeverity), canvas, lungs, orientation.aspect)
        levels, facts = quantised(canvas), f"{text(header, 'SOPInstanceUID')} {acquired(header)} {view_of(header)}"
        digest = hashlib.sha256(facts.encode() + levels.tobytes()).hexdigest()
        canvas_png, lungs_png = (as_png(Image.fromarray(image)) for image in (levels, lungs))
        return cls(header_bytes, digest, canvas_png, lungs_png, orientation, scores, reversal, _versions(models))

    def under(self, models: Models) -> Self:
        """This record if these models made it, and otherwise the one that they make of its canvas."""
        if self.versions == _versions(models):
            return self
        lungs = segment_lungs(models["cxr-lungs"], self.canvas)
        return self.scored(self.header_bytes, self.orientation, self.canvas, lungs, models)

    @cached_property
    def canvas(self) -> Floats:
        return as_canvas(np.asarray(Image.open(BytesIO(self.canvas_png))))

    @cached_property
    def lungs(self) -> Labels:
        return np.array(Image.open(BytesIO(self.lungs_png)))

    @property
    def aspect(self) -> float:
        return self.orientation.aspect

    @property
    def turned(self) -> bool:
        """Whether the film lay otherwise than its header says."""
        stated = orientation_of(self.header)
        return replace(self.orientation, stored_shape=stated.stored_shape, corner=stated.corner) != stated

    def to_parts(self) -> dict[str, NDArray[Any]]:
        facts: dict[str, Any] = {
            "versions": self.versions,
            "zones": self.scores.zones,
            "lung_height": self.scores.lung_height,
        }
        facts |= {"orientation": asdict(self.orientation), "reversed": self.reversed}
        about = json.dumps({"format": FORMAT, "film_digest": self.digest, **facts}).encode()
        blobs = {"about": about, "header": self.header_bytes, "canvas": self.canvas_png, "lungs": self.lungs_png}
        arrays = {"maps": self.scores.maps.contiguous().numpy(), "cover": self.scores.cover.contiguous().numpy()}
        return arrays | {name: np.frombuffer(blob, np.uint8) for name, blob in blobs.items()}

    @classmethod
    def from_parts(cls, parts: Mapping[str, NDArray[Any]]) -> Self | None:
        if "about" not in parts:
            return None
        about, header, canvas, lungs = (parts[name].tobytes() for name in ("about", "header", "canvas", "lungs"))
        facts = json.loads(about)
        if facts["format"] > FORMAT:
            raise ValueError("The record is from a later version of chestnode.")
        maps, cover = torch.from_numpy(parts["maps"]), torch.from_numpy(parts["cover"])
        scores = Scores(tuple(facts["zones"]), maps, cover, facts["lung_height"])
        if facts["format"] == 1:  # Such a film is whole, and lies as its header says. `under` judges its anatomy.
            facts |= {"orientation": orientation_of(parse(BytesIO(header))), "reversed": False}
        orientation = _ORIENTATION.validate_python(facts["orientation"])
        return cls(
            header, facts["film_digest"], canvas, lungs, orientation, scores, facts["reversed"], facts["versions"]
        )
