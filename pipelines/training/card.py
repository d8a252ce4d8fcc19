"""A model's card."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

from chestnode.pipelines.training import figures
from chestnode.pipelines.training.cases import AUDIT_FILE
from chestnode.pipelines.training.evaluate import FEWEST_PATIENTS, Measured
from chestnode.pipelines.training.figures import Figure
from chestnode.pipelines.training.options import RELEASED, SCRATCH, Note
from chestnode.pipelines.training.recipe import Recipe
from chestnode.pipelines.training.train import partition
from chestnode.weights.registry import Registry

HEADINGS = ("Figure", "Value", "Interval", "Baseline", "Images", "Patients")


def rows(table: Sequence[Figure]) -> list[tuple[str, ...]]:
    return [
        (
            figure.name,
            f"{figure.value:.3f}",
            "{:.3f} to {:.3f}".format(*figure.interval) if figure.patients > 1 else "",
            "" if figure.baseline is None else f"{figure.baseline:.3f}",
            f"{figure.images}",
            f"{figure.patients}",
        )
        for figure in table
        if not math.isnan(figure.value)
    ]


def verdict(recipe: Recipe[Any, Any], tables: Sequence[Measured]) -> str:
    entry = recipe.registry.entry(recipe.name)
    clearly = " clearly" * recipe.at_site
    said = f"Version `{entry.version}`. On held-out patients it "
    if not entry.beats_baseline:
        how = f" That takes {FEWEST_PATIENTS} patients or more, and a gain whose interval excludes 0." * recipe.at_site
        fate = "so it cannot be put to use"
        if (shipped := Registry().entries().get(recipe.name)) and shipped.sha256 == entry.sha256:
            fate = "but these are the released weights, which a node goes on using until you turn its results off"
        return f"{said}does not{clearly} beat its baseline, {fate}.{how}"
    outputs = {figure.proves for table in tables for figure in table.figures if figure.proves}
    parts = {"Reported": entry.proven_targets, "Withheld": sorted(outputs - set(entry.proven_targets))}
    listed = "".join(f" {fate}: {', '.join(names)}." for fate, names in parts.items() if names)
    return f"{said}{clearly.strip()} beats its baseline, so the node may use it.{listed}".replace("  ", " ")


def origin(recipe: Recipe[Any, Any]) -> list[str]:
    """How these weights differ from what the method says."""
    note = Note.of(recipe.registry, recipe.name)
    said = [*note.remarks, *filter(None, [note.threshold])]
    if recipe.at_site and (options := note.options):
        start = {RELEASED: "released weights", SCRATCH: "no released weights"}.get(options.start, options.start)
        kind = "".join(f", {fact}" for fact in (options.variant, "end to end" * options.end_to_end) if fact)
        said.insert(0, f"It was trained on this site's studies for up to {options.steps} steps, from {start}{kind}.")
    return said


def intervals() -> str:
    return (
        f"Intervals are 95%, from {figures.RESAMPLES:,} resamples of patients. One of no width means that every "
        "case came out alike; it does not mean certainty."
    )


def write_card(recipe: Recipe[Any, Any], tables: Sequence[Measured]) -> str:
    about, name = recipe.description, recipe.name
    inherited = recipe.at_site and about.data
    paragraphs = [
        f"# {name}",
        f"{about.purpose} For research use only: it learnt partly from non-commercial data, and is no medical device.",
        verdict(recipe, tables),
        "## Method",
        *origin(recipe),
        "The recipe, as it was used for the release: " * bool(inherited) + about.method,
        "## Results",
        intervals(),
        *(f"### {table.title}\n\n{_table(table.figures)}" for table in tables),
        "## Known limits" + " of the released model" * bool(inherited),
        "\n".join(textwrap.fill(limit, 120, initial_indent="- ", subsequent_indent="  ") for limit in about.limits),
        "## Data",
        _counts(recipe) + " The released model learnt from:" * bool(inherited),
        about.data.strip(),
        "## Training it again",
        "\n".join(["```sh", *_commands(recipe, any("cross-validation" in table.title for table in tables)), "```"]),
    ]
    wrapped = (
        text if "\n" in text else textwrap.fill(text, 120, break_on_hyphens=False) for text in paragraphs if text
    )
    recipe.registry.card(name).write_text(card := "\n\n".join(wrapped) + "\n", encoding="utf-8")
    return card


def _counts(recipe: Recipe[Any, Any]) -> str:
    if recipe.at_site:
        learnt = len(Note.of(recipe.registry, recipe.name).patients)
        return f"It was fitted to {learnt} of the site's patients. `{AUDIT_FILE}` describes the site's data."
    parts = zip(partition(recipe, None), ("for training", "for validation", "for the test"), strict=True)
    return "; ".join(f"{len(own)} images of {len({c.patient for c in own})} patients {use}" for own, use in parts) + "."


def _commands(recipe: Recipe[Any, Any], folds: bool) -> list[str]:
    data, options = (
        "--table TABLE --images FOLDER" if recipe.at_site else "--data DATA",
        Note.of(recipe.registry, recipe.name).options,
    )
    train = f"chestnode train {recipe.name} {data} --out MODELS"
    if options:
        train += f" --steps {options.steps} --seed {options.seed} --start {options.start}"
        train += f" --variant {options.variant}" * bool(options.variant) + " --end-to-end" * options.end_to_end
        train += f" --search {options.trials}" * bool(options.trials)
    train += " --folds" * (folds and not recipe.needs_folds)
    return [train, f"chestnode evaluate {recipe.name}{' --data DATA' * (not recipe.at_site)} --models MODELS"]


def _table(table: Sequence[Figure]) -> str:
    lines = [f"| {' | '.join(cell.replace('|', '/') for cell in cells)} |" for cells in (HEADINGS, *rows(table))]
    return "\n".join([lines[0], "|---" * len(HEADINGS) + "|", *lines[1:]])
