"""From a study's CT images to findings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from chestnode.pipelines.arrays import SIDES, Floats, Labels, Mask
from chestnode.pipelines.components import main_parts
from chestnode.pipelines.ct.gate import check_lungs
from chestnode.pipelines.ct.grid import VOXEL_ML, grid_positions_mm, to_grid
from chestnode.pipelines.ct.lesions import segment_lesions
from chestnode.pipelines.ct.lungs import segment_lungs
from chestnode.pipelines.findings import CtFindings, Findings, Involvement, KeyLesion, unmeasured
from chestnode.pipelines.imaging.instances import Instance, numbers, text
from chestnode.pipelines.imaging.scope import check_adult, header_warnings, says_chest
from chestnode.pipelines.imaging.stacks import Stack, axial_stacks
from chestnode.pipelines.imaging.volume import Volume, read_volume
from chestnode.pipelines.networks.models import Models
from chestnode.pipelines.refusal import Reason, Refusal, first_admitted

STACKS_TRIED = 8
KEY_LESION_ML = 2.0
"""A smaller lesion is counted, but not singled out."""


@dataclass(frozen=True, eq=False)
class CtAnalysis:
    findings: Findings
    volume: Volume
    hu: Floats
    lungs: Labels
    lesions: Mask
    """All three on the grid."""


def analyse_ct(instances: Sequence[Instance], models: Models) -> CtAnalysis:
    """Analyse the best axial stack that passes the gate."""
    stacks = axial_stacks(instances)
    chest_expected = any(says_chest(instance.header) for instance in instances)
    if stacks:
        candidates = (partial(_analyse, stack, len(stacks), models) for stack in stacks[:STACKS_TRIED])
        return first_admitted(candidates, chest_expected=chest_expected)
    if not chest_expected:
        raise Refusal(Reason.NOT_CHEST, "The CT has no axial series, and nothing says that it is of the chest.")
    raise Refusal(Reason.NO_AXIAL_SERIES, "The study has no axial series with positions and Hounsfield units.")


def source_level(volume: Volume, grid_level: int) -> int:
    """The scanner's slice that is nearest to a slice of the grid."""
    positions_mm = volume.stack.positions_mm
    return int(np.abs(positions_mm - grid_positions_mm(positions_mm)[grid_level]).argmin())


def _analyse(stack: Stack, stack_count: int, models: Models) -> CtAnalysis:
    volume = read_volume(stack)
    hu = to_grid(volume.hu, stack.positions_mm, volume.pixel_mm)
    lungs = segment_lungs(models["ct-lungs"], hu)
    warnings = check_lungs(stack, hu, lungs) + header_warnings(stack.header)
    check_adult(stack.header)
    lesions = segment_lesions(models["ct-lesions"], hu, lungs)
    largest = {name: main_parts(lesions & (lungs == side)) for name, side in SIDES.items()}
    sides = {name: _involvement(lungs == side, lesions) for name, side in SIDES.items()}
    ct = CtFindings(
        # Sums of the rounded figures, so that the printed table adds up.
        volume_ml=sum(lung.volume_ml for lung in sides.values()),
        involved_ml=sum(lung.involved_ml for lung in sides.values()),
        involved_percent=_involvement(lungs > 0, lesions).involved_percent,
        lungs=sides,
        key_lesions={
            name: _key_lesion(volume, m) for name, m in largest.items() if m.sum() * VOXEL_ML >= KEY_LESION_ML
        },
    )
    findings = Findings(
        study_instance_uid=text(stack.header, "StudyInstanceUID"),
        status="analysed",
        source_sop_instance_uids=[instance.uid for instance in stack.instances],
        source=_described(stack, stack_count),
        warnings=warnings,
        models=models.versions("ct"),
        withheld=unmeasured("ct", ct),
        ct=ct,
    )
    return CtAnalysis(findings, volume, hu, lungs, lesions)


def _involvement(lung: Mask, lesions: Mask) -> Involvement:
    whole, involved = np.count_nonzero(lung), np.count_nonzero(lung & lesions)
    return Involvement(
        volume_ml=round(whole * VOXEL_ML),
        involved_ml=round(involved * VOXEL_ML),
        involved_percent=round(100 * involved / whole, 1),
    )


def _key_lesion(volume: Volume, lesion: Mask) -> KeyLesion:
    level = int(lesion.sum((1, 2)).argmax())
    frame = volume.stack.frames[source_level(volume, level)]
    return KeyLesion(
        sop_instance_uid=frame.instance.uid,
        frame_number=frame.number,
        outline=volume.orientation.outline(lesion[level]),
    )


def _described(stack: Stack, stack_count: int) -> str:
    series = "".join(f" {value:.0f}" for value in numbers(stack.header, "SeriesNumber"))
    choice = f": chosen from {stack_count} axial stacks" if stack_count > 1 else ""
    return f"Axial series{series}, {len(stack.frames)} slices every {stack.step_mm:.3g} mm{choice}"
