"""The pictures of a CT."""

import numpy as np
from PIL import Image
from scipy import ndimage

from chestnode.daemon.reports import drawing
from chestnode.daemon.reports.drawing import LUNG, MUTED, OPACITY, WHITE, Size
from chestnode.daemon.reports.page import STAGE, Page
from chestnode.pipelines.arrays import SIDES, Floats, Labels, Mask
from chestnode.pipelines.components import extent, widened
from chestnode.pipelines.ct.grid import PIXEL_MM, STEP_MM
from chestnode.pipelines.ct.pipeline import CtAnalysis, source_level
from chestnode.pipelines.imaging.instances import numbers

WINDOW_HU = (-1250, 250)
MARGIN = 12
"""Grid pixels shown around the lungs."""
KEY_SLICES = 6


def ct_pictures(analysis: CtAnalysis) -> list[Image.Image]:
    """The summary, then axial slices from apex to base."""
    lung = analysis.lungs > 0
    around = [widened(extent(lung, axis), MARGIN, length) for axis, length in enumerate(lung.shape)]
    # Slices are chosen for their lesions or, where there are none, for their lung.
    interest = analysis.lesions + np.float32(0.01) * lung
    by_level = ndimage.gaussian_filter1d(interest.sum((1, 2)), 2)  # A blurred diaphragm is wide, but thin.

    summary = _page(analysis, "Chest CT")
    room = (STAGE - 16, STAGE // 2 - 12)
    summary.place(_coronal(analysis, around, int(interest.sum((0, 2)).argmax()), room), (0.5, 0.25))
    summary.place(_axial(analysis, around, int(by_level.argmax()), room), (0.5, 0.75))

    slices = _page(analysis, "Key slices, apex to base")
    # Every other band is passed over, so that no two slices are neighbours.
    bands = np.array_split(np.arange(len(lung))[extent(lung, 0)][::-1], 2 * KEY_SLICES + 1)[1::2]
    for index, band in enumerate(bands):
        image = _axial(analysis, around, int(band[by_level[band].argmax()]), (STAGE // 2 - 8, STAGE // 3 - 8))
        slices.place(image, ((index % 2 + 0.5) / 2, (index // 2 + 0.5) / 3))
    return [summary.finish(), slices.finish()]


def _page(analysis: CtAnalysis, title: str) -> Page:
    ct = analysis.findings.ct
    assert ct
    page = Page(analysis.findings, title)
    colour = OPACITY if ct.involved_percent >= 1 else WHITE
    page.write(f"{ct.involved_percent:.1f}%", 96, colour, bold=True, after=0)
    page.write("of the lungs involved", 38, bold=True, after=2)
    page.write("by ground glass or consolidation", 24, MUTED, after=18)
    page.gauge(ct.involved_percent / 100, OPACITY)
    page.row("Lung", "involved", "opacity", "volume", colour=MUTED, size=21)
    for name, lung in (*ct.lungs.items(), ("both", ct)):
        page.row(
            name.title(), f"{lung.involved_percent:.1f}%", f"{lung.involved_ml} ml", f"{lung.volume_ml} ml", size=27
        )
    page.rule()
    page.key(OPACITY, "Opacity")
    page.key(LUNG, "Lung")
    return page


def _axial(analysis: CtAnalysis, around: list[slice], level: int, room: Size) -> Image.Image:
    """The scanner's own pixels, under the masks of the grid."""
    volume, box = analysis.volume, (around[1], around[2])
    index = source_level(volume, level)
    scales = np.divide(volume.hu.shape[1:], analysis.hu.shape[1:])
    rows, columns = (slice(round(s.start * scale), round(s.stop * scale)) for s, scale in zip(box, scales, strict=True))
    hu = volume.hu[index, rows, columns].astype(np.float32)
    image = _overlaid(hu, analysis.lungs[level][box], analysis.lesions[level][box], PIXEL_MM, room)
    frame = volume.stack.frames[index]
    if frame.number:
        names = [f"frame {frame.number}"]
    else:
        names = [f"image {number:.0f}" for number in numbers(frame.instance.header, "InstanceNumber")]
    drawing.label(image, (10, image.height - 8), " ".join(["Axial", *names]), 19, "ld")
    return image


def _coronal(analysis: CtAnalysis, around: list[slice], row: int, room: Size) -> Image.Image:
    plane = np.s_[around[0], row, around[2]]
    image = _overlaid(
        analysis.hu[plane][::-1], analysis.lungs[plane][::-1], analysis.lesions[plane][::-1], STEP_MM, room
    )
    drawing.label(image, (10, image.height - 8), "Coronal", 19, "ld")
    return image


def _overlaid(hu: Floats, lungs: Labels, lesions: Mask, row_mm: float, room: Size) -> Image.Image:
    size = drawing.fitted(lungs.shape[1] * PIXEL_MM, lungs.shape[0] * row_mm, room)
    image = drawing.grey((hu - WINDOW_HU[0]) / np.float32(WINDOW_HU[1] - WINDOW_HU[0]), size)
    drawing.outline(image, [lungs == side for side in SIDES.values()], LUNG, strength=0.8)
    drawing.outline(image, [lesions], OPACITY, fill=0.2)
    drawing.mark_sides(image, 26)
    return image
