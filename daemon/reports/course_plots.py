"""The pictures of `chestnode course`."""

import textwrap
from collections.abc import Sequence
from datetime import datetime, time, timedelta

import matplotlib
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure

from chestnode.daemon.reports import wording
from chestnode.pipelines.treatment.curves import CT, Curve
from chestnode.pipelines.treatment.medication import Period
from chestnode.pipelines.treatment.slopes import CAVEAT, SlopeChange

LINE, DRUG, GUIDE = "#1a5fb4", "#e66100", "#777777"
EXTRAPOLATION = "The dashed line only carries the trend on. It knows nothing of treatment, and is not validated."

matplotlib.rcParams["text.parse_math"] = False  # A drug's name stays text.


def patient_plot(patient_id: str, curves: Sequence[Curve], periods: Sequence[Period]) -> Figure:
    drugs = list(dict.fromkeys(period.drug for period in periods))
    heights = [3.0] * len(curves) + [0.3 + 0.3 * len(drugs)] * bool(drugs)
    figure = Figure((10, sum(heights) + 1.2), layout="constrained")
    figure.suptitle(f"Patient {patient_id}")
    panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, curve in zip(panels, curves, strict=False):
        _curve(axes, curve)
    first = min(curve.points[0].when for curve in curves) - timedelta(1)
    last = max((curve.forecast or curve.points[-1]).when for curve in curves) + timedelta(1)
    for period in periods:
        start = datetime.combine(period.start, time.min)
        end = datetime.combine(period.end, time.max) if period.end else max(last, start)
        panels[-1].barh(drugs.index(period.drug), (end - start) / timedelta(1), 0.6, date2num(start), color=DRUG)
        for axes in panels[:-1]:
            axes.axvline(date2num(start), color=DRUG, linewidth=0.8, alpha=0.6)
    if drugs:
        panels[-1].set_yticks(range(len(drugs)), [textwrap.shorten(drug, 30, placeholder="...") for drug in drugs])
        panels[-1].set_ylim(len(drugs) - 0.4, -0.6)
    panels[-1].set_xlim(date2num(first), date2num(last))
    panels[-1].xaxis.set_major_locator(locator := AutoDateLocator())
    panels[-1].xaxis.set_major_formatter(ConciseDateFormatter(locator))
    _footed(figure, EXTRAPOLATION if any(curve.forecast for curve in curves) else "")
    return figure


def _curve(axes: Axes, curve: Curve) -> None:
    times, values = date2num([point.when for point in curve.points]), [point.value for point in curve.points]
    axes.plot(times, values, "o", color=LINE)
    for index, point in enumerate(curve.points):
        if index and not point.starts_episode:
            style = "-" if point.comparable else ":"
            axes.plot(times[index - 1 : index + 1], values[index - 1 : index + 1], style, color=LINE)
        if len(values) <= 25:
            axes.annotate(
                f"{point.value:g}", (times[index], point.value), (0, 8), textcoords="offset points", ha="center"
            )
    highest = max(values)
    if ahead := curve.forecast:
        span, highest = [times[-1], date2num(ahead.when)], max(highest, ahead.high)
        axes.fill_between(span, [values[-1], ahead.low], [values[-1], ahead.high], color=GUIDE, alpha=0.2, linewidth=0)
        axes.plot(span, [values[-1], ahead.value], "--", color=GUIDE)
    top = max(1.2 * highest, 10) if curve.scale == CT else curve.scale.top + 1
    axes.set(ylabel=f"{curve.scale.name}, {curve.scale.unit}", ylim=(-0.03 * top, top))
    axes.grid(alpha=0.25)


def cohort_plot(changes: Sequence[SlopeChange]) -> Figure:
    scales = list(dict.fromkeys(change.scale for change in changes))
    figure = Figure((9, 1.2 + len(scales) + 0.35 * len(changes)), layout="constrained")
    for axes, scale in zip(figure.subplots(len(scales), squeeze=False)[:, 0], scales, strict=True):
        own = [change for change in changes if change.scale == scale]
        for row, change in enumerate(own):
            axes.plot(change.during - change.before, row, "o", color=LINE if change.interval else GUIDE)
            if change.interval:
                axes.plot(change.interval, (row, row), color=LINE)
        axes.axvline(0, color=GUIDE, linestyle=":")
        axes.set_yticks(range(len(own)), [f"{change.drug[:30]} (n = {change.patients})" for change in own])
        axes.set(xlabel=f"{scale.name}: change in slope, {scale.unit} a day", ylim=(len(own) - 0.5, -0.5))
    _footed(figure, CAVEAT)
    return figure


def _footed(figure: Figure, remark: str) -> None:
    figure.supxlabel(textwrap.fill(f"{remark} {wording.STATUS}".strip(), 125), fontsize=9, color="#444444")
