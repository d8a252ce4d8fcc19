"""Every file that reports one analysis."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from PIL import Image
from pydicom import Dataset

from chestnode.daemon.reports.captures import build_capture
from chestnode.daemon.reports.ct_groups import ct_groups
from chestnode.daemon.reports.ct_pictures import ct_pictures
from chestnode.daemon.reports.encoding import encoded
from chestnode.daemon.reports.film_groups import film_groups
from chestnode.daemon.reports.film_pictures import film_pictures
from chestnode.daemon.reports.groups import Group
from chestnode.daemon.reports.header import Series, reference
from chestnode.daemon.reports.names import FINDINGS_FILE, SR_FILE, capture_stem, seg_file
from chestnode.daemon.reports.page import Page
from chestnode.daemon.reports.seg import build_seg, layers
from chestnode.daemon.reports.sr import build_sr
from chestnode.pipelines.analysis import Analysis, NoAnalysis
from chestnode.pipelines.ct.pipeline import CtAnalysis
from chestnode.pipelines.cxr.pipeline import CxrAnalysis
from chestnode.pipelines.imaging.instances import code
from chestnode.pipelines.imaging.png import as_png


def result_files(
    analysis: Analysis,
    patient: Dataset,
    series_number: int,
    predecessor: Dataset | None,
    *,
    forecast: bool = False,
    empty_frames: bool = False,
) -> dict[str, bytes]:
    """Contents by file name, in the order of sending. `patient` comes from `read_identity`."""
    findings = analysis.findings
    files = {FINDINGS_FILE: findings.model_dump_json(indent=2).encode() + b"\n"}
    if not findings.reportable:
        return files
    if findings.ct and not forecast:
        findings = findings.model_copy(update={"ct": findings.ct.model_copy(update={"forecast": None})})
        analysis = replace(analysis, findings=findings)

    def series(title: str, offset: int) -> Series:
        return Series(patient, findings, title, series_number + offset)

    pictures = {capture_stem(number): picture for number, picture in enumerate(_pictures(analysis), 1)}
    # Compression releases the interpreter's lock, which building DICOM objects holds throughout.
    with ThreadPoolExecutor(1) as compressor:
        pngs = compressor.map(as_png, [picture.copy() for picture in pictures.values()])
        others: dict[str, Dataset] = {}
        if isinstance(analysis, NoAnalysis):
            captures, shown = series("not analysed", 0), []
        else:
            sources, priors = _sources(analysis), [prior.header for prior in analysis.priors]
            captures, shown = series("chest summary", 0), [*sources, *priors[-1:]]
            groups, others = _groups(analysis, series, empty_frames)
            others[SR_FILE] = build_sr(
                series("chest report", 1), groups, sources, [*others.values(), *priors], predecessor
            )
        for number, (stem, picture) in enumerate(pictures.items(), 1):
            files[f"{stem}.dcm"] = encoded(build_capture(captures, number, picture, shown))
        files |= {name: encoded(dataset) for name, dataset in others.items()}
        return files | {f"{stem}.png": png for stem, png in zip(pictures, pngs, strict=True)}


def _sources(analysis: CxrAnalysis | CtAnalysis) -> list[Dataset]:
    """As much of each image as it takes to cite it."""
    first = analysis.record.header
    alike = reference(first)
    alike.BurnedInAnnotation = "NO" if code(first, "BurnedInAnnotation") == "NO" else "YES"
    del alike.SOPInstanceUID
    sources = [Dataset(dict(alike.items())) for _ in analysis.findings.source_sop_instance_uids]
    for source, sop_instance_uid in zip(sources, analysis.findings.source_sop_instance_uids, strict=True):
        source.SOPInstanceUID = sop_instance_uid
    return sources


def _groups(
    analysis: CxrAnalysis | CtAnalysis, series: Callable[[str, int], Series], empty_frames: bool
) -> tuple[list[Group], dict[str, Dataset]]:
    """The SR's content, and the segmentations that it refers to."""
    if isinstance(analysis, CxrAnalysis):
        return film_groups(analysis.findings, analysis.record.header), {}
    files = {}
    segments: dict[str, tuple[Dataset, int]] = {}
    for offset, layer in enumerate(layers(analysis.record), 2):
        seg = files[seg_file(layer.name)] = build_seg(
            series(f"chest {layer.name}", offset), analysis.record, layer, empty_frames=empty_frames
        )
        segments |= {name: (seg, segment.label) for name, segment in layer.segments.items()}
    return ct_groups(analysis.findings, analysis.record, segments), files


def _pictures(analysis: Analysis) -> list[Image.Image]:
    if isinstance(analysis, CxrAnalysis):
        return film_pictures(analysis)
    if isinstance(analysis, CtAnalysis):
        return ct_pictures(analysis)
    page = Page(analysis.findings, "Chest study")
    page.notice("Not analysed", analysis.findings.reason or "")
    page.write("No result", 54, bold=True)
    page.write("Nothing was measured, so this says nothing about the patient's lungs.", 26)
    return [page.finish()]
