"""The layout that all pictures share: images on the left, a column of text on the right, and the limits below it."""

import numpy as np
from PIL import Image, ImageDraw

from chestnode.daemon import VERSION
from chestnode.daemon.reports import wording
from chestnode.daemon.reports.drawing import (
    BLACK,
    CAUTION,
    MUTED,
    PANEL,
    TRACK,
    WHITE,
    Colour,
    font,
    heat_colours,
    wrapped,
)
from chestnode.pipelines.findings import Findings

STAGE = 1080
"""The side of the square that holds the images."""
BAND = 52
HEADING = 76
PADDING = 36
COLUMN = 548
LEFT, RIGHT = STAGE + PADDING, STAGE + PADDING + COLUMN


def _line_height(size: int) -> int:
    return round(size * 1.28)


class Page:
    def __init__(self, findings: Findings, title: str) -> None:
        self._findings = findings
        self.image = Image.new("RGB", (RIGHT + PADDING, BAND + STAGE), BLACK)
        self._pen = ImageDraw.Draw(self.image)
        self._pen.rectangle((STAGE, 0, *self.image.size), PANEL)
        # Viewers write over the top left corner and the top middle, so the heading stays on the right.
        self._pen.rectangle((STAGE, 0, self.image.width, HEADING), TRACK)
        self._y = 12
        self.write(title, 24, bold=True, after=2)
        self.write(wording.STATUS, 17, CAUTION)
        self._y = HEADING + 20
        if findings.revision > 1:
            self.write(wording.replaces(findings), 21, CAUTION, bold=True)

    def place(self, image: Image.Image, centre: tuple[float, float] = (0.5, 0.5)) -> None:
        """`centre` is in shares of the stage."""
        x, y = centre[0] * STAGE - image.width / 2, centre[1] * STAGE - image.height / 2
        self.image.paste(image, (round(x), BAND + round(y)))

    def caption(self, text: str, centre: tuple[float, float], size: int, *, bold: bool = False) -> None:
        self._pen.text((centre[0] * STAGE, BAND + centre[1] * STAGE), text, WHITE, font(size, bold), "mm")

    def notice(self, headline: str, text: str) -> None:
        """Words in place of images."""
        self._pen.text((STAGE / 2, 440), headline, CAUTION, font(84, True), "ms")
        lines = "\n".join(wrapped(text, font(40), STAGE - 160))
        self._pen.multiline_text((STAGE / 2, 520), lines, WHITE, font(40), "ma", spacing=16, align="center")

    def write(self, text: str, size: int = 22, colour: Colour = WHITE, *, bold: bool = False, after: int = 10) -> None:
        for line in wrapped(text, font(size, bold), COLUMN):
            self._pen.text((LEFT, self._y), line, colour, font(size, bold))
            self._y += _line_height(size)
        self._y += after

    def row(
        self,
        name: str,
        *cells: str,
        colour: Colour = WHITE,
        size: int = 24,
        bold: bool = False,
        pitch: int = 0,
        tag: Colour | None = None,
    ) -> None:
        """`pitch` is the width of a cell, and `tag` a colour for the name alone."""
        self._pen.text((LEFT, self._y), name, tag or colour, font(size, bold))
        for index, cell in enumerate(reversed(cells)):
            self._pen.text((RIGHT - (pitch or 6 * size) * index, self._y), cell, colour, font(size, bold), "ra")
        self._y += round(size * 1.6)

    def gauge(self, share: float, colour: Colour, mark: tuple[float, str]) -> None:
        top, bottom = self._y, self._y + 20
        self._pen.rectangle((LEFT, top, RIGHT, bottom), TRACK)
        self._pen.rectangle((LEFT, top, LEFT + share * COLUMN, bottom), colour)
        x = LEFT + mark[0] * COLUMN
        self._pen.line((x, top - 8, x, bottom + 8), WHITE, 4)
        self._pen.text((min(max(x, LEFT + 95), RIGHT - 95), bottom + 14), mark[1], WHITE, font(24), "ma")
        self._y = bottom + 60

    def key(self, colour: Colour, meaning: str) -> None:
        self._pen.line((LEFT, self._y + 13, LEFT + 36, self._y + 13), colour, 5)
        self._pen.text((LEFT + 50, self._y), meaning, MUTED, font(21))
        self._y += 32

    def heat_scale(self, note: str, tint: Colour | None = None) -> None:
        """Of the usual palette, or of one colour at growing strength."""
        ramp = Image.fromarray(np.linspace(0, 255, COLUMN).astype(np.uint8)[None].repeat(14, 0))
        self.image.paste(tint or heat_colours(ramp), (LEFT, self._y), ramp if tint else None)
        self._y += 20
        self.row("weak", "strongest", colour=MUTED, size=19)
        self.write(note, 19, MUTED, after=4)

    def rule(self) -> None:
        self._pen.line((LEFT, self._y + 6, RIGHT, self._y + 6), TRACK, 2)
        self._y += 26

    def finish(self) -> Image.Image:
        """Add the warnings, then the source, limits and versions at the foot. The page grows if they do not fit."""
        findings = self._findings
        warnings = [(f"Caution: {warning}", 21, CAUTION) for warning in findings.warnings]
        versions = ", ".join(f"{name}:{version}" for name, version in findings.models.items())
        foot = [(f"{findings.source}.", 20, WHITE), (wording.limits(findings), 20, MUTED)] if findings.source else []
        foot.append((f"Revision {findings.revision}. chestnode {VERSION}. {versions}", 15, MUTED))

        def height(paragraphs: list[tuple[str, int, Colour]]) -> int:
            return sum(len(wrapped(t, font(size), COLUMN)) * _line_height(size) + 10 for t, size, _ in paragraphs)

        below = height(foot) + 40
        self._grow(self._y + 12 + height(warnings) + below)
        self._y += 12
        for paragraph in warnings:
            self.write(*paragraph)
        self._y = self.image.height - below
        self.rule()
        for paragraph in foot:
            self.write(*paragraph)
        return self.image

    def _grow(self, height: int) -> None:
        if height > self.image.height:
            self.image = self.image.crop((0, 0, self.image.width, height))
            self._pen = ImageDraw.Draw(self.image)
            self._pen.rectangle((STAGE, BAND + STAGE, *self.image.size), PANEL)
