"""A site's masks, from DICOM SEG or NIfTI onto the canvas or the grid."""

import re
from pathlib import Path
from typing import Any

import highdicom as hd
import nibabel
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset
from scipy import ndimage

from chestnode.pipelines.arrays import CONSOLIDATION, EFFUSION, GROUND_GLASS, LEFT, RIGHT, SIDES, Labels, Mask
from chestnode.pipelines.ct.grid import grid_positions_mm, plane_shape
from chestnode.pipelines.ct.layout import Layout
from chestnode.pipelines.ct.record import ScanRecord
from chestnode.pipelines.cxr.canvas import SIZE
from chestnode.pipelines.cxr.record import Record
from chestnode.pipelines.imaging.instances import first_item, text
from chestnode.pipelines.networks.lungmask import STORED_LOBES
from chestnode.pipelines.training.figures import dice
from chestnode.pipelines.training.site.sources import LeftOut

UNSPECIFIED = 4
_LESIONS = {
    r"ground.?glass|\bggo": GROUND_GLASS,
    "consolidat": CONSOLIDATION,
    "effusion": EFFUSION,
    "lesion|opacit|infect|infiltrat|pneumonia|covid": UNSPECIFIED,
}
_NEGATIONS = r"\b(non|not?\b|without|except|un(infected|affected|involved)|healthy|normal\b)"
_OTHER_ORGANS = r"liver|hepat|bone|\brib|spine|pericard|heart|kidney|renal|breast|node|nodul|tumou?r|vessel|airway"
_RAS_TO_LPS = np.diag([-1, -1, 1, 1])
LEAST_DICE = 0.7
"""With the lungs that the released model finds. Under it, a mask is of another image, or lies elsewhere."""
LEAST_OVERLAP = 0.5
"""Of a lobe with its lung, and of the lesions with both."""


def _label(segment: Dataset, layer: str) -> int:
    """By the words of its name and type. 0 for a segment of another layer."""
    kind = first_item(segment, "SegmentedPropertyTypeCodeSequence")
    side = first_item(kind, "SegmentedPropertyTypeModifierCodeSequence")
    words = f"{text(segment, 'SegmentLabel')} {text(kind, 'CodeMeaning')} {text(side, 'CodeMeaning')}".lower()
    words = re.sub(r"\(.*?\)", "", words).replace("_", " ")
    if re.search(_OTHER_ORGANS, words):
        return 0
    lesion = next((label for pattern, label in _LESIONS.items() if re.search(pattern, words)), 0)
    lesion *= not re.search(_NEGATIONS, words)
    if layer == "lesions":
        return lesion
    if lesion:  # Where segments may not overlap, the lung's own holds only what is healthy.
        return int(layer == "lungs" and lesion != EFFUSION)
    for name, label in STORED_LOBES.items():
        own_side, level = name.split("_")
        if (own_side in words and level in words) or re.search(rf"\b{own_side[0]}{level[0]}l\b", words):
            return label
    return int(layer == "lungs" and "lung" in words)


