"""Grad-CAM of a CT's pneumonia pattern, and of its estimates."""

import numpy as np
from PIL import Image
from scipy import ndimage

from chestnode.daemon.reports import ct_text, drawing, wording
from chestnode.daemon.reports.ct_sections import Sections
from chestnode.daemon.reports.drawing import LUNG, MUTED
from chestnode.daemon.reports.page import STAGE, Page
from chestnode.pipelines.arrays import Floats
from chestnode.pipelines.components import bounds
from chestnode.pipelines.ct.diagnosis import Vote
from chestnode.pipelines.ct.estimates import INVOLVED
from chestnode.pipelines.ct.pipeline import CtAnalysis
from chestnode.pipelines.findings import FLOOR_PERCENT

KEY_SLICES = 4
ROOM = (STAGE // 2 - 8, STAGE // 2 - 8)


def _stretched(values: Floats, shape: tuple[int, ...]) -> Floats:
    return np.asarray(ndimage.zoom(values, np.divide(shape, values.shape), order=1, grid_mode=True, mode="nearest"))


def pattern_picture(analysis: CtAnalysis, sections: Sections) -> Image.Image:
    page = Page(analysis.findings, "Grad-CAM of the pattern")
    ct_text.pattern_headline(page, analysis.ct.pneumonia)
    page.rule()
    page.heat_scale(wording.PATTERN_HEAT)
    votes = [vote for vote in analysis.record.reading.votes if vote.positive]
    levels = np.unique([vote.region.level for vote in votes])[::-1]
    for index, band in enumerate(np.array_split(levels, min(KEY_SLICES, len(levels)))):
        level = sections.key_level(band)
        image = _with_votes(sections, level, [vote for vote in votes if vote.region.level == level])
        page.place(image, ((index % 2 + 0.5) / 2, (index // 2 + 0.5) / 2))
    return page.finish()


def _with_votes(sections: Sections, level: int, votes: list[Vote]) -> Image.Image:
    section, lungs = sections.axial(level, ROOM), sections.record.maps.lungs[level]
    heat, boxes = np.zeros(lungs.shape, np.float32), []
    for vote in votes:
        region, square = vote.region, (vote.region.length,) * 2
        # The network saw this lung alone.
        heat += region.paste(_stretched(np.array(vote.heat, np.float32), square), lungs.shape) * (lungs == region.side)
        boxes.append(region.paste(np.ones(square, np.float32), lungs.shape)[section.plane[1:]] > 0)
    drawing.blend_heat(section.image, heat[section.plane[1:]])
    drawing.outline(section.image, boxes, LUNG)
    return section.image


def estimate_pictures(analysis: CtAnalysis, sections: Sections) -> list[Image.Image]:
    pictures, lung = [], sections.lung
    for name, estimate in analysis.ct.estimates.items():
        if name == INVOLVED.name and min(estimate.value, analysis.ct.involved_percent) < FLOOR_PERCENT:
            continue
        page = Page(analysis.findings, "Grad-CAM of an estimate")
        page.write(wording.estimate(name, estimate), 30, bold=True, after=4)
        page.write(wording.ESTIMATE, 19, MUTED)
        page.rule()
        page.heat_scale(wording.ESTIMATE_HEAT)
        heat, box = np.zeros(lung.shape, np.float32), bounds(lung)
        heat[box] = boxed_heat = _stretched(np.array(analysis.record.reading.heat[name], np.float32), lung[box].shape)
        heat *= lung
        row, level = (int(heat.sum(others).argmax()) for others in ((0, 2), (1, 2)))
        room = (STAGE - 16, STAGE // 2 - 8)
        for section, y in ((sections.coronal(row, room), 0.25), (sections.axial(level, room), 0.75)):
            drawing.blend_heat(section.image, heat[section.plane] / max(boxed_heat.max(), 1e-6))
            page.place(section.image, (0.5, y))
        pictures.append(page.finish())
    return pictures
