"""The search for how deep to fine-tune a backbone, block by block, and with what settings."""

from collections.abc import Callable
from dataclasses import dataclass

import optuna
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState

from chestnode.pipelines.training.loop import Run


@dataclass(frozen=True)
class Setting:
    blocks: int = 0
    """How many of the backbone's last blocks learn with the head."""
    dropout: float = 0.3
    learning_rate: float = 1e-2
    momentum: float | None = None

    def __str__(self) -> str:
        depth = f"the last {self.blocks} of the blocks" if self.blocks else "the head only"
        return (
            f"{depth}, dropout {self.dropout:.2f}, learning rate {self.learning_rate:.1e}, momentum {self.momentum:.2f}"
        )


def search(validation_loss: Callable[[Setting, Run], float], blocks: int, run: Run) -> Setting:
    """Trials are kept beside the checkpoint, so that an interrupted search goes on."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    run.checkpoint.parent.mkdir(parents=True, exist_ok=True)
    journal = JournalFileBackend(str(run.checkpoint.with_suffix(".search")))
    storage, best = optuna.storages.JournalStorage(journal), {}
    for depth in run.track(range(blocks + 1), "Depths"):
        study = optuna.create_study(storage=storage, study_name=f"{depth}", load_if_exists=True)
        for number in range(len(study.get_trials(states=[TrialState.COMPLETE])), run.options.trials):
            study.sampler = optuna.samplers.TPESampler(n_startup_trials=5, seed=1000 * run.options.seed + number)
            trial = study.ask()
            setting = Setting(
                depth,
                trial.suggest_float("dropout", 0, 0.5),
                trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True),
                trial.suggest_float("momentum", 0.6, 0.99),
            )
            loss = validation_loss(setting, run.part(f"trial-{depth}-{number}"))
            study.tell(trial, min(1e3, loss))  # One that has diverged gives NaN, and counts as 1e3.
        best[Setting(depth, **study.best_params)] = study.best_value
    chosen = min(best, key=best.__getitem__)
    run.remarks.append(f"A search of {run.options.trials} trials at each depth chose {chosen}.")
    run.remarks.extend(f"Validation loss {loss:.3f} with {setting}." for setting, loss in best.items())
    return chosen
