"""DICOM objects for tests. Each call gives a new study."""

from functools import cache
from io import BytesIO

import numpy as np
import pydicom
import safetensors.numpy
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.data import get_testdata_file

from chestnode.daemon.demo.phantom import make_phantom, phantom_series
from chestnode.pipelines.imaging.instances import Instance
from chestnode.weights.registry import Registry
from tests import needs

NAME, PATIENT_ID, BIRTH_DATE, ACCESSION = "Testname^Givenname", "PID73051", "19571103", "ACC90417"


def edited(dataset, **attributes):
    """None removes an attribute."""
    for keyword, value in attributes.items():
        if value is None:
            dataset.pop(keyword, None)
        else:
            setattr(dataset, keyword, value)
    return dataset


def public(name, **attributes):
    """A file of pydicom or pydicom-data."""
    dataset = pydicom.dcmread(get_testdata_file(name))
    return edited(dataset, **{"StudyInstanceUID": uid.generate_uid(), **attributes})


@cache
def chest_pixels():
    """The real film of pydicom-data, reduced: 12 bits, bone bright."""
    stored = public("RG1_UNCR.dcm").pixel_array.astype(np.float32)
    small = np.asarray(Image.fromarray(stored).resize((460, 488), Image.Resampling.BOX))
    return (4095 * (1 - small / small.max())).astype(np.uint16)


def collection_pixels(film):
    return np.asarray(Image.open(needs.data("cxr", "images", f"{film.id}.jpg")), np.uint16) * 16


def film(pixels=None, *, photometric="MONOCHROME2", bits=12, **attributes):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.set_pixel_data(np.ascontiguousarray(chest_pixels() if pixels is None else pixels), photometric, bits)
    usual = {
        "SOPClassUID": uid.ComputedRadiographyImageStorage,
        "Modality": "CR",
        "PatientName": NAME,
        "PatientID": PATIENT_ID,
        "PatientBirthDate": BIRTH_DATE,
        "PatientSex": "F",
        "AccessionNumber": ACCESSION,
        "StudyDate": "20240305",
        "StudyTime": "101500",
        "StudyInstanceUID": uid.generate_uid(),
        "SeriesInstanceUID": uid.generate_uid(),
    }
    return edited(dataset, **usual | attributes)


@cache
def phantom(disease=1):
    return make_phantom(slices=60, size=192, disease=disease)


def lesion_ml(phantom):
    return phantom.lesions.sum() * phantom.pixel_mm**2 * phantom.step_mm / 1000


def ct(disease=1, **attributes):
    """From the feet to the head."""
    return [edited(image, **attributes) for image in phantom_series(phantom(disease))]


def ct_course(*diseases):
    """One new patient's scans, five days apart from 1 March 2024."""
    patient_id = f"{PATIENT_ID}-{uid.generate_uid()[-12:]}"
    return [ct(disease, PatientID=patient_id, StudyDate=f"202403{1 + 5 * n:02}") for n, disease in enumerate(diseases)]


def enhanced(series):
    """The same scan as one Enhanced CT object, with geometry and rescale in functional groups only."""

    def macro(**attributes):
        return [edited(Dataset(), **attributes)]

    first = series[0]
    shared = macro(
        PlaneOrientationSequence=macro(ImageOrientationPatient=first.ImageOrientationPatient),
        PixelMeasuresSequence=macro(PixelSpacing=first.PixelSpacing),
        PixelValueTransformationSequence=macro(
            RescaleSlope=first.RescaleSlope, RescaleIntercept=first.RescaleIntercept
        ),
    )
    own = [macro(PlanePositionSequence=macro(ImagePositionPatient=image.ImagePositionPatient))[0] for image in series]
    bits = max(image.BitsStored for image in series)
    first.set_pixel_data(np.stack([image.pixel_array for image in series]), "MONOCHROME2", bits)
    moved = ("ImageOrientationPatient", "ImagePositionPatient", "PixelSpacing", "RescaleSlope", "RescaleIntercept")
    return edited(
        first,
        SOPClassUID=uid.EnhancedCTImageStorage,
        SharedFunctionalGroupsSequence=shared,
        PerFrameFunctionalGroupsSequence=own,
        **dict.fromkeys(moved),
    )


def save(folder, *datasets):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{uid.generate_uid()}.dcm" for _ in datasets]
    for dataset, path in zip(datasets, paths, strict=True):
        dataset.save_as(path, enforce_file_format=True)
    return paths


def instances(folder, *datasets):
    return [Instance.read(path) for path in save(folder, *datasets)]


def parsed(content):
    return pydicom.dcmread(BytesIO(content))


def with_opacity(row, column, strength=0.85, pixels=None, radius=55):
    pixels = chest_pixels() if pixels is None else pixels
    rows, columns = np.indices(pixels.shape)
    patch = np.exp(-((((rows - row) ** 2 + (columns - column) ** 2) / radius**2) ** 2))
    return (pixels + strength * patch * (np.percentile(pixels, 80) - pixels).clip(0)).astype(np.uint16)


RIGHT_UPPER, LEFT_MIDDLE = (125, 140), (200, 340)
"""Places where the usual film is fairly clear."""


def consolidated(place, strength=0.85, pixels=None):
    """About a third of a lung."""
    return with_opacity(*place, strength, pixels, radius=80)


def course(*images, **attributes):
    """One new patient's films, a day apart from 1 March 2024. None stands for the usual pixels."""
    patient = {"PatientID": f"{PATIENT_ID}-{uid.generate_uid()[-12:]}"} | attributes
    return [film(pixels, StudyDate=f"202403{day:02}", **patient) for day, pixels in enumerate(images, 1)]


def study_uids(*datasets):
    return [dataset.StudyInstanceUID for dataset in datasets]


def nudged(name):
    """A released model's weights, as another version that does the same."""
    state = safetensors.numpy.load(Registry().read(name))
    return safetensors.numpy.save(state | {"head.bias": state["head.bias"] + np.float16(0.001)})
