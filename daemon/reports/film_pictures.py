"""The pictures of a radiograph."""

from PIL import Image

from chestnode.daemon.reports import drawing, wording
from chestnode.daemon.reports.change_pictures import change_heat_picture, comparison_picture
from chestnode.daemon.reports.drawing import CAUTION, LUNG, MUTED, OPACITY, WHITE
from chestnode.daemon.reports.film_drawing import change_headline, film_image, severity_table
from chestnode.daemon.reports.page import STAGE, Page
from chestnode.pipelines.cxr.lungs import split_zones
from chestnode.pipelines.cxr.pipeline import CxrAnalysis
from chestnode.pipelines.findings import Pneumonia


def film_pictures(analysis: CxrAnalysis) -> list[Image.Image]:
    """The summary, Grad-CAM, the comparison, and Grad-CAM of the change.

    A heatmap is scaled to its own peak, and would make nothing look like something. So there is none below the
    threshold, and none of the change where there is no change.
    """
    cxr = analysis.findings.cxr
    assert cxr
    film = film_image(analysis.pixels, analysis.record.aspect, (STAGE, STAGE), sides=bool(cxr.zones))
    heated = film.copy()
    if cxr.pneumonia.positive:
        drawing.blend_heat(heated, analysis.heat)
    pictures = [_summary(analysis, heated.copy())]
    if cxr.pneumonia.positive:
        page = Page(analysis.findings, "Grad-CAM")
        _probability(page, cxr.pneumonia)
        page.heat_scale(wording.HEAT)
        page.place(heated)
        pictures.append(page.finish())
    if cxr.progression:
        pictures.append(comparison_picture(analysis))
    if analysis.course.heat is not None:
        pictures.append(change_heat_picture(analysis, film))
    return pictures


def _probability(page: Page, pneumonia: Pneumonia) -> None:
    page.write(wording.verdict(pneumonia), 38, OPACITY if pneumonia.positive else WHITE, bold=True, after=8)
    page.row("Probability of pneumonia-like opacity", f"{pneumonia.probability:.2f}", size=22)
    threshold = pneumonia.threshold, f"threshold {pneumonia.threshold:.2f}"
    page.gauge(pneumonia.probability, OPACITY if pneumonia.positive else MUTED, threshold)


def _summary(analysis: CxrAnalysis, film: Image.Image) -> Image.Image:
    findings, cxr = analysis.findings, analysis.findings.cxr
    assert cxr
    page, zones = Page(findings, "Chest radiograph"), split_zones(analysis.record.lungs)
    if cxr.zones:
        drawing.outline(film, zones.values(), LUNG, strength=0.8)
        drawing.label_masks(film, zones, {name: (f"{zone.severity}", WHITE) for name, zone in cxr.zones.items()}, 30)
    page.place(film)
    _probability(page, cxr.pneumonia)
    if cxr.pneumonia.positive:
        page.heat_scale(wording.HEAT)
    else:
        page.write(wording.NOT_RULED_OUT, 19, MUTED, after=4)
    if cxr.covid:
        page.write(wording.covid(cxr.covid), 19, after=4)
    page.rule()
    if cxr.progression:
        change_headline(page, cxr, 34)
    severity_table(page, cxr)
    if cxr.progression:
        page.write(wording.particulars(cxr), 17, MUTED, after=0)
    else:
        page.write(findings.withheld["cxr.progression"], 21, CAUTION, after=0)
    return page.finish()
