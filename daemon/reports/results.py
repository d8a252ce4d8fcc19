"""Every file that reports one analysis."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

from PIL import Image
from pydicom import Dataset

from chestnode.daemon.reports.captures import build_capture
from chestnode.daemon.reports.ct_pictures import ct_pictures
from chestnode.daemon.reports.film_pictures import film_pictures
from chestnode.daemon.reports.header import Series
from chestnode.daemon.reports.names import FINDINGS_FILE, SR_FILE, capture_stem
from chestnode.daemon.reports.page import Page
from chestnode.daemon.reports.sr import build_sr
from chestnode.pipelines.analysis import Analysis
from chestnode.pipelines.ct.pipeline import CtAnalysis
from chestnode.pipelines.cxr.pipeline import CxrAnalysis
from chestnode.pipelines.imaging.png import as_png


def result_files(
    analysis: Analysis, patient: Dataset, sources: Sequence[Dataset], series_number: int, predecessor: Dataset | None
) -> dict[str, bytes]:
    """Contents by file name. `patient` comes from `read_identity`."""
    findings = analysis.findings
    files = {FINDINGS_FILE: findings.model_dump_json(indent=2).encode() + b"\n"}
    if not findings.reportable:
        return files
    priors = [prior.header for prior in analysis.course.priors] if isinstance(analysis, CxrAnalysis) else []
    series = Series(patient, findings, "chest summary" if sources else "not analysed", series_number)
    pictures = {capture_stem(number): picture for number, picture in enumerate(_pictures(analysis), 1)}
    # Compression releases the interpreter's lock, which building DICOM objects holds throughout.
    with ThreadPoolExecutor(1) as compressor:
        pngs = compressor.map(as_png, [picture.copy() for picture in pictures.values()])
        for number, (stem, picture) in enumerate(pictures.items(), 1):
            files[f"{stem}.dcm"] = _encoded(build_capture(series, number, picture, [*sources, *priors[-1:]]))
        if sources:
            series = Series(patient, findings, "chest report", series_number + 1)
            files[SR_FILE] = _encoded(build_sr(series, sources, priors, predecessor))
        return files | {f"{stem}.png": png for stem, png in zip(pictures, pngs, strict=True)}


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


def _encoded(dataset: Dataset) -> bytes:
    buffer = BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()
