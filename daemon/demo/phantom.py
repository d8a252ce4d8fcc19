"""A generated chest CT. It shows how results look, and says nothing about how well the models do on patients."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset, uid
from scipy import ndimage

from chestnode.pipelines.arrays import Floats, Mask

FIELD_MM, LENGTH_MM = 384, 300
Triple = tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class Phantom:
    """The axes run to the patient's head, back and left."""

    hu: NDArray[np.int16]
    lungs: Mask
    lesions: Mask

    @property
    def pixel_mm(self) -> float:
        return float(FIELD_MM / self.hu.shape[1])

    @property
    def step_mm(self) -> float:
        return LENGTH_MM / len(self.hu)


def make_phantom(slices: int = 100, size: int = 320, disease: float = 1) -> Phantom:
    """A chest with ground glass and consolidation, mostly at the back of the right lung. `disease` scales them."""
    random = np.random.default_rng(0)
    across = np.linspace(-FIELD_MM / 2, FIELD_MM / 2, size, dtype=np.float32)
    z = np.linspace(-LENGTH_MM / 2, LENGTH_MM / 2, slices, dtype=np.float32)[:, None, None]
    y, x = across[:, None], across
    shape = (slices, size, size)

    def blob(centre: Triple, radii: Triple, power: float = 2) -> Floats:
        """Under 1 inside a rounded box; x, y and z in mm."""
        terms = [np.abs((axis - c) / r) ** power for axis, c, r in zip((x, y, z), centre, radii, strict=True)]
        return np.asarray(terms[0] + terms[1] + terms[2], np.float32)

    def texture(grain_mm: float) -> Floats:
        coarse = random.standard_normal([round(mm / grain_mm) for mm in (LENGTH_MM, FIELD_MM, FIELD_MM)], np.float32)
        field = ndimage.zoom(ndimage.gaussian_filter(coarse, 0.8), np.divide(shape, coarse.shape), order=1)
        return np.asarray(field / field.std())

    hu = np.full(shape, -1000, np.float32)
    hu[blob((0, 0, 0), (172, 122, 900), 2.6) < 1] = -100
    hu[blob((0, 2, 0), (158, 110, 900), 2.6) < 1] = 45
    cage = blob((0, 2, -45), (140, 92, 185), 2.6)
    hu[(cage > 1.06) & (cage < 1.22) & ((z - 0.35 * y) % 30 < 12)] = 450
    heart = blob((22, -28, -38), (64, 50, 62))
    domes = np.minimum(blob((-62, -8, -150), (92, 88, 78)), blob((66, -12, -160), (88, 84, 74)))
    sides = np.minimum(blob((-68, 6, -40), (72, 96, 172), 2.3), blob((70, 8, -40), (70, 94, 172), 2.3))
    middle = np.minimum(blob((0, 62, 0), (27, 34, 900)), blob((5, -8, 0), (23, 78, 900)))
    lungs = (cage < 1) & (sides < 1) & (heart > 1) & (domes > 1) & (middle > 1) & (z > -128)
    hu[blob((0, 58, 0), (18, 16, 900)) < 1] = 280
    hu[(blob((0, 0, 0), (9, 9, 900)) < 1) & (z > 45)] = -980
    vessels = np.exp(-(texture(9) ** 2 + texture(9) ** 2) / 0.03)
    patches = np.minimum.reduce(
        [blob((-92, 56, -42), (46, 40, 55)), blob((-108, -12, 22), (26, 32, 30)), blob((92, 62, -52), (30, 26, 32))]
    )
    depth = 1 - patches / max(disease, 1e-3) ** 2 + 0.2 * texture(9)
    opacity = 380 * (6 * depth + 0.5).clip(0, 1) + 420 * (3 * depth - 2.2).clip(0, 1)
    hu[lungs] = np.minimum(-860 + 700 * vessels + opacity * (1 + 0.1 * texture(4)), 40)[lungs]
    hu = ndimage.gaussian_filter(hu, (0.4, 0.7, 0.7)) + 12 * random.standard_normal(shape, np.float32)
    return Phantom(hu.clip(-1024).round().astype(np.int16), lungs, lungs & (depth > 0))


def phantom_series(phantom: Phantom) -> list[Dataset]:
    """A new study, labelled as a phantom in its name, its descriptions and Quality Control Subject."""
    study_uid, series_uid, frame_of_reference_uid = (uid.generate_uid() for _ in range(3))
    series = []
    for level, plane in enumerate(phantom.hu):
        image = Dataset()
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        image.SOPClassUID, image.Modality, image.ImageType = uid.CTImageStorage, "CT", ["ORIGINAL", "PRIMARY", "AXIAL"]
        image.PatientName, image.PatientID, image.PatientAge = "PHANTOM^GENERATED", "PHANTOM", "050Y"
        image.QualityControlSubject = "YES"
        image.StudyDescription = image.SeriesDescription = "Generated chest phantom"
        image.StudyInstanceUID, image.SeriesInstanceUID = study_uid, series_uid
        image.FrameOfReferenceUID = frame_of_reference_uid
        image.SeriesNumber, image.InstanceNumber = 1, len(phantom.hu) - level
        image.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        image.ImagePositionPatient = [-FIELD_MM / 2, -FIELD_MM / 2, round(level * phantom.step_mm, 3)]
        image.PixelSpacing = [round(phantom.pixel_mm, 5)] * 2
        image.RescaleSlope, image.RescaleIntercept, image.BurnedInAnnotation = 1, -1024, "NO"
        image.set_pixel_data((plane + 1024).astype(np.uint16), "MONOCHROME2", 12)
        series.append(image)
    return series