def _read(path: Path, layer: str, header: Dataset, *, placed: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    """The labels, and the matrix from their indices to the patient's millimetres if they are to be `placed`."""
    if not path.is_file():
        raise LeftOut(f"Its {layer} mask is no file")
    try:
        if path.name.lower().endswith((".nii", ".nii.gz")):
            image = nibabel.load(path)
            assert isinstance(image, nibabel.Nifti1Image | nibabel.Nifti2Image)
            labels = np.rint(np.asarray(image.dataobj)).clip(0, 255).astype(np.uint8)
            return labels.reshape(*labels.shape[:2], -1), _RAS_TO_LPS @ image.affine
        return _read_seg(hd.seg.segread(path), layer, header, placed)
    except LeftOut:
        raise
    except Exception as error:  # Two libraries, and whatever they raise on a damaged file.
        raise LeftOut(f"Its {layer} mask cannot be read as NIfTI or DICOM SEG ({type(error).__name__})") from None


def _read_seg(seg: hd.seg.Segmentation, layer: str, header: Dataset, placed: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    if text(seg, "StudyInstanceUID") != text(header, "StudyInstanceUID"):
        raise LeftOut(f"Its {layer} mask is of another study")
    labels = {s.SegmentNumber: label for s in seg.SegmentSequence if (label := _label(s, layer))}
    if not labels:
        raise LeftOut(f"No segment of its {layer} mask has a name that we know")
    options: dict[str, Any] = {"segment_numbers": list(labels), "rescale_fractional": True}
    if placed:
        volume = seg.get_volume(**options)
        segments, matrix = volume.array, volume.affine
    else:
        planes = seg.get_pixels_by_source_instance([text(header, "SOPInstanceUID")], **options)
        segments, matrix = planes.transpose(2, 1, 0, 3), np.eye(4)
    combined = np.zeros(segments.shape[:3], np.uint8)
    for index, label in sorted(enumerate(labels.values()), key=lambda entry: entry[1] != UNSPECIFIED):
        combined[segments[..., index] > 0.5] = label
    return combined, matrix


def _on_grid(labels: NDArray[Any], matrix: NDArray[Any], layout: Layout) -> Labels:
    """Each voxel takes the label at its centre, on the scanner's slice that is nearest."""
    stored, (across, down) = layout.orientation.stored_shape, np.reshape(layout.cosines, (2, 3))
    counts = plane_shape(stored, layout.pixel_mm)
    rows, columns = (
        ((np.arange(n) + 0.5) * m / n - 0.5) * mm for n, m, mm in zip(counts, stored, layout.pixel_mm, strict=True)
    )
    plane, inverse, planes = rows[:, None, None] * down + columns[:, None] * across, np.linalg.inv(matrix), []
    for level in range(len(grid_positions_mm(layout.positions_mm))):
        places = (plane + layout.slices[layout.source_level(level)].origin_mm) @ inverse[:3, :3].T + inverse[:3, 3]
        sampled = ndimage.map_coordinates(labels, places.transpose(2, 0, 1), order=0, mode="grid-constant")
        planes.append(layout.orientation.upright(sampled))
    return layout.tilt.as_straight(np.stack(planes)) if layout.straightened else np.stack(planes)


def _sided(mask: Mask, found: Labels) -> Labels:
    """Tools number the lungs either way, or not at all. Each pixel goes to the nearer of those that were found."""
    overlap = dice(mask, found > 0)
    if overlap < LEAST_DICE or any(dice(np.flip(mask, axis), found > 0) > overlap for axis in range(mask.ndim)):
        raise LeftOut("Its mask does not lie on the lungs of the analysed image, or is flipped")
    right, left = (ndimage.distance_transform_edt(found != side) for side in SIDES.values())
    return np.asarray(np.where(right < left, RIGHT, LEFT) * mask, np.uint8)


def film_lungs(path: Path, record: Record) -> Labels:
    labels, orientation = _read(path, "lungs", record.header, placed=False)[0], record.orientation
    if labels.shape != (record.header.Columns, record.header.Rows, 1):
        raise LeftOut("Its lungs mask is not of the film's size")
    (top, left), (rows, columns) = orientation.corner, orientation.stored_shape
    upright = orientation.upright(labels[..., 0].T[top : top + rows, left : left + columns])
    return _sided(np.asarray(Image.fromarray(upright).resize((SIZE, SIZE), Image.Resampling.NEAREST)) > 0, record.lungs)


def scan_masks(paths: dict[str, Path], record: ScanRecord) -> dict[str, Labels]:
    """By layer, numbered as the collection numbers them."""
    masks, found = {}, record.maps.lungs
    for layer, path in paths.items():
        labels, matrix = _read(path, layer, record.header, placed=True)
        if labels.max() > {"lobes": len(STORED_LOBES), "lesions": UNSPECIFIED}.get(layer, 255) and not _is_binary(
            labels
        ):
            raise LeftOut(f"Its {layer} mask has labels that we do not know")
        masks[layer] = _on_grid(labels, matrix, record.about.layout)
        if layer == "lesions":
            masks[layer] = _lesions(masks[layer], labels, found, path.name.lower().endswith((".nii", ".nii.gz")))
    if anatomy := [masks[layer] > 0 for layer in ("lungs", "lobes") if layer in masks]:
        lesions = masks.get("lesions", np.zeros_like(found))
        masks["lungs"] = _sided(anatomy[0] | ((lesions > 0) & (lesions != EFFUSION)), found)
    if "lobes" in masks:
        masks["lobes"] = _whole(masks["lobes"], masks["lungs"])
    return masks


def _whole(lobes: Labels, lungs: Labels) -> Labels:
    """With what of the lungs they leave out, such as lesions, given to the nearest lobe."""
    for name, label in STORED_LOBES.items():
        own = lungs[lobes == label]
        if not len(own) or np.mean(own == SIDES[name.partition("_")[0]]) < LEAST_OVERLAP:
            raise LeftOut("Its lobes mask lacks a lobe, or numbers them otherwise")
    nearest = ndimage.distance_transform_edt(lobes == 0, return_distances=False, return_indices=True)
    return np.asarray(lobes[*nearest] * (lungs > 0))


def _is_binary(labels: NDArray[Any]) -> bool:
    return not ((labels > 0) & (labels < labels.max())).any()


def _lesions(on_grid: Labels, labels: NDArray[Any], lungs: Labels, numbered: bool) -> Labels:
    inside = ndimage.maximum_filter(lungs > 0, 5)[(on_grid > 0) & (on_grid != EFFUSION)]
    if (len(inside) and inside.mean() < LEAST_OVERLAP) or (np.count_nonzero(labels) > 1000 and not on_grid.any()):
        raise LeftOut("Its mask does not lie on the lungs of the analysed image")
    # A mask of one value, 1 or 255, says that there is a lesion, and not that it is ground glass.
    plain = numbered and labels.max() not in (CONSOLIDATION, EFFUSION) and _is_binary(labels)
    return np.asarray((on_grid > 0) * UNSPECIFIED, np.uint8) if plain else on_grid
