"""From a study's CT images to findings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from chestnode.pipelines.ct.course import follow
from chestnode.pipelines.ct.gate import check_lungs
from chestnode.pipelines.ct.grid import to_grid
from chestnode.pipelines.ct.layout import Layout
from chestnode.pipelines.ct.lungs import segment_lungs
from chestnode.pipelines.ct.record import ScanRecord
from chestnode.pipelines.findings import CtFindings, Findings
from chestnode.pipelines.imaging.instances import Instance, numbers
from chestnode.pipelines.imaging.scope import check_adult, header_warnings, says_chest
from chestnode.pipelines.imaging.stacks import Stack, axial_stacks
from chestnode.pipelines.imaging.timeline import Earlier
from chestnode.pipelines.imaging.volume import read_volume
from chestnode.pipelines.networks.models import Models
from chestnode.pipelines.refusal import Reason, Refusal, first_admitted

STACKS_TRIED = 8


@dataclass(frozen=True, eq=False)
class CtAnalysis:
    findings: Findings
    record: ScanRecord
    priors: list[ScanRecord]
    """Oldest first. All are read by the present models."""
    pixels: NDArray[np.int16] | None
    """The scanner's own slices in HU, upright. None if only the record is left."""

    @property
    def ct(self) -> CtFindings:
        assert self.findings.ct
        return self.findings.ct


def choose_stack(instances: Sequence[Instance], models: Models) -> tuple[ScanRecord, NDArray[np.int16]]:
    """Read the best axial stack that passes the gate. Also returns its pixels."""
    stacks = axial_stacks(instances)
    chest_expected = any(says_chest(instance.header) for instance in instances)
    if stacks:
        candidates = (partial(_admit, stack, len(stacks), models) for stack in stacks[:STACKS_TRIED])
        return first_admitted(candidates, chest_expected=chest_expected)
    if not chest_expected:
        raise Refusal(Reason.NOT_CHEST, "The CT has no axial series, and nothing says that it is of the chest.")
    raise Refusal(Reason.NO_AXIAL_SERIES, "The study has no axial series with positions and Hounsfield units.")


def analyse_ct(instances: Sequence[Instance], models: Models, earlier: Earlier) -> CtAnalysis:
    record, pixels = choose_stack(instances, models)
    return report_ct(record, models, earlier, pixels)


def report_ct(
    record: ScanRecord, models: Models, earlier: Earlier, pixels: NDArray[np.int16] | None = None
) -> CtAnalysis:
    priors, why_none = earlier.priors_of(record)
    *priors, record = (scan.under(models) for scan in (*priors, record))
    ct, withheld = follow([*priors, record])
    warnings = [*record.about.warnings, *record.reading.warnings]
    if priors:
        theirs = [*priors[-1].about.warnings, *priors[-1].reading.warnings]
        warnings += [*earlier.warnings, *(f"On the prior: {warning}" for warning in theirs if warning not in warnings)]
    findings = Findings(
        study_instance_uid=record.study_uid,
        status="analysed",
        source_sop_instance_uids=record.about.layout.sop_instance_uids,
        source=record.about.source,
        warnings=warnings,
        models=models.versions("ct"),
        withheld=record.reading.withheld | ({} if priors else {"ct.progression": why_none}) | withheld,
        ct=ct,
    )
    return CtAnalysis(findings, record, priors, pixels)


def _admit(stack: Stack, stack_count: int, models: Models) -> tuple[ScanRecord, NDArray[np.int16]]:
    volume = read_volume(stack)
    hu = np.rint(to_grid(volume.hu, stack.positions_mm, volume.pixel_mm))
    lungs = segment_lungs(models["ct-lungs"], hu)
    warnings = check_lungs(stack, hu, lungs) + header_warnings(stack.header)
    check_adult(stack.header)
    about = {"layout": Layout.of(volume), "source": _described(stack, stack_count), "warnings": warnings}
    return ScanRecord.of(stack.instances[0], hu, lungs, models, **about), volume.hu


def _described(stack: Stack, stack_count: int) -> str:
    series = "".join(f" {value:.0f}" for value in numbers(stack.header, "SeriesNumber"))
    choice = f": chosen from {stack_count} axial stacks" if stack_count > 1 else ""
    return f"Axial series{series}, {len(stack.frames)} slices every {stack.step_mm:.3g} mm{choice}"
