"""`chestnode train` and `chestnode evaluate`"""

from functools import partial
from pathlib import Path

from rich.progress import TaskID

from chestnode.daemon.cli.console import progress_bar
from chestnode.daemon.errors import StartError
from chestnode.weights.registry import Registry

try:
    from chestnode.pipelines.training.catalogue import RECIPES
    from chestnode.pipelines.training.evaluate import evaluate
    from chestnode.pipelines.training.train import FOLDS, train
except ModuleNotFoundError as error:
    raise StartError(f'Training needs {error.name}. In a clone, run: pip install ".[train]"') from None


def train_model(name: str, data: Path, out: Path, folds: bool, steps: int | None, seed: int) -> None:
    recipe = RECIPES[name](data, Registry(out))
    steps = steps or recipe.steps
    with progress_bar() as progress:

        def on_step(task: TaskID, title: str, step: int, loss: float) -> None:
            progress.update(task, completed=step, description=f"{title}, loss {loss:.3f}")

        for fold in range(FOLDS) if folds else [None]:
            title = name if fold is None else f"{name}, fold {fold}"
            if fold is not None and name in recipe.registry.fold(fold).entries():
                print(f"{title} is already trained.")
                continue
            task = progress.add_task(title, total=steps)
            print(f"{title} is in {train(recipe, fold, steps, seed, partial(on_step, task, title))}.")
    print(f"Next: chestnode evaluate {name} --data {data} --models {out}")


def evaluate_model(name: str, data: Path, models: Path) -> bool:
    """Returns whether the model beats its baseline."""
    registry = Registry(models)
    with progress_bar() as progress:
        card = evaluate(RECIPES[name](data, registry), lambda cases, title: progress.track(cases, description=title))
    print(card)
    return registry.entry(name).beats_baseline
