"""A model's validation as one HTML page that needs no other file."""

import base64
from collections.abc import Callable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment

from chestnode.pipelines.training import card, plots
from chestnode.pipelines.training.cases import Case
from chestnode.pipelines.training.evaluate import Measured
from chestnode.pipelines.training.figures import Figure, Point, Scatter, auc, measure
from chestnode.pipelines.training.recipe import Recipe, by_value

WORST = 6
MOST_GROUPS = 12
"""Of one kind, such as scanners. The largest are shown."""


def _age(case: Case) -> str:
    if case.age_years is None:
        return ""
    return ("18 to 44", "45 to 64", "65 to 79", "80 and over")[sum(case.age_years >= age for age in (45, 65, 80))]


_GROUPINGS: dict[str, Callable[[Case], str]] = {
    "Age": _age,
    "Sex": lambda case: case.sex,
    "View": lambda case: case.view,
    "Scanner": lambda case: case.scanner,
    "Kernel": lambda case: case.kernel,
    "Source": lambda case: case.source * (case.source != "site"),
}


def _figures(group: str, scatter: Scatter, points: Sequence[Point]) -> Iterator[Figure]:
    if scatter.kind == "probability":
        yield measure(f"{group}: AUC", [(p.case.patient, p.found, p.true) for p in points], auc)
        for name, positive in (("sensitivity", True), ("specificity", False)):
            called = [
                (p.case.patient, p.found >= (scatter.threshold or 0.5)) for p in points if bool(p.true) == positive
            ]
            yield measure(f"{group}: {name}", [(patient, call == positive) for patient, call in called])
    elif scatter.kind == "quantity":
        yield measure(f"{group}: mean absolute error", [(p.case.patient, abs(p.found - p.true)) for p in points])
    else:
        yield measure(f"{group}: Dice", [(p.case.patient, p.found) for p in points])


def by_group(scatter: Scatter) -> list[Figure]:
    groups = {"All": list(scatter.points)}
    for kind, value in _GROUPINGS.items():
        found = by_value(scatter.points, lambda point, value=value: value(point.case))  # type: ignore[misc]
        largest = sorted(found, key=lambda name: -len(found[name]))[:MOST_GROUPS]
        groups |= {f"{kind} {name}": points for name, points in found.items() if name in largest}
    return [figure for group, points in groups.items() for figure in _figures(group, scatter, points)]


def _inline(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _worst(scatter: Scatter, table: Measured) -> Iterator[tuple[str, str]]:
    for case, found, true in sorted(scatter.points, key=lambda point: -abs(point.found - point.true))[:WORST]:
        reference = {"probability": ("no", "yes")[bool(true)], "quantity": f"{true:.3g}"}.get(scatter.kind)
        said = f"model {found:.3g}, reference {reference}" if reference else f"Dice {found:.2f}"
        yield _inline(plots.picture(case, table.marks(case))), f"{f'Row {case.row}' if case.row else case.id}: {said}"
        case.forget()


def write_page(recipe: Recipe[Any, Any], tables: Sequence[Measured]) -> Path:
    sections = [
        (
            table.title,
            card.rows(table.figures),
            [
                (scatter, _inline(plots.plot(scatter)), card.rows(by_group(scatter)), list(_worst(scatter, table)))
                for scatter in recipe.scatters(table.outcomes)
                if scatter.points
            ],
        )
        for table in tables
    ]
    template = Environment(autoescape=True).from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    page = template.render(
        recipe=recipe,
        verdict=card.verdict(recipe, tables).replace("`", ""),
        proven=recipe.registry.entry(recipe.name).beats_baseline,
        remarks=[*card.origin(recipe), card.intervals()],
        headings=card.HEADINGS,
        sections=sections,
    )
    path = recipe.registry.card(recipe.name).with_suffix(".html")
    path.touch(0o600)
    path.write_text(page, encoding="utf-8")
    return path
