"""Measures stored weights on held-out patients, and writes the model's card."""

import math
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from chestnode.pipelines.networks.runtime import restore
from chestnode.pipelines.training.figures import RESAMPLES, Figure
from chestnode.pipelines.training.recipe import Recipe
from chestnode.pipelines.training.train import FOLDS, partition

Tracker = Callable[[Sequence[Any], str], Iterable[Any]]
"""Shows progress through a labelled sequence."""


def held_out(recipe: Recipe[Any, Any], folds: Sequence[int | None], track: Tracker) -> list[Figure]:
    outcomes = []
    for fold in folds:
        network = restore(recipe.name, recipe.registry.fold(fold).read(recipe.name))
        cases = track(partition(recipe, fold)[2], "Test split" if fold is None else f"Fold {fold}")
        stages = recipe.in_fold(fold)
        outcomes += [stages.observe(network, case) for case in cases]
    return recipe.figures(outcomes)


def evaluate(recipe: Recipe[Any, Any], track: Tracker) -> str:
    """Write the card, record whether the model may be used, and return the card. Folds count if all were trained."""
    registry = recipe.registry
    tables = {"The stored weights, on the test split": held_out(recipe, [None], track)}
    if all(recipe.name in registry.fold(fold).entries() for fold in range(FOLDS)):
        tables[f"The recipe, in {FOLDS}-fold cross-validation by patient"] = held_out(recipe, range(FOLDS), track)
    measured = [f for figures in tables.values() for f in figures if not math.isnan(f.value)]
    firsts = [figures[0] for figures in tables.values() if figures[0] in measured]
    proven = bool(firsts) and all(f.beats_baseline for f in measured if f.decides or f in firsts)
    targets = {f.proves for f in measured} - {f.proves for f in measured if not f.beats_baseline}
    registry.judge(recipe.name, beats_baseline=proven, proven_targets=tuple(sorted(filter(None, targets))))
    card = _card(recipe, tables, proven)
    registry.card(recipe.name).write_text(card, encoding="utf-8")
    return card


def _card(recipe: Recipe[Any, Any], tables: dict[str, list[Figure]], proven: bool) -> str:
    about, name = recipe.description, recipe.name
    verdict = (
        "beats its baseline, so the node uses it" if proven else "does not beat its baseline, so the node refuses it"
    )
    counts = zip(partition(recipe, None), ("for training", "for validation", "for the test"), strict=True)
    options = f"{name} --data DATA --out MODELS"
    commands = [f"chestnode train {options}", *[f"chestnode train {options} --folds"] * (len(tables) > 1)]
    paragraphs = [
        f"# {name}",
        f"{about.purpose} For research use only: it learnt partly from non-commercial data, and is no medical device.",
        f"Version `{recipe.registry.entry(name).version}`. On held-out patients it {verdict}.",
        "## Method",
        about.method,
        "## Results",
        f"Intervals are 95%, from {RESAMPLES:,} resamples of patients. One of no width means that every "
        "case came out alike; it does not mean certainty.",
        *(f"### {title}\n\n{_table(figures)}" for title, figures in tables.items()),
        "## Known limits",
        "\n".join(textwrap.fill(limit, 120, initial_indent="- ", subsequent_indent="  ") for limit in about.limits),
        "## Data",
        "; ".join(f"{len(cases)} images of {len({c.patient for c in cases})} patients {use}" for cases, use in counts)
        + ".",
        about.data.strip(),
        "## Training it again",
        "\n".join(["```sh", *commands, f"chestnode evaluate {name} --data DATA --models MODELS", "```"]),
    ]
    return (
        "\n\n".join(text if "\n" in text else textwrap.fill(text, 120, break_on_hyphens=False) for text in paragraphs)
        + "\n"
    )


def _table(figures: list[Figure]) -> str:
    rows = ["| Figure | Value | Interval | Baseline | Images | Patients |", "|---|---|---|---|---|---|"]
    for figure in figures:
        if not math.isnan(figure.value):
            interval = "{:.3f} to {:.3f}".format(*figure.interval) if figure.patients > 1 else ""
            baseline = "" if figure.baseline is None else f"{figure.baseline:.3f}"
            cells = figure.name, f"{figure.value:.3f}", interval, baseline, figure.images, figure.patients
            rows.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(rows)
