"""The pictures of a radiograph beside its prior."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from chestnode.daemon.reports import drawing, wording
from chestnode.daemon.reports.curve import film_curve
from chestnode.daemon.reports.drawing import ARROWS, MUTED, VERDICT_COLOURS, WHITE
from chestnode.daemon.reports.film_drawing import change_headline, film_image, severity_table
from chestnode.daemon.reports.page import STAGE, Page
from chestnode.pipelines.arrays import Mask
from chestnode.pipelines.cxr.crop import lung_box
from chestnode.pipelines.cxr.lungs import split_zones
from chestnode.pipelines.cxr.pipeline import CxrAnalysis
from chestnode.pipelines.cxr.record import Record
from chestnode.pipelines.cxr.verdict import ZONE_MARGIN
from chestnode.pipelines.findings import CourseFilm, Verdict, ZoneChange

CAPTION, FILM_HEIGHT, GAP = 76, 600, 8
_SIGNS: dict[Verdict, int] = {"worse": 1, "improved": -1}


def comparison_picture(analysis: CxrAnalysis) -> Image.Image:
    """Both films are shown from their canvases and cut to the lungs, so that neither looks sharper or larger."""
    cxr = analysis.findings.cxr
    assert cxr and cxr.progression
    page = Page(analysis.findings, "Comparison with the prior")
    change_headline(page, cxr, 44)
    page.rule()
    severity_table(page, cxr)
    page.rule()
    changes = cxr.progression.zones
    for verdict in _SIGNS if changes else ():
        page.key(VERDICT_COLOURS[verdict], f"{wording.CHANGES[verdict]} by {ZONE_MARGIN:g} or more in the zone")

    def show(record: Record, point: CourseFilm, *, current: bool) -> None:
        box = lung_box(record.lungs)
        canvas, zones = record.canvas[box], {name: zone[box] for name, zone in split_zones(record.lungs).items()}
        aspect, room = record.aspect * len(canvas) / canvas.shape[1], ((STAGE - GAP) // 2, FILM_HEIGHT)
        image = film_image(canvas, aspect, room, sides=bool(changes))
        if changes:
            _draw_zones(image, zones, record.scores.zones, changes if current else {})
        x = 0.75 if current else 0.25
        page.place(image, (x, (CAPTION + FILM_HEIGHT / 2) / STAGE))
        page.caption(f"{'Current' if current else 'Prior'}, severity {point.severity}", (x, 22 / STAGE), 24, bold=True)
        page.caption(wording.film(point.acquired, point.view), (x, 54 / STAGE), 22)

    show(analysis.course.priors[-1], cxr.course[-2], current=False)
    show(analysis.record, cxr.course[-1], current=True)
    height = STAGE - CAPTION - FILM_HEIGHT - 2 * GAP
    page.place(film_curve(cxr, (STAGE, height)), (0.5, 1 - height / 2 / STAGE))
    return page.finish()


def _draw_zones(
    image: Image.Image, zones: Mapping[str, Mask], severities: Sequence[float], changes: Mapping[str, ZoneChange]
) -> None:
    drawing.outline(image, zones.values(), MUTED, strength=0.9)
    labels = {name: (f"{severity}", WHITE) for name, severity in zip(zones, severities, strict=True)}
    for verdict in _SIGNS:
        if marked := [name for name, change in changes.items() if change.verdict == verdict]:
            drawing.outline(image, (zones[name] for name in marked), VERDICT_COLOURS[verdict])
            labels |= {name: (ARROWS[verdict] + labels[name][0], VERDICT_COLOURS[verdict]) for name in marked}
    drawing.label_masks(image, zones, labels, 23)


def change_heat_picture(analysis: CxrAnalysis, film: Image.Image) -> Image.Image:
    """Only in the verdict's direction: a map is scaled to its own peak, and would find some change either way."""
    cxr, heat = analysis.findings.cxr, analysis.course.heat
    assert cxr and cxr.progression and heat is not None
    page, shown = Page(analysis.findings, "Grad-CAM of the change"), film.copy()
    change_headline(page, cxr, 44)
    page.rule()
    maps = {v: (sign * heat).clip(0) for v, sign in _SIGNS.items() if cxr.progression.verdict in (v, "mixed")}
    peak = max(max(np.max(part) for part in maps.values()), 1e-6)
    for verdict, part in maps.items():
        drawing.tint(shown, part / peak, VERDICT_COLOURS[verdict])
        page.heat_scale(f"Evidence that {wording.CHANGES[verdict].lower()}.", VERDICT_COLOURS[verdict])
    page.write(wording.CHANGE_HEAT, 21, MUTED)
    page.place(shown)
    return page.finish()
