"""`chestnode dataset`, `train` and `evaluate`"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rich.progress import Progress, TaskID

from chestnode.daemon.cli.console import printable, progress_bar
from chestnode.daemon.cli.pacs_source import pacs_source
from chestnode.daemon.errors import SettingsError, StartError
from chestnode.daemon.logs import configure_logs
from chestnode.pipelines.tables.cells import DateOrder
from chestnode.pipelines.training.options import RELEASED, SCRATCH, Note, Options
from chestnode.pipelines.training.thresholds import Aim
from chestnode.weights.backbones import XRAY
from chestnode.weights.registry import ALL_MODELS, ENSEMBLE, MARKERS, Registry

try:
    from chestnode.pipelines.training import evaluate
    from chestnode.pipelines.training.card import write_card
    from chestnode.pipelines.training.catalogue import RECIPES
    from chestnode.pipelines.training.loop import Tracker
    from chestnode.pipelines.training.page import write_page
    from chestnode.pipelines.training.site.collection import build_collection
    from chestnode.pipelines.training.site.labels import read_labels
    from chestnode.pipelines.training.site.sources import Folder
    from chestnode.pipelines.training.train import FOLDS, is_trained, train
except ModuleNotFoundError as error:
    raise StartError(f'Training needs {error.name}. In a clone, run: pip install ".[train]"') from None


@dataclass(frozen=True)
class DataOptions:
    data: Path | None
    table: Path | None
    images: Path | None
    peer: str | None
    config: Path | None
    dates: DateOrder | None


@contextmanager
def _tracking() -> Iterator[tuple[Progress, Tracker]]:
    with progress_bar() as progress:

        def track(items: Sequence[Any], title: str) -> Iterable[Any]:
            task = progress.add_task(title, total=len(items))
            for item in items:
                yield item
                progress.advance(task)
            progress.remove_task(task)

        yield progress, track


def collection(given: DataOptions, folder: Path, *, to_measure: bool = False) -> Path:
    """The folder that the recipes read. With a table it is made, and its audit printed."""
    os.umask(0o077)
    data = given.data or folder / "data"
    if to_measure and given.table and not given.data and any(Note.of(Registry(folder), n).options for n in ALL_MODELS):
        data = folder / "evaluation"  # The studies that a model was trained on stay.
    if not given.table:
        if given.images or given.peer or not data.is_dir():
            raise SettingsError("Give --table with --images or --peer, or a collection with --data.")
        return data
    if bool(given.images) == bool(given.peer):
        raise SettingsError("Say where the table's studies are: give either --images or --peer.")
    configure_logs()
    table = read_labels(given.table, given.dates)
    with _tracking() as (_, track):
        source = Folder(given.images, track) if given.images else pacs_source(given.config, given.peer or "")
        audit = build_collection(table, source, data, track)
    print(*map(printable, audit.split("\n")), sep="\n")
    return data


def check_options(name: str, start: str | None, variant: str, end_to_end: bool, trials: int) -> None:
    for option, given, models in (
        ("--variant", variant, [MARKERS]),
        ("--end-to-end", end_to_end, [ENSEMBLE, MARKERS]),
        ("--search", trials, ["ct-pneumonia"]),
        (f"--start {XRAY}", start == XRAY, ["cxr-pneumonia", "cxr-severity"]),
    ):
        if given and name not in models:
            raise SettingsError(f"{option} is for {' and '.join(models)}.")


def train_model(
    name: str, data: Path, out: Path, folds: bool, steps: int | None, start: str | None, **more: Any
) -> None:
    recipe = RECIPES[name](data, Registry(out))
    options = Options(steps or recipe.steps, start=start or (RELEASED if recipe.at_site else SCRATCH), **more)
    with _tracking() as (progress, track):

        def on_step(task: TaskID, title: str, step: int, loss: float) -> None:
            progress.update(task, completed=step, description=f"{title}, loss {loss:.3f}")

        for fold in [*range(FOLDS), None] if folds or recipe.needs_folds else [None]:
            title = name if fold is None else f"{name}, fold {fold}"
            if is_trained(recipe, fold, options):
                print(f"{title} is already trained.")
                continue
            task = progress.add_task(title, total=options.steps)
            print(f"{title} is in {train(recipe, fold, options, partial(on_step, task, title), track)}.")
            progress.update(task, completed=options.steps)
    print(f"Next: chestnode evaluate {name}{f' --data {data}' * (data != out / 'data')} --models {out}")


def evaluate_model(name: str, data: Path, models: Path, aim: Aim | None) -> bool:
    """Returns whether the model beats its baseline."""
    recipe = RECIPES[name](data, Registry(models))
    evaluate.adopt(recipe)
    if aim:
        evaluate.set_threshold(recipe, aim)
    with _tracking() as (_, track):
        tables = evaluate.evaluate(recipe, track)
    print(write_card(recipe, tables))
    print(f"Plots, groups and the worst cases: {write_page(recipe, tables)}")
    if proven := recipe.registry.entry(name).beats_baseline:
        print(f"Next: chestnode models use {name} --from {models}")
    return proven
