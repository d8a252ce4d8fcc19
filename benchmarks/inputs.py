"""What the benchmarks send. Each call gives a new study."""

from dataclasses import replace
from datetime import date, timedelta
from functools import cache

import numpy as np
import pydicom
from PIL import Image
from pydicom import uid

from chestnode.daemon.demo.phantom import make_phantom, phantom_series
from tests import needs, samples

USUAL = (2500, 3000)
REAL_CT = needs.DATA / "ct" / "dicom" / "lidc_0006"


def film(size=USUAL, small=None):
    """The real film of pydicom-data, enlarged, with a detector's noise so that it compresses no better than one."""
    pixels = Image.fromarray((samples.chest_pixels() if small is None else small).astype(np.float32))
    enlarged = np.asarray(pixels.resize(size, Image.Resampling.BILINEAR))
    noise = np.random.default_rng(0).integers(-8, 9, enlarged.shape, np.int8)
    return samples.film((enlarged + noise).clip(0, 4095).astype(np.uint16), PatientID=uid.generate_uid()[-16:])


def follow_ups(count, size=USUAL):
    """One patient's films, a day apart. The last has a new opacity."""
    films = [film(size) for _ in range(count - 1)] + [film(size, samples.consolidated(samples.LEFT_MIDDLE))]
    for day, each in enumerate(films):
        samples.edited(each, PatientID=films[0].PatientID, StudyDate=f"{date(2024, 1, 1) + timedelta(day):%Y%m%d}")
    return films


@cache
def _phantom():
    return make_phantom(300, 512)


def ct(slices, **attributes):
    hu = _phantom().hu[np.arange(slices) * 300 // slices]
    return [samples.edited(image, **attributes) for image in phantom_series(replace(_phantom(), hu=hu))]


def real_ct():
    """133 slices, in JPEG-LS as they are stored."""
    names = {keyword: uid.generate_uid() for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "PatientID")}
    series = map(pydicom.dcmread, REAL_CT.iterdir())
    return [samples.edited(image, SOPInstanceUID=uid.generate_uid(), **names) for image in series]


def compressed(study):
    for image in study:
        image.compress(uid.JPEGLSLossless, generate_instance_uid=False)
    return study
