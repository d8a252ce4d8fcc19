"""The curve over a patient's films or scans."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import accumulate, pairwise

from PIL import Image, ImageDraw

from chestnode.daemon.reports import wording
from chestnode.daemon.reports.drawing import BLACK, MUTED, PROFILE, TRACK, VERDICT_COLOURS, WHITE, Size, font
from chestnode.pipelines.findings import CtFindings, CxrFindings, Forecast, Moment, Verdict

_SCALE = 2
"""Drawn so many times larger and reduced, to smooth the lines."""


@dataclass(frozen=True)
class Point:
    acquired: Moment
    remark: str
    value: float
    second: float | None
    verdict: Verdict | None
    starts_episode: bool


@dataclass(frozen=True)
class Axis:
    """From 0."""

    title: str
    top: float


def _positions(course: Sequence[Point], days_ahead: float) -> list[float]:
    """From 0 to 1. Time runs evenly within episodes; between them it is cut short, or years would crush the days."""
    times = [datetime.fromisoformat(point.acquired).replace(tzinfo=UTC).timestamp() for point in course]
    gaps = [
        None if point.starts_episode else max(now - then, 1)
        for (then, now), point in zip(pairwise(times), course[1:], strict=True)
    ]
    cut = max(sum(filter(None, gaps)) / max(4, gaps.count(None)), 1)
    offsets = list(accumulate((gap or cut for gap in gaps), initial=0.0))
    return [offset / (offsets[-1] + timedelta(days_ahead).total_seconds()) for offset in offsets]


def film_curve(cxr: CxrFindings, size: Size) -> Image.Image:
    points = [Point(f.acquired, f.view or "", f.severity, f.profile, f.verdict, f.starts_episode) for f in cxr.course]
    return _draw(points, Axis("Severity, 0 to 18", 18), Axis("Progression profile, 0 to 100", 100), size)


def ct_curve(ct: CtFindings, size: Size) -> Image.Image:
    points = [
        Point(s.acquired, "", s.involved_percent, s.relative_severity, s.verdict, s.starts_episode) for s in ct.course
    ]
    highest = max(*(point.value for point in points), ct.forecast.high if ct.forecast else 0)
    axis = Axis("Percent involved", next(top for top in (10, 20, 50, 100) if highest <= top))
    relative = Axis("Relative severity S, %", 100 * max(-(-(point.second or 100) // 100) for point in points))
    return _draw(points, axis, relative, size, ct.forecast)


def _draw(
    course: Sequence[Point], axis: Axis, second_axis: Axis, size: Size, forecast: Forecast | None = None
) -> Image.Image:
    """Of two points or more."""
    image = Image.new("RGB", (size[0] * _SCALE, size[1] * _SCALE), BLACK)
    pen, small = ImageDraw.Draw(image), font(36)
    left, right, top, bottom = 130, image.width - 140, 130, image.height - 130

    def height(value: float, along: Axis = axis) -> float:
        return bottom - value / along.top * (bottom - top)

    pen.text((30, 10), axis.title, WHITE, font(42, True))
    if has_second := any(point.second is not None for point in course):
        pen.text((image.width - 30, 14), second_axis.title, PROFILE, small, "ra")
    for share in (0, 0.5, 1):
        y = height(share * axis.top)
        pen.line((left, y, right, y), TRACK, 2)
        pen.text((left - 24, y), f"{share * axis.top:g}", WHITE, small, "rm")
        if has_second:
            pen.text((right + 24, y), f"{share * second_axis.top:g}", PROFILE, small, "lm")

    xs = [left + 70 + at * (right - left - 140) for at in _positions(course, forecast.days if forecast else 0)]
    places = [(x, height(point.value)) for x, point in zip(xs, course, strict=True)]
    seconds = [
        None if p.second is None else (x, height(p.second, second_axis)) for x, p in zip(xs, course, strict=True)
    ]
    if forecast:
        end = right - 70
        pen.polygon([places[-1], (end, height(forecast.high)), (end, height(forecast.low))], TRACK)
        pen.line([places[-1], (end, height(forecast.involved_percent))], MUTED, 3)
        pen.text((end + 70, bottom + 70), "extrapolated", MUTED, small, "ra")
    for index, point in enumerate(course[1:]):
        if point.starts_episode:
            pen.text(((xs[index] + xs[index + 1]) / 2, bottom), "//", MUTED, font(52, True), "mm")
        else:
            if (start := seconds[index]) and (stop := seconds[index + 1]):
                pen.line([start, stop], PROFILE, 3)
            pen.line(places[index : index + 2], *((WHITE, 7) if point.verdict else (MUTED, 2)))
    for point, place, faint in zip(course, places, seconds, strict=True):
        if faint:
            pen.circle(faint, 7, PROFILE)
        pen.circle(
            place,
            16 if len(course) < 40 else 8,
            WHITE if point is course[0] else VERDICT_COLOURS[point.verdict],
            BLACK,
            3,
        )

    # From the newest backwards, and only where there is room.
    free_for_value = free_for_date = float(image.width * 2)
    for point, (x, y) in reversed(list(zip(course, places, strict=True))):
        if x < free_for_value:
            pen.text((x, y - 28), f"{point.value}", WHITE, font(42, True), "ms", stroke_width=5, stroke_fill=BLACK)
            free_for_value = x - 115
        if x < free_for_date:
            day, _, clock = wording.moment(point.acquired).partition(" ")
            pen.line((x, bottom, x, bottom + 14), MUTED, 3)
            lines = f"{day}\n{clock} {point.remark}".rstrip()
            pen.multiline_text((x, bottom + 22), lines, MUTED, small, "ma", spacing=8, align="center")
            free_for_date = x - 235
    return image.reduce(_SCALE)
