"""The radiograph collection: `cxr/index.csv` with `images/` and `masks/`."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from PIL import Image

from chestnode.pipelines.arrays import Floats, Labels, Mask
from chestnode.pipelines.cxr.canvas import SIZE, to_canvas
from chestnode.pipelines.training.tables import SPLITS, choice, optional_number, read_table

BRIXIA_COLUMNS = ("brixia_ru", "brixia_rm", "brixia_rl", "brixia_lu", "brixia_lm", "brixia_ll")


@dataclass(frozen=True, eq=False)
class Film:
    folder: Path
    id: str
    patient: str
    split: str
    source: str
    view: str
    age_years: float | None
    sex: str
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
    trainable: bool
    """False where the licence forbids derivatives. Such a film is only ever measured."""

    @property
    def _image(self) -> Path:
        return self.folder / "images" / f"{self.id}.jpg"

    @cached_property
    def _grey(self) -> Labels:
        pixels = np.asarray(Image.open(self._image).convert("L"), np.float32)
        return to_canvas(pixels).round().astype(np.uint8)

    @property
    def canvas(self) -> Floats:
        return np.divide(self._grey, 255, dtype=np.float32)

    @cached_property
    def aspect(self) -> float:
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
        folder=folder,
        id=row["id"],
        patient=row["patient"],
        split=choice(row, "split", SPLITS),
        source=row["source"].lower(),
        view=row["view"].upper().removesuffix("-SUPINE"),
        age_years=optional_number(row, "age"),
        sex=row["sex"].upper(),
        finding=choice(row, "finding", ("covid", "pneumonia", "normal", "other", "out-of-scope")),
        detail=row["detail"].lower(),
        read_by_radiologist=row["label_basis"].lower().startswith("radiologist"),
        has_mask=choice(row, "has_mask", ("0", "1")) == "1",
        extent=optional_number(row, "extent"),
        brixia=tuple(int(row[column]) for column in BRIXIA_COLUMNS) if row["brixia"] else None,
        brixia_junior=tuple(map(int, row.get("brixia_reader2", "").split())) or None,
        visit=int(row["visit"]) if row.get("visit") else None,
        day=optional_number(row, "day") if "day" in row else None,
        boxes=tuple(tuple(map(float, box.split())) for box in row["opacity_boxes"].split(";") if box),
        trainable="-ND" not in row["licence"].upper(),
    )
