"""A site's studies and tables, made from the collections."""

import csv

import nibabel
import numpy as np
from typer.testing import CliRunner

from chestnode.daemon.cli.app import app
from chestnode.daemon.demo.phantom import Phantom, phantom_series
from chestnode.pipelines.ct.grid import PIXEL_MM, STEP_MM
from tests import samples

SIZE = 192


def command(*arguments, status=0):
    """In this process, which has torch loaded already."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def write_table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, dict.fromkeys(column for row in rows for column in row))
        writer.writeheader()
        writer.writerows(rows)
    return path


def film_study(film, accession, **attributes):
    age = {"PatientAge": f"{film.age_years:03.0f}Y"} if film.age_years else {}
    facts = {"PatientID": film.patient, "PatientSex": film.sex, "PatientBirthDate": "", "Manufacturer": film.source}
    view = film.view if film.view in ("AP", "PA") else ""
    pixels = samples.collection_pixels(film)
    return samples.film(pixels, AccessionNumber=accession, ViewPosition=view, **facts | age | attributes)


def squared(volume, fill=0):
    margins = [(0, 0), *(((SIZE * 2 - n) // 2, (SIZE * 2 - n + 1) // 2) for n in volume.shape[1:])]
    return np.pad(volume, margins, constant_values=fill)[:, SIZE // 2 : -SIZE // 2, SIZE // 2 : -SIZE // 2]


def scan_study(scan, accession, **attributes):
    series = phantom_series(Phantom(squared(scan.hu, -1000).round().clip(-1024, 3000).astype(np.int16), None, None))
    for level, image in enumerate(series):
        image.ImagePositionPatient[2] = level * STEP_MM
        facts = {"PatientID": scan.patient, "PatientName": "", "StudyDate": "20240305", "Manufacturer": scan.source}
        words = {"StudyDescription": "Chest", "SeriesDescription": "Chest", "QualityControlSubject": None}
        samples.edited(image, AccessionNumber=accession, **facts | words | attributes)
    return series


def save_nifti(path, labels, series):
    """As most tools store a mask: with its axes to the patient's right, front and head."""
    step_mm = series[1].ImagePositionPatient[2] - series[0].ImagePositionPatient[2]
    affine = np.diag([-PIXEL_MM, -PIXEL_MM, step_mm, 1])
    affine[:3, 3] = np.multiply(series[0].ImagePositionPatient, (-1, -1, 1))
    nibabel.as_closest_canonical(nibabel.Nifti1Image(labels.T.astype(np.uint8), affine)).to_filename(path)
    return path.name
