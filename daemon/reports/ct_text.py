"""The headlines and tables beside the pictures of a CT."""

from chestnode.daemon.reports import wording
from chestnode.daemon.reports.drawing import (
    ARROWS,
    CAUTION,
    LESION_COLOURS,
    MUTED,
    OPACITY,
    PART_COLOURS,
    VERDICT_COLOURS,
    WHITE,
)
from chestnode.daemon.reports.page import Page
from chestnode.pipelines.findings import CtFindings, CtProgression, Findings, Involvement, Pattern

SIZE, PITCH = 18, 80


def extent_headline(page: Page, ct: CtFindings) -> None:
    colour = OPACITY if ct.has_opacity else WHITE
    page.write(f"{ct.involved_percent:.1f}% involved", 52, colour, bold=True, after=0)
    page.write("No CT score" if ct.score is None else f"CT score {ct.score} of 25", 34, colour, bold=True, after=8)


def pattern_headline(page: Page, pattern: Pattern) -> None:
    page.write(wording.verdict(pattern), 27, OPACITY if pattern.positive else WHITE, bold=True, after=0)
    votes = f"{pattern.positive_regions} of {pattern.regions} regions"
    share = f"{votes}: {pattern.probability:.2f}, threshold {pattern.threshold:.2f}. Q {pattern.quantity}."
    page.write(share if pattern.regions else "No lesion is large enough to judge.", SIZE, MUTED, after=2)
    if not pattern.positive:
        page.write(wording.NOT_RULED_OUT, SIZE, MUTED, after=2)


def change_headline(page: Page, findings: Findings, ct: CtFindings, size: int) -> None:
    if not (change := ct.progression):
        page.write(findings.withheld["ct.progression"], SIZE, CAUTION, after=2)
        return
    page.write(wording.volume_verdict(change), size, VERDICT_COLOURS[change.verdict], bold=True, after=0)
    particulars = f"Margin {change.margin_ml} ml. {wording.breath(change)}"
    page.write(
        f"{wording.volume_since(change)}. {particulars} {wording.relative_severity(ct.course)}", SIZE, MUTED, after=2
    )
    page.write(wording.change_note(findings), SIZE, MUTED if change.verdict else CAUTION, after=2)


def involvement_table(page: Page, ct: CtFindings) -> None:
    def row(name: str, part: Involvement, score: int | None, tag: str = "") -> None:
        cells = part.volume_ml, part.mean_hu, part.involved_ml, part.involved_percent, "" if score is None else score
        page.row(name, *map(str, cells), size=SIZE, pitch=PITCH, bold=not tag, tag=PART_COLOURS.get(tag))

    page.row("", "ml", "HU", "inv. ml", "inv. %", "score", colour=MUTED, size=SIZE, pitch=PITCH)
    for side, lung in ct.lungs.items():
        for name, lobe in (ct.lobes or {}).items():
            if name.startswith(side):
                row(wording.title(name).removesuffix(" lobe"), lobe, lobe.score, name)
        row(wording.title(side), lung, None)
    row("Both", ct, ct.score)


def lesion_table(page: Page, ct: CtFindings) -> None:
    """Its colours are the key to the outlines."""
    page.row("", "ml", "HU", "% of lungs", colour=MUTED, size=SIZE, pitch=120)
    for name, lesion in ct.lesions.items():
        cells = ["" if value is None else str(value) for value in (lesion.volume_ml, lesion.mean_hu, lesion.percent)]
        if name == "effusion" and not lesion.volume_ml:
            cells[0] = "none found"
        page.row(wording.title(name), *cells, size=SIZE, pitch=120, tag=LESION_COLOURS[name])


def change_table(page: Page, progression: CtProgression) -> None:
    page.row("Involved, ml", "prior", "now", "change", colour=MUTED, size=SIZE, pitch=110)
    parts = {wording.title(name): change for name, change in ((progression.lobes or {}) | progression.lungs).items()}
    for name, change in (*parts.items(), ("Both", progression)):
        now = change.prior_involved_ml + change.change_ml
        cells = f"{change.prior_involved_ml}", f"{now}", f"{ARROWS[change.verdict]}{change.change_ml:+}"
        page.row(name, *cells, colour=VERDICT_COLOURS[change.verdict], size=SIZE, pitch=110, bold=change is progression)
