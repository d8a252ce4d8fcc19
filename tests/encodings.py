"""Other ways to store the same film or CT."""

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames
from scipy import ndimage

from tests import programs, samples

BY_DCMTK = {
    uid.ExplicitVRLittleEndian: ("dcmconv", "+te"),
    uid.ImplicitVRLittleEndian: ("dcmconv", "+ti"),
    uid.DeflatedExplicitVRLittleEndian: ("dcmconv", "+td"),
    uid.ExplicitVRBigEndian: ("dcmconv", "+tb"),
    uid.RLELossless: ("dcmcrle",),
    uid.JPEGLSLossless: ("dcmcjpls", "+el"),
    uid.JPEGLSNearLossless: ("dcmcjpls", "+en", "+un"),
    uid.JPEGLosslessSV1: ("dcmcjpeg", "+e1"),
    uid.JPEGLossless: ("dcmcjpeg", "+el"),
    uid.JPEGBaseline8Bit: ("dcmcjpeg", "+eb", "+un"),
}
LOSSY = (uid.JPEGLSNearLossless, uid.JPEG2000, uid.JPEGBaseline8Bit)


def save(folder, syntax, *datasets):
    """In a transfer syntax, by another encoder than the one that we decode with wherever there is one."""
    if syntax in BY_DCMTK:
        paths = samples.save(folder, *datasets)
        for path in paths:
            programs.run(*BY_DCMTK[syntax], path, path)
        return paths
    for dataset in datasets:
        frames = dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns, dataset.SamplesPerPixel)
        if syntax.keyword.startswith("HTJ2K"):
            streams = [imagecodecs.htj2k_encode(frame.squeeze(), reversible=True, rgb=False) for frame in frames]
            dataset.BitsStored, dataset.HighBit = dataset.BitsAllocated, dataset.BitsAllocated - 1
        else:
            lossy = {"level": 55, "reversible": False} if syntax in LOSSY else {"reversible": True}
            options = {"codecformat": "j2k", "bitspersample": dataset.BitsStored, "mct": False, **lossy}
            streams = [imagecodecs.jpeg2k_encode(frame.squeeze(), **options) for frame in frames]
        dataset.PixelData, dataset.file_meta.TransferSyntaxUID = encapsulate(streams), syntax
    return samples.save(folder, *datasets)


def with_stream(path, change):
    """A compressed file's dataset, with its one stream changed."""
    dataset = pydicom.dcmread(path)
    dataset.PixelData = encapsulate([bytes(change(next(generate_frames(dataset.PixelData, number_of_frames=1))))])
    return dataset


def remade(series, change):
    for image in series:
        pixels = np.ascontiguousarray(change(image.pixel_array))
        image.set_pixel_data(pixels, "MONOCHROME2", 12 if pixels.min() >= 0 and pixels.max() < 4096 else 16)
    return series


def tilted(series, degrees, *, sheared=True):
    """An axial series, from the feet up, as a tilted gantry would scan it. Unless `sheared`, as an oblique reformat."""
    volume = np.stack([image.pixel_array for image in series])
    origin, pixel_mm = np.array(series[0].ImagePositionPatient, float), float(series[0].PixelSpacing[0])
    step_mm, middle = series[1].ImagePositionPatient[2] - origin[2], (np.array(volume.shape[:2]) - 1) / 2
    sin, cos = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
    spacing, down = np.array([step_mm, pixel_mm]), np.array([sin, cos])
    run = np.array([1, 0] if sheared else [cos, -sin])
    matrix = np.column_stack([run * step_mm, down * pixel_mm]) / spacing[:, None]
    offset = middle - matrix @ middle
    sagittal = [
        ndimage.affine_transform(plane, matrix, offset, output=np.float32, order=3, mode="nearest")
        for plane in volume.transpose(2, 0, 1)
    ]
    for level, (image, plane) in enumerate(zip(series, np.stack(sagittal, 2), strict=True)):
        z, y = (offset + matrix[:, 0] * level) * spacing
        image.ImagePositionPatient = np.round(origin + np.array([0, y, z]), 3).tolist()
        image.ImageOrientationPatient = [1, 0, 0, 0, round(cos, 6), round(sin, 6)]
        remade([image], lambda pixels, plane=plane: plane.clip(pixels.min(), volume.max()).round().astype(volume.dtype))
    return series
