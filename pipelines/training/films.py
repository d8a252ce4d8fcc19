"""The radiograph collection: `cxr/index.csv` with `images/` and `masks/`."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from PIL import Image

from chestnode.pipelines.arrays import Floats, Labels, Mask
from chestnode.pipelines.cxr.canvas import SIZE, to_canvas
from chestnode.pipelines.tables.cells import choice, flag, optional_number
from chestnode.pipelines.tables.reading import read_table
from chestnode.pipelines.training.cases import Case, common_fields

BRIXIA_COLUMNS = ("brixia_ru", "brixia_rm", "brixia_rl", "brixia_lu", "brixia_lm", "brixia_ll")
_COVID = {("cohen", "covid"): True, ("cohen", "pneumonia"): False}


@dataclass(frozen=True, eq=False, kw_only=True)
class Film(Case):
    """One whose licence forbids derivatives is not trainable."""

    file: str
    stated_aspect: float | None
    """Of a film that is stored squeezed."""
    finding: str
    detail: str
    read_by_radiologist: bool
    has_mask: bool
    extent: float | None
    brixia: tuple[int, ...] | None
    brixia_junior: tuple[int, ...] | None
    """A second reader's zones."""
    visit: int | None
    """The film's place in its patient's series. Films of one day share it."""
    day: float | None
    boxes: tuple[tuple[float, ...], ...]
    """x, y, width and height, as shares of the image."""
    covid: bool | None
    """Whether a pneumonia is COVID-19. None unless its source holds both kinds."""
    refused: bool
    """By the gate, when a site's film was read."""

    @property
    def in_scope(self) -> bool:
        return self.finding != "out-of-scope" and not self.refused

    @property
    def _image(self) -> Path:
        return self.folder / self.file

    @cached_property
    def _grey(self) -> Labels:
        pixels = np.asarray(Image.open(self._image).convert("L"), np.float32)
        return to_canvas(pixels).round().astype(np.uint8)

    @property
    def canvas(self) -> Floats:
        return np.divide(self._grey, 255, dtype=np.float32)

    @cached_property
    def aspect(self) -> float:
        if self.stated_aspect:
            return self.stated_aspect
        with Image.open(self._image) as image:
            return image.height / image.width

    @cached_property
    def lungs(self) -> Labels:
        mask = Image.open(self.folder / "masks" / f"{self.id}.png")
        return np.array(mask.resize((SIZE, SIZE), Image.Resampling.NEAREST))

    @property
    def boxed(self) -> Mask:
        inside = np.zeros((SIZE, SIZE), bool)
        for box in self.boxes:
            x, y, width, height = (round(share * SIZE) for share in box)
            inside[y : y + height, x : x + width] = True
        return inside


def read_films(data: Path) -> list[Film]:
    folder = data / "cxr"
    return read_table(folder / "index.csv", partial(_film, folder))


def _film(folder: Path, row: dict[str, str]) -> Film:
    return Film(
        **common_fields(folder, row),
        file=row.get("file") or f"images/{row['id']}.jpg",
        stated_aspect=optional_number(row, "aspect"),
        finding=choice(row, "finding", ("covid", "pneumonia", "normal", "other", "out-of-scope", "unknown")),
        detail=row["detail"].lower(),
        read_by_radiologist=row["label_basis"].lower().startswith("radiologist"),
        has_mask=choice(row, "has_mask", ("0", "1")) == "1",
        extent=optional_number(row, "extent"),
        brixia=tuple(int(row[column]) for column in BRIXIA_COLUMNS) if row["brixia"] else None,
        brixia_junior=tuple(map(int, row.get("brixia_reader2", "").split())) or None,
        visit=int(row["visit"]) if row.get("visit") else None,
        day=optional_number(row, "day"),
        boxes=tuple(tuple(map(float, box.split())) for box in row["opacity_boxes"].split(";") if box),
        covid=flag(row, "covid") if "covid" in row else _COVID.get((row["source"].lower(), row["finding"].lower())),
        refused=bool(row.get("refused")),
        trainable="-ND" not in row["licence"].upper(),
    )
