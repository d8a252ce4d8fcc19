"""The pictures of a radiograph."""

from PIL import Image

from chestnode.daemon.reports import drawing, wording
from chestnode.daemon.reports.drawing import LUNG, MUTED, OPACITY, WHITE
from chestnode.daemon.reports.page import STAGE, Page
from chestnode.pipelines.cxr.lungs import split_zones
from chestnode.pipelines.cxr.pipeline import CxrAnalysis


def film_pictures(analysis: CxrAnalysis) -> list[Image.Image]:
    """The summary, then Grad-CAM without the zones.

    Below the threshold there is no heatmap: it is scaled to its own peak, and would make nothing look like something.
    """
    findings, pixels = analysis.findings, analysis.radiograph.pixels
    assert findings.cxr
    pneumonia = findings.cxr.pneumonia
    film = drawing.grey(pixels, drawing.fitted(pixels.shape[1], pixels.shape[0], (STAGE, STAGE)))
    drawing.mark_sides(film)

    def page(title: str, *, zones: bool) -> Image.Image:
        sheet, shown = Page(findings, title), film.copy()
        colour = OPACITY if pneumonia.positive else MUTED
        sheet.write(wording.verdict(pneumonia), 54, OPACITY if pneumonia.positive else WHITE, bold=True, after=20)
        sheet.write("Probability of pneumonia-like opacity", 24, MUTED, after=0)
        sheet.write(f"{pneumonia.probability:.2f}", 84, bold=True, after=6)
        sheet.gauge(pneumonia.probability, colour, (pneumonia.threshold, f"threshold {pneumonia.threshold:.2f}"))
        sheet.rule()
        if pneumonia.positive:
            drawing.blend_heat(shown, analysis.heat)
            sheet.heat_scale()
        else:
            sheet.write("This does not rule out pneumonia or any other disease.", 24, after=16)
        if zones:
            drawing.outline(shown, split_zones(analysis.lungs).values(), LUNG, strength=0.8)
            sheet.key(LUNG, "Lungs, in upper, middle and lower zones")
        sheet.place(shown)
        return sheet.finish()

    summary = page("Chest radiograph", zones=True)
    return [summary, page("Grad-CAM", zones=False)] if pneumonia.positive else [summary]
