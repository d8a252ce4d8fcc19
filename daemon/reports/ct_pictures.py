"""The pictures of a CT."""

import numpy as np
from PIL import Image

from chestnode.daemon.reports import ct_text, wording
from chestnode.daemon.reports.ct_heat_pictures import estimate_pictures, pattern_picture
from chestnode.daemon.reports.ct_sections import Sections
from chestnode.daemon.reports.curve import ct_curve
from chestnode.daemon.reports.drawing import CAUTION, MUTED
from chestnode.daemon.reports.page import STAGE, Page
from chestnode.pipelines.arrays import LOBES
from chestnode.pipelines.components import extent
from chestnode.pipelines.ct.pipeline import CtAnalysis

KEY_SLICES = 6
GAP = 8
CAPTION, PAIR_HEIGHT, CURVE_HEIGHT = 64, 672, 330


def ct_pictures(analysis: CtAnalysis) -> list[Image.Image]:
    """The summary, key slices, the comparison, and Grad-CAM of the pattern and of each estimate."""
    sections = Sections(analysis.record, analysis.pixels)
    pictures = [_summary(analysis, sections), _key_slices(analysis, sections)]
    if analysis.ct.progression:
        pictures.append(_comparison(analysis))
    # A heatmap is scaled to its own peak, and would make nothing look like something.
    if analysis.ct.pneumonia.positive:
        pictures.append(pattern_picture(analysis, sections))
    return pictures + estimate_pictures(analysis, sections)


def _summary(analysis: CtAnalysis, sections: Sections) -> Image.Image:
    findings, ct, lobes = analysis.findings, analysis.ct, analysis.record.maps.lobes
    page = Page(findings, "Chest CT")
    # The plane that shows the most of every lobe. A root favours the small ones.
    breadth = sum(np.sqrt((lobes == label).sum((0, 2))) for label in LOBES.values()) + np.sqrt(
        sections.interest.sum((0, 2))
    )
    page.place(
        sections.coronal(int(breadth.argmax()), (STAGE - 2 * GAP, 690)).outlined(filled=True), (0.5, 353 / STAGE)
    )
    low, height = 1 - 189 / STAGE, 366
    page.place(sections.axial(sections.key_level(np.arange(len(lobes))), (460, height)).outlined(), (0.5, low))
    for side, x in (("right", 154), ("left", STAGE - 154)):
        page.place(sections.sagittal(side, (296, height)).outlined(filled=True), (x / STAGE, low))

    ct_text.extent_headline(page, ct)
    ct_text.pattern_headline(page, ct.pneumonia)
    ct_text.change_headline(page, findings, ct, 27)
    page.rule()
    ct_text.involvement_table(page, ct)
    ct_text.lesion_table(page, ct)
    for reason in wording.withheld(findings):
        page.write(reason, 19, CAUTION, after=4)
    if ct.key_lesions:
        area_cm2 = analysis.record.about.layout.area_cm2
        areas = ", ".join(f"{side} {area_cm2(key.outline)} cm2" for side, key in ct.key_lesions.items())
        page.write(f"Largest opacity, on its widest slice: {areas}.", 17, MUTED, after=2)
    for name, estimate in ct.estimates.items():
        page.write(f"{wording.estimate(name, estimate)}.", 17, MUTED, after=2)
    if ct.progression:
        page.write(wording.volume_particulars(ct.progression), 17, MUTED, after=2)
    if ct.forecast:
        page.write(wording.forecast(ct.forecast), 17, MUTED, after=2)
    return page.finish()


def _key_slices(analysis: CtAnalysis, sections: Sections) -> Image.Image:
    page = Page(analysis.findings, "Key slices, apex to base")
    ct_text.extent_headline(page, analysis.ct)
    page.rule()
    ct_text.involvement_table(page, analysis.ct)
    page.rule()
    ct_text.lesion_table(page, analysis.ct)
    levels = np.arange(len(sections.lung))[extent(sections.lung, 0)][::-1]
    # Every other band is passed over, so that no two slices are neighbours.
    for index, band in enumerate(np.array_split(levels, 2 * KEY_SLICES + 1)[1::2]):
        section = sections.axial(sections.key_level(band), (STAGE // 2 - GAP, STAGE // 3 - GAP))
        page.place(section.outlined(), ((index % 2 + 0.5) / 2, (index // 2 + 0.5) / 3))
    return page.finish()


def _comparison(analysis: CtAnalysis) -> Image.Image:
    """Both scans are shown from the grid, so that neither looks sharper, at the same place within the lungs."""
    findings, ct = analysis.findings, analysis.ct
    assert ct.progression
    page = Page(findings, "Comparison with the prior")
    ct_text.change_headline(page, findings, ct, 40)
    page.rule()
    ct_text.change_table(page, ct.progression)
    page.rule()
    ct_text.lesion_table(page, ct)
    page.write(wording.SAME_PLACE, 18, MUTED)
    if ct.forecast:
        page.write(wording.forecast(ct.forecast), 19, CAUTION)

    pair = [Sections(record) for record in (analysis.priors[-1], analysis.record)]
    room = (STAGE // 2 - GAP, PAIR_HEIGHT // 2 - GAP)
    for x, when, sections, point, row, level in zip(
        (0.25, 0.75),
        ("Prior", "Current"),
        pair,
        ct.course[-2:],
        _most_changed(pair, 1),
        _most_changed(pair, 0),
        strict=True,
    ):
        page.caption(f"{when}, {point.involved_percent}% involved", (x, 18 / STAGE), 23, bold=True)
        page.caption(wording.moment(point.acquired), (x, 46 / STAGE), 21)
        page.place(sections.coronal(row, room).outlined(), (x, (CAPTION + PAIR_HEIGHT / 4) / STAGE))
        page.place(sections.axial(level, room).outlined(), (x, (CAPTION + 3 * PAIR_HEIGHT / 4) / STAGE))

    page.place(ct_curve(ct, (STAGE, CURVE_HEIGHT)), (0.5, 1 - CURVE_HEIGHT / 2 / STAGE))
    return page.finish()


def _most_changed(pair: list[Sections], axis: int) -> list[int]:
    """The plane of each scan, at the share of its lungs' extent where the two differ most."""
    planes, areas = [], []
    for sections in pair:
        span = extent(sections.lung, axis)
        planes.append(np.linspace(span.start, span.stop - 1, 40).round().astype(int))
        areas.append(sections.interest.sum((1 - axis, 2))[planes[-1]])
    best = np.convolve(np.abs(areas[1] - areas[0]) + 0.1 * areas[1], np.ones(3), "same").argmax()
    return [int(own[best]) for own in planes]
