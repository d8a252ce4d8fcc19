"""The severity curve over a patient's films."""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import accumulate, pairwise

from PIL import Image, ImageDraw

from chestnode.daemon.reports import wording
from chestnode.daemon.reports.drawing import BLACK, MUTED, PROFILE, TRACK, VERDICT_COLOURS, WHITE, Size, font
from chestnode.pipelines.findings import CourseFilm

TOP_SEVERITY, TOP_PROFILE = 18, 100
_SCALE = 2
"""Drawn so many times larger and reduced, to smooth the lines."""


def _positions(course: Sequence[CourseFilm]) -> list[float]:
    """From 0 to 1. Time runs evenly within episodes; between them it is cut short, or years would crush the days."""
    times = [datetime.fromisoformat(film.acquired).replace(tzinfo=UTC).timestamp() for film in course]
    gaps = [
        None if film.starts_episode else max(now - then, 1)
        for (then, now), film in zip(pairwise(times), course[1:], strict=True)
    ]
    cut = max(sum(filter(None, gaps)) / max(4, gaps.count(None)), 1)
    offsets = list(accumulate((gap or cut for gap in gaps), initial=0.0))
    return [offset / offsets[-1] for offset in offsets]


def draw_curve(course: Sequence[CourseFilm], size: Size) -> Image.Image:
    """Of two films or more."""
    image = Image.new("RGB", (size[0] * _SCALE, size[1] * _SCALE), BLACK)
    pen, small = ImageDraw.Draw(image), font(36)
    left, right, top, bottom = 130, image.width - 140, 130, image.height - 130
    pen.text((30, 10), "Severity, 0 to 18", WHITE, font(42, True))
    pen.text((image.width - 30, 14), "Progression profile, 0 to 100", PROFILE, small, "ra")
    for share in (0, 0.5, 1):
        y = bottom - share * (bottom - top)
        pen.line((left, y, right, y), TRACK, 2)
        pen.text((left - 24, y), f"{share * TOP_SEVERITY:.0f}", WHITE, small, "rm")
        pen.text((right + 24, y), f"{share * TOP_PROFILE:.0f}", PROFILE, small, "lm")

    xs = [left + 70 + position * (right - left - 140) for position in _positions(course)]
    points = [(x, bottom - film.severity / TOP_SEVERITY * (bottom - top)) for x, film in zip(xs, course, strict=True)]
    profile = [(x, bottom - film.profile / TOP_PROFILE * (bottom - top)) for x, film in zip(xs, course, strict=True)]
    for index, film in enumerate(course[1:]):
        if film.starts_episode:
            pen.text(((xs[index] + xs[index + 1]) / 2, bottom), "//", MUTED, font(52, True), "mm")
        else:
            pen.line(profile[index : index + 2], PROFILE, 3)
            pen.line(points[index : index + 2], WHITE, 7)
    for film, point, faint in zip(course, points, profile, strict=True):
        pen.circle(faint, 7, PROFILE)
        pen.circle(point, 16 if len(course) < 40 else 8, VERDICT_COLOURS[film.verdict or "unchanged"], BLACK, 3)

    # From the newest backwards, and only where there is room.
    free_for_value = free_for_date = float(image.width * 2)
    for film, (x, y) in reversed(list(zip(course, points, strict=True))):
        if x < free_for_value:
            pen.text((x, y - 28), f"{film.severity}", WHITE, font(42, True), "ms", stroke_width=5, stroke_fill=BLACK)
            free_for_value = x - 115
        if x < free_for_date:
            day, _, clock = wording.moment(film.acquired).partition(" ")
            pen.line((x, bottom, x, bottom + 14), MUTED, 3)
            lines = f"{day}\n{clock} {film.view or ''}".rstrip()
            pen.multiline_text((x, bottom + 22), lines, MUTED, small, "ma", spacing=8, align="center")
            free_for_date = x - 235
    return image.reduce(_SCALE)
