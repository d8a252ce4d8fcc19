"""The plots and pictures of a validation page, as PNG."""

from io import BytesIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from chestnode.pipelines.ct.grid import PIXEL_MM, STEP_MM, windowed
from chestnode.pipelines.training.cases import Case
from chestnode.pipelines.training.figures import Scatter
from chestnode.pipelines.training.films import Film
from chestnode.pipelines.training.recipe import Marks
from chestnode.pipelines.training.scans import Scan

OURS, THEIRS, GUIDE = "#e66100", "#1a85ff", "#888888"


def _png(figure: Figure) -> bytes:
    figure.savefig(content := BytesIO(), format="png", dpi=100, metadata={"Software": None})
    return content.getvalue()


def plot(scatter: Scatter) -> bytes:
    figure = Figure((9, 4) if scatter.kind != "overlap" else (5, 3), layout="constrained")
    found, true = np.array([point[1:] for point in scatter.points], float).T
    if scatter.kind == "overlap":
        figure.subplots().hist(found, 40, range=(0, 1), color=THEIRS)
        figure.axes[0].set(xlabel="Dice", ylabel="Images")
    elif scatter.kind == "probability":
        _roc(figure.add_subplot(121), found, true > 0, scatter.threshold or 0.5)
        _calibration(figure.add_subplot(122), found, true)
    else:
        agreement = figure.add_subplot(121, title="Agreement", xlabel="Reference", ylabel="Model")
        agreement.scatter(true, found, 14, THEIRS, alpha=0.7)
        agreement.axline((true.mean(), true.mean()), slope=1, color=GUIDE, linestyle=":")
        _bland_altman(figure.add_subplot(122), found, true)
    return _png(figure)


def _roc(axes: Axes, found: np.ndarray, true: np.ndarray, threshold: float) -> None:
    axes.set(title="ROC", xlabel="1 - specificity", ylabel="Sensitivity")
    axes.plot((0, 1), (0, 1), ":", color=GUIDE)
    if true.any() and not true.all():
        axes.plot(*roc_curve(true, found)[:2], color=THEIRS)
        called = found >= threshold
        axes.plot(called[~true].mean(), called[true].mean(), "o", color=OURS, label=f"Threshold {threshold:.2f}")
        axes.legend(loc="lower right")


def _calibration(axes: Axes, found: np.ndarray, true: np.ndarray) -> None:
    axes.set(title="Calibration, in groups of equal size", xlabel="Mean probability", ylabel="Share that is positive")
    axes.plot((0, 1), (0, 1), ":", color=GUIDE)
    # Equal probabilities must share a group, or their order would decide the curve.
    groups = np.digitize(found, np.quantile(found, np.linspace(0, 1, min(len(found) // 10, 10) + 1)[1:-1]))
    means = [(found[groups == group].mean(), true[groups == group].mean()) for group in np.unique(groups)]
    axes.plot(*np.transpose(means), "o-", color=THEIRS)


def _bland_altman(axes: Axes, found: np.ndarray, true: np.ndarray) -> None:
    axes.set(title="Bland-Altman", xlabel="Mean of model and reference", ylabel="Model minus reference")
    errors = found - true
    axes.scatter((found + true) / 2, errors, 14, THEIRS, alpha=0.7)
    bias, reach = errors.mean(), 1.96 * errors.std(ddof=len(errors) > 1)
    axes.axhline(bias, color=OURS, label=f"Bias {bias:.2f}")
    axes.axhline(bias - reach, color=OURS, linestyle="--", label=f"Limits {bias - reach:.2f} to {bias + reach:.2f}")
    axes.axhline(bias + reach, color=OURS, linestyle="--")
    axes.legend()


def picture(case: Case, marks: Marks) -> bytes:
    """A film, or the coronal section of a CT on which the model and the reference differ most."""
    where: tuple[int | slice, ...] = ()
    if isinstance(case, Film):
        image, aspect = case.canvas, case.aspect
    else:
        assert isinstance(case, Scan)
        drawn = [layer for layer in marks[:2] if layer is not None and layer.any()] or [case.lungs]
        interest = drawn[0] != (drawn[1] if len(drawn) > 1 else 0)
        where = (0,) if case.is_slice else (np.s_[::-1], int(interest.sum((0, 2)).argmax()))
        image, aspect = windowed(case.hu[where]), 1 if case.is_slice else STEP_MM / PIXEL_MM
    figure = Figure((2.6, 2.6), facecolor="black")
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    axes.imshow(image, "gray", aspect=aspect, vmin=0, vmax=1)
    if marks.heat is not None:
        axes.imshow(marks.heat, "inferno", aspect=aspect, alpha=0.55 * marks.heat, vmin=0, vmax=1)
    for layer, colour in ((marks.true, THEIRS), (marks.found, OURS)):
        for label in () if layer is None else np.unique(layer[where]).tolist():
            if label and layer is not None:
                axes.contour(layer[where] == label, [0.5], colors=colour, linewidths=1)
    return _png(figure)
