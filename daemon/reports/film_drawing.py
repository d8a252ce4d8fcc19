"""What the pictures of a radiograph share: the film, its zones with their numbers, and the table of them."""

from PIL import Image

from chestnode.daemon.reports import drawing, wording
from chestnode.daemon.reports.drawing import ARROWS, MUTED, VERDICT_COLOURS, Size
from chestnode.daemon.reports.page import Page
from chestnode.pipelines.arrays import Floats
from chestnode.pipelines.findings import CxrFindings


def film_image(pixels: Floats, aspect: float, room: Size, *, sides: bool) -> Image.Image:
    """`aspect` is the true height over width, which a canvas does not have. `sides` marks them R and L."""
    image = drawing.grey(pixels, drawing.fitted(1, aspect, room))
    if sides:
        drawing.mark_sides(image, round(14 + max(room) / 54))
    return image


def severity_table(page: Page, cxr: CxrFindings) -> None:
    progression = cxr.progression
    page.row(
        "Zone, 0 to 3" if cxr.zones else "",
        *(("prior", "now", "change") if progression else ("severity",)),
        colour=MUTED,
        size=21,
    )
    for name, zone in (cxr.zones or {}).items():
        title = name.replace("_", " ").capitalize()
        if progression and progression.zones:
            change = progression.zones[name]
            cells = (
                f"{change.prior_severity}",
                f"{zone.severity}",
                ARROWS[change.verdict] + wording.signed(change.change),
            )
            page.row(title, *cells, colour=VERDICT_COLOURS[change.verdict], size=21)
        else:
            page.row(title, f"{zone.severity}", size=21)
    total = [f"{cxr.severity}"]
    if progression:
        total = [f"{progression.prior_severity}", *total, wording.signed(progression.severity_change)]
    page.row("Total, 0 to 18", *total, size=21, bold=True)


def change_headline(page: Page, cxr: CxrFindings, size: int) -> None:
    """The verdict since the prior, and that since the episode's first film."""
    assert cxr.progression
    verdict = cxr.progression.verdict
    page.write(wording.CHANGES[verdict], size, VERDICT_COLOURS[verdict], bold=True, after=2)
    page.write(wording.since(cxr.progression), 20, MUTED)
    if first := cxr.since_first:
        page.write(
            f"{wording.CHANGES[first.verdict]} over the episode", 23, VERDICT_COLOURS[first.verdict], bold=True, after=2
        )
        page.write(wording.since(first), 20, MUTED)
