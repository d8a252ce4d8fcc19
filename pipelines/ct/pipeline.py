"""From a study's CT images to findings."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from chestnode.pipelines.ct.course import follow
from chestnode.pipelines.ct.gate import check_lungs, check_posture
from chestnode.pipelines.ct.grid import to_grid
from chestnode.pipelines.ct.layout import Layout
from chestnode.pipelines.ct.lungs import segment_lungs
from chestnode.pipelines.ct.record import ScanRecord
from chestnode.pipelines.findings import CtFindings, Findings
from chestnode.pipelines.imaging.instances import Instance, numbers, text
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
    """The scanner's own slices in HU, upright. None if they are tilted, or if only the record is left."""

    @property
    def ct(self) -> CtFindings:
        assert self.findings.ct
        return self.findings.ct


def choose_stack(instances: Sequence[Instance], models: Models) -> tuple[ScanRecord, NDArray[np.int16] | None]:
    """Read the best axial stack that passes the gate. Also returns its pixels."""
    stacks = axial_stacks(instances)
    chest_expected = any(says_chest(instance.header) for instance in instances)

    def admit(stack: Stack) -> tuple[ScanRecord, NDArray[np.int16] | None]:
        return _admit(stack, _described(stack, len(stacks), instances), models)

    if stacks:
        candidates = (partial(admit, stack) for stack in stacks[:STACKS_TRIED])
        return first_admitted(candidates, chest_expected=chest_expected)
    if not chest_expected:
        raise Refusal(Reason.NOT_CHEST, "The CT has no axial series, and nothing says that it is of the chest.")
    none = Refusal(Reason.NO_AXIAL_SERIES, "The study has no axial series with positions and Hounsfield units.")
    raise next((instance.fault for instance in instances if instance.fault), none)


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


def _admit(stack: Stack, source: str, models: Models) -> tuple[ScanRecord, NDArray[np.int16] | None]:
    volume = read_volume(stack)
    layout, scanned = Layout.of(volume), np.rint(to_grid(volume.hu, stack.positions_mm, volume.pixel_mm))
    hu = layout.tilt.straightened(scanned) if layout.straightened else scanned
    lungs = segment_lungs(models["ct-lungs"], hu)
    warnings = check_lungs(volume, scanned, layout.as_scanned(lungs)) + header_warnings(stack.header)
    check_posture(lungs)
    check_adult(stack.header)
    if layout.straightened:
        warnings.append(f"The slices lean by {layout.tilt.degrees} degrees, and were resampled to true axial ones.")
    record = ScanRecord.of(stack.instances[0], hu, lungs, models, layout=layout, source=source, warnings=warnings)
    return record, None if layout.straightened else volume.hu


def _described(stack: Stack, stack_count: int, instances: Sequence[Instance]) -> str:
    header, series_uid = stack.header, text(stack.header, "SeriesInstanceUID")
    series = "".join(f" {value:.0f}" for value in numbers(header, "SeriesNumber"))
    parts = [f"Axial series{series}", f"{len(stack.frames)} slices every {stack.step_mm:.3g} mm"]
    labels = {'"{}"': text(header, "SeriesDescription"), "kernel {}": text(header, "ConvolutionKernel")}
    parts += [form.format(label) for form, stated in labels.items() if (label := _in_ascii(stated))]
    images = sum(image.frame_count for image in instances if text(image.header, "SeriesInstanceUID") == series_uid)
    if left_out := images - len(stack.frames):
        parts.append(f"without {left_out} other image{'s' * (left_out > 1)} of the series")
    return ", ".join(parts) + (f": chosen from {stack_count} axial stacks" if stack_count > 1 else "")


def _in_ascii(label: str) -> str:
    """The report is in the source's character set, whichever that is, and in one font."""
    plain = unicodedata.normalize("NFKD", label[:64]).encode("ascii", "ignore").decode()
    return " ".join(re.findall(r"[\w.,:+/()%-]+", plain))
