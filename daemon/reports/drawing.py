"""Text, outlines and colour on Pillow images."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from chestnode.pipelines.arrays import Floats, Mask
from chestnode.pipelines.findings import Verdict
from chestnode.pipelines.imaging.orientation import borders

Colour = tuple[int, int, int]
Size = tuple[int, int]

BLACK: Colour = (0, 0, 0)
PANEL: Colour = (19, 24, 32)
TRACK: Colour = (52, 62, 78)
MUTED: Colour = (158, 170, 188)
WHITE: Colour = (238, 242, 248)
OPACITY: Colour = (255, 150, 50)
LUNG: Colour = (90, 190, 245)
CAUTION: Colour = (250, 215, 90)
PROFILE: Colour = (170, 140, 220)
VERDICT_COLOURS: dict[Verdict | None, Colour] = {
    None: MUTED,
    "worse": OPACITY,
    "improved": LUNG,
    "unchanged": WHITE,
    "mixed": CAUTION,
}
"""None is green, which would read as an all-clear."""
LESION_COLOURS: dict[str, Colour] = {
    "ground_glass": (255, 190, 60),
    "consolidation": (255, 80, 60),
    "effusion": (235, 110, 235),
}
PART_COLOURS: dict[str, Colour] = {
    "right": LUNG,
    "left": (150, 150, 255),
    "right_upper": LUNG,
    "right_middle": (200, 215, 235),
    "right_lower": (70, 115, 255),
    "left_upper": (70, 205, 215),
    "left_lower": (160, 135, 255),
}
"""Anatomy is cool and disease is warm."""
ARROWS: dict[Verdict | None, str] = {
    "worse": "\N{BLACK UP-POINTING TRIANGLE} ",
    "improved": "\N{BLACK DOWN-POINTING TRIANGLE} ",
    "unchanged": "",
    "mixed": "",
    None: "",
}


@cache
def font(size: int, bold: bool = False) -> ImageFont.FreeTypeFont:
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    path = Path(matplotlib.get_data_path(), "fonts", "ttf", name)
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)


def wrapped(text: str, typeface: ImageFont.FreeTypeFont, width: int) -> list[str]:
    lines: list[str] = []
    for word in text.split():
        if lines and typeface.getlength(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


def fitted(width: float, height: float, room: Size) -> Size:
    scale = min(room[0] / width, room[1] / height)
    return max(round(width * scale), 1), max(round(height * scale), 1)


def grey(values: Floats, size: Size) -> Image.Image:
    """Values from 0 to 1 as an RGB image."""
    image = Image.fromarray((values.clip(0, 1) * 255).astype(np.uint8))
    return image.resize(size, Image.Resampling.BICUBIC, reducing_gap=2).convert("RGB")


def _stretched(values: Floats | Mask, size: Size) -> Image.Image:
    return Image.fromarray((values * 255).astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


def outline(image: Image.Image, masks: Iterable[Mask], colour: Colour, *, strength: float = 1, fill: float = 0) -> None:
    """Each mask covers the whole image, at any resolution. Lines are drawn large and reduced, to smooth them."""
    lines = Image.new("L", (2 * image.width, 2 * image.height))
    pen = ImageDraw.Draw(lines)
    for mask in masks:
        if fill:
            image.paste(colour, mask=_stretched(mask * np.float32(fill), image.size))
        for ring in borders(mask):
            points = ring[:-1]
            smooth = (np.roll(points, 1, 0) + points + np.roll(points, -1, 0)) / 3 * lines.size
            pen.line([*smooth.flat, *smooth[0]], round(255 * strength), 4)
    image.paste(colour, mask=lines.reduce(2))


def heat_colours(heat: Image.Image) -> Image.Image:
    palette = matplotlib.colormaps["inferno"](np.linspace(0.25, 0.95, 256), bytes=True)[:, :3]
    return Image.fromarray(palette[np.asarray(heat)])


def tint(image: Image.Image, heat: Floats, colour: Colour | Image.Image) -> None:
    """Cold parts stay clear, and the hottest still show the film through them."""
    image.paste(colour, mask=_stretched((0.9 * (heat - 0.2)).clip(0, 0.55), image.size))


def blend_heat(image: Image.Image, heat: Floats) -> None:
    tint(image, heat, heat_colours(_stretched(heat, image.size)))


def label(
    image: Image.Image,
    at: tuple[float, float],
    text: str,
    size: int,
    anchor: str = "lt",
    bold: bool = False,
    colour: Colour = WHITE,
) -> None:
    """Text that stays legible on any part of an image."""
    ImageDraw.Draw(image).text(at, text, colour, font(size, bold), anchor, stroke_width=2, stroke_fill=BLACK)


def label_masks(
    image: Image.Image, masks: Mapping[str, Mask], labels: Mapping[str, tuple[str, Colour]], size: int
) -> None:
    for name, (text, colour) in labels.items():
        rows, columns = np.nonzero(masks[name][::2, ::2])
        if len(rows):
            at = np.array([columns.mean(), rows.mean()]) * 2 / masks[name].shape[::-1] * image.size
            label(image, (at[0], at[1]), text, size, "mm", bold=True, colour=colour)


def mark_sides(image: Image.Image, size: int = 34, marks: str = "RL") -> None:
    label(image, (size / 2, size / 2), marks[0], size, "lt", bold=True)
    label(image, (image.width - size / 2, size / 2), marks[1], size, "rt", bold=True)
