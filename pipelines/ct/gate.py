"""Admits only a CT that shows both lungs whole."""

import numpy as np
from scipy import ndimage

from chestnode.pipelines.arrays import SIDES, Floats, Labels, Mask, sides_swapped
from chestnode.pipelines.components import extent
from chestnode.pipelines.ct.grid import DENSE_HU, PIXEL_MM, STEP_MM, VOXEL_ML, grid_positions_mm
from chestnode.pipelines.imaging.instances import code
from chestnode.pipelines.imaging.scope import says_chest, says_other_part
from chestnode.pipelines.imaging.stacks import THICK_MM, Stack, is_thick
from chestnode.pipelines.imaging.volume import Volume
from chestnode.pipelines.refusal import Reason, Refusal

SMALLEST_SECTION_CM2 = 60
"""A chest has a slice with more lung than this. Sinuses and loops of bowel have less."""
SMALLEST_LUNG_ML = 150
SHORTEST_MM = 120
TOUCHING, CUT_OFF = 0.05, 0.25
"""Lung in the first or last slice, as a share of the widest slice, before a warning and before a refusal."""
CUT_FACE_CM2 = 25
"""How much of the lungs' surface may lie on the edge of the field of view."""
THICKEST_MM = 10.0
POSTURE_MARGIN = 0.05
JUMP_HU = 80
"""The most by which two neighbouring slices may differ, on average, beyond what is usual in their series."""


def check_lungs(volume: Volume, hu: Floats, lungs: Labels) -> list[str]:
    """Refuse a scan that cannot give whole-lung figures, and return warnings about the others."""
    stack, lung = volume.stack, lungs > 0
    sections = lung.sum((1, 2))
    not_chest = Refusal(Reason.NOT_CHEST, "The CT does not show the chest.")
    not_found = Refusal(Reason.LUNGS_NOT_FOUND, "Two lungs could not be outlined in the CT.")
    if sections.max() * PIXEL_MM**2 / 100 < SMALLEST_SECTION_CM2:
        if not says_chest(stack.header):
            raise not_chest
        raise Refusal(Reason.BLANK, "The images are blank.") if np.ptp(hu) < 100 else not_found
    at_ends = max(sections[0], sections[-1]) / sections.max()
    levels = extent(lung, 0)
    if (
        at_ends > CUT_OFF
        or (levels.stop - levels.start) * STEP_MM < SHORTEST_MM
        or _cut_face_cm2(hu, lungs) > CUT_FACE_CM2
    ):
        if says_other_part(stack.header):
            raise not_chest
        raise Refusal(Reason.LUNGS_CUT_OFF, "The scan covers only part of the lungs.")
    if any(np.count_nonzero(lungs == side) * VOXEL_ML < SMALLEST_LUNG_ML for side in SIDES.values()):
        raise not_found
    if sides_swapped(lungs):
        raise not_found
    base_mm, apex_mm = grid_positions_mm(stack.positions_mm)[[levels.start, levels.stop - 1]]
    through = (stack.positions_mm[1:] >= base_mm - STEP_MM) & (stack.positions_mm[:-1] <= apex_mm + STEP_MM)
    warnings = _check_steps(stack, through)
    _check_unbroken(volume, through)
    if at_ends > TOUCHING:
        warnings.append("The lungs reach the end of the scan, so a small part is unseen.")
    if code(stack.header, "PatientPosition").endswith(("P", "DR", "DL")):
        warnings.append("The patient did not lie supine, so an effusion is likely to be missed.")
    if stack.expiratory:
        warnings.append("The series is described as expiratory, which can mimic ground glass.")
    return warnings


def _cut_face_cm2(hu: Floats, lungs: Labels) -> float:
    """Outside the field of view, round or square, every slice is air. A whole lung has chest wall in between."""
    unseen = ndimage.binary_dilation(hu.max(0) < -980, iterations=2, border_value=1)
    return float(np.count_nonzero(lungs[:, unseen]) / 2 * PIXEL_MM * STEP_MM / 100)


def check_posture(lungs: Labels) -> None:
    """A wrong patient position at the console turns the scan over, and right becomes left."""
    bases, backs = [], []
    for side in SIDES.values():
        z, y, x = np.nonzero(lungs == side)
        lowest, highest = np.percentile(z, [3, 97])
        base, apex = (np.hypot(x[end].std(), y[end].std()) + 1e-6 for end in (z <= lowest, z >= highest))
        bases.append(np.log(base / apex))
        backs.append((np.median(y) - (y.min() + y.max()) / 2) / y.std())
    # A lung is wider at its base than at its apex, and has more of its volume at the back.
    if min(np.mean(bases), np.mean(backs)) < -POSTURE_MARGIN:
        why = "The lungs lie otherwise than the header says, so left and right may be swapped."
        raise Refusal(Reason.TURNED, f"{why} Check the patient position that was entered at the scanner.")


def _check_unbroken(volume: Volume, through: Mask) -> None:
    """Most codecs cannot tell that a stream is corrupt. Such a slice is far from its neighbours."""
    steps = np.abs(np.diff(volume.hu[:, ::8, ::8].clip(max=DENSE_HU), axis=0)).mean((1, 2))[through]
    widths = np.diff(volume.stack.positions_mm)[through] / volume.stack.step_mm
    if (steps / widths.clip(1)).max() > np.median(steps) + JUMP_HU:
        raise Refusal(Reason.UNDECODABLE, "Two neighbouring slices do not fit together, as when a file is damaged.")


def _check_steps(stack: Stack, through: Mask) -> list[str]:
    """`through` marks the steps that pass through the lungs."""
    widest_mm, usual_mm = np.diff(stack.positions_mm)[through].max(), round(stack.step_mm, 1)
    if usual_mm > THICKEST_MM:
        raise Refusal(Reason.SLICES_TOO_THICK, f"The slices are over {THICKEST_MM:g} mm apart. Send a thinner series.")
    if widest_mm > max(2.5 * usual_mm, THICK_MM + 1):
        raise Refusal(Reason.SLICES_MISSING, "Slices through the lungs are missing. Send the whole series again.")
    warnings = []
    if widest_mm > 1.5 * usual_mm:
        warnings.append(f"The slices are unevenly spaced, up to {widest_mm:.1f} mm apart.")
    if is_thick(stack.step_mm):
        warnings.append("Thick slices blur small lesions, and make the figures less exact.")
    return warnings
