"""One study of a site, read as the node would read it, and stored as the recipes read it."""

import hashlib
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image
from pydantic import BaseModel
from pydicom import Dataset

from chestnode.pipelines.arrays import Floats
from chestnode.pipelines.ct.grid import VOXEL_MM
from chestnode.pipelines.ct.pipeline import choose_stack
from chestnode.pipelines.cxr.canvas import to_canvas
from chestnode.pipelines.cxr.pipeline import choose_film
from chestnode.pipelines.cxr.technique import view_of
from chestnode.pipelines.imaging.instances import Instance, Kind, acquired, text
from chestnode.pipelines.imaging.patients import Patient, sex_of
from chestnode.pipelines.imaging.radiograph import read_radiograph
from chestnode.pipelines.imaging.scope import age_years, check_one_patient
from chestnode.pipelines.networks.models import Models
from chestnode.pipelines.refusal import Refusal
from chestnode.pipelines.tables.cells import unpadded
from chestnode.pipelines.training.site.masks import film_lungs, scan_masks
from chestnode.pipelines.training.site.sources import LeftOut


class Study(BaseModel, frozen=True):
    id: str
    kind: Kind
    patient: str
    """A digest of the ID alone. Two issuers' patients who share one count as one, which costs nothing."""
    pixels: str
    taken: datetime | None
    cells: dict[str, str]
    """Of its row in the collection."""


def pseudonym(name: str) -> str:
    return hashlib.sha256(unpadded(name).encode()).hexdigest()[:16]


def store_study(paths: Sequence[Path], masks: dict[str, Path], models: Models, data: Path, name: str) -> Study:
    """A study with both is taken for its CT, as in the node."""
    try:
        instances = [Instance.read(path) for path in paths]
        scans, films = ([instance for instance in instances if instance.kind is kind] for kind in (Kind.CT, Kind.FILM))
        if not scans + films:
            raise LeftOut("It has no film and no CT" if instances else "No such study")
        check_one_patient([instance.header for instance in scans + films])
        if scans:
            return _scan(scans, masks, models, data / "ct" / "volumes" / name)
        return _film(films, masks, models, data / "cxr", name)
    except Refusal as refusal:
        raise LeftOut(refusal.text.rstrip(".")) from None


def _study(name: str, kind: Kind, header: Dataset, pixels: Floats, **cells: str) -> Study:
    patient, age = Patient.of(header), age_years(header)
    cells |= {
        "age": "" if age is None else f"{age:.0f}",
        "sex": sex_of(header),
        "scanner": f"{text(header, 'Manufacturer')} {text(header, 'ManufacturerModelName')}".strip(),
    }
    return Study(
        id=name,
        kind=kind,
        patient=pseudonym(patient.id) if patient.identified else "",
        pixels=hashlib.sha256(pixels.tobytes()).hexdigest(),
        taken=acquired(header),
        cells={column: "".join(filter(str.isprintable, cell)) for column, cell in cells.items()},
    )


def _film(films: Sequence[Instance], masks: dict[str, Path], models: Models, folder: Path, name: str) -> Study:
    refused, lungs = "", None
    try:
        record, _ = choose_film(films, models)
        header, canvas, aspect = record.header, record.canvas, record.aspect
        lungs = film_lungs(masks["lungs"], record) if "lungs" in masks else None
    except Refusal as refusal:  # Only the gate learns from it, and is measured on it.
        film = read_radiograph(films[0])
        header, canvas, aspect, refused = films[0].header, to_canvas(film.pixels), film.orientation.aspect, refusal.text
    images = {f"images/{name}.png": np.rint(255 * canvas).astype(np.uint8), f"masks/{name}.png": lungs}
    for file, pixels in images.items():
        if pixels is not None:
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / file)
    cells = {"file": f"images/{name}.png", "view": view_of(header) or "", "aspect": f"{aspect:.4f}"}
    cells["films"] = f"{len(films)}"
    return _study(name, Kind.FILM, header, canvas, **cells, has_mask=f"{lungs is not None:d}", refused=refused)


def _scan(scans: Sequence[Instance], masks: dict[str, Path], models: Models, folder: Path) -> Study:
    record, _ = choose_stack(scans, models)
    drawn = scan_masks(masks, record)
    layers = {"image": record.hu.astype(np.int16), "lungs": record.maps.lungs, "lesions": record.maps.lesions} | drawn
    folder.mkdir(parents=True, exist_ok=True)
    for layer, values in layers.items():
        affine = np.diag([*np.multiply(VOXEL_MM[::-1], (-1, -1, 1)), 1])
        nibabel.Nifti1Image(np.asarray(values).T, affine).to_filename(folder / f"{layer}.nii.gz")
    makers = {layer: "people" if layer in drawn else "model" for layer in layers if layer != "image"}
    kernel = text(record.header, "ConvolutionKernel")
    return _study(folder.name, Kind.CT, record.header, record.hu, **makers, intensity="HU", kernel=kernel)
