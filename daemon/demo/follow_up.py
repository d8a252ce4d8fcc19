"""A simulated follow-up of the demo's film. It shows how a comparison looks, and says nothing about how good it is."""

from copy import deepcopy
from datetime import datetime, timedelta

import numpy as np
from pydicom import Dataset, uid
from scipy import ndimage

DAYS_LATER = 3


def simulated_follow_up(film: Dataset) -> Dataset:
    """With a patchy opacity in the left lung of a MONOCHROME1 film, and labelled as simulated in its Image Type."""
    stored = film.pixel_array
    rows, columns = (np.linspace(0, 1, length, dtype=np.float32) for length in stored.shape)
    grain = ndimage.zoom(np.random.default_rng(0).standard_normal((56, 56), np.float32), np.divide(stored.shape, 56))
    patch = np.exp(-((((rows[:, None] - 0.48) / 0.24) ** 2 + ((columns - 0.76) / 0.17) ** 2) ** 2))
    strength = (patch * (0.72 + 0.15 * grain)).clip(0, 1)
    pixels = stored - strength * (stored - np.percentile(stored, 25)).clip(0)

    later = deepcopy(film)
    later.set_pixel_data(pixels.astype(stored.dtype), film.PhotometricInterpretation, film.BitsStored)
    later.StudyInstanceUID, later.SeriesInstanceUID = uid.generate_uid(), uid.generate_uid()
    later.ImageType = ["DERIVED", "PRIMARY", "SIMULATED"]
    later.StudyDescription = later.SeriesDescription = "Simulated chest follow-up"
    for keyword in ("StudyDate", "SeriesDate", "AcquisitionDate", "ContentDate"):
        if later.get(keyword):
            day = datetime.strptime(later.get(keyword), "%Y%m%d") + timedelta(DAYS_LATER)
            setattr(later, keyword, f"{day:%Y%m%d}")
    return later
