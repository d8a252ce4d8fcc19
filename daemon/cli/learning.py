"""The commands that train, validate and choose models."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from chestnode.daemon.cli.console import exit_on_known_errors
from chestnode.daemon.cli.options import Config, Dates
from chestnode.daemon.config import load_settings
from chestnode.daemon.errors import SettingsError
from chestnode.pipelines.training.options import STARTS
from chestnode.weights.registry import ALL_MODELS, MARKER_VARIANTS

app = typer.Typer()
models_app = typer.Typer(help="List, pull and choose models.", invoke_without_command=True)

ModelName = StrEnum("ModelName", list(ALL_MODELS))  # type: ignore[misc]
Variant = StrEnum("Variant", list(MARKER_VARIANTS))  # type: ignore[misc]
Start = StrEnum("Start", list(STARTS))  # type: ignore[misc]
Model = Annotated[ModelName, typer.Argument(metavar="MODEL", help=f"One of {', '.join(ALL_MODELS)}.")]
Names = Annotated[list[ModelName], typer.Argument(metavar="MODEL...")]
Data = Annotated[
    Path | None, typer.Option(file_okay=False, help="A collection. Default: the one last made from a table.")
]
Table = Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="CSV or XLSX, with a row per study.")]
Images = Annotated[Path | None, typer.Option(exists=True, help="The folder with the table's DICOM files.")]
Peer = Annotated[str | None, typer.Option(help="The archive to fetch the table's studies from, instead.")]
Out = Annotated[Path, typer.Option(file_okay=False, help="The folder for the data, the checkpoints and the weights.")]


@app.command()
@exit_on_known_errors
def dataset(
    out: Out, table: Table, images: Images = None, peer: Peer = None, dates: Dates = None, config: Config = None
) -> None:
    """Read a table's studies, and audit them. `train` and `evaluate` do this too."""
    from chestnode.daemon.cli import training

    training.collection(training.DataOptions(None, table, images, peer, config, dates), out)


@app.command()
@exit_on_known_errors
def train(
    model: Model,
    out: Out,
    table: Table = None,
    images: Images = None,
    peer: Peer = None,
    dates: Dates = None,
    data: Data = None,
    folds: Annotated[bool, typer.Option("--folds", help="Train the five models of a cross-validation too.")] = False,
    steps: Annotated[int | None, typer.Option(min=10, help="Default: as many as the released model had.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    start: Annotated[Start | None, typer.Option(help="Default: released for a table, and else scratch.")] = None,
    variant: Annotated[Variant | None, typer.Option(help="The network of ct-markers. Default: lungs-3d.")] = None,
    end_to_end: Annotated[bool, typer.Option("--end-to-end", help="Train the backbones too. It takes a GPU.")] = False,
    search: Annotated[int, typer.Option(min=0, max=1000, help="Trials at each depth of ct-pneumonia's backbone.")] = 0,
    config: Config = None,
) -> None:
    """Train or fine-tune a model. The same command resumes an interrupted run."""
    from chestnode.daemon.cli import training

    chosen = {"start": start and start.value, "variant": variant.value if variant else "", "end_to_end": end_to_end}
    training.check_options(model, trials=search, **chosen)  # type: ignore[arg-type]
    folder = training.collection(training.DataOptions(data, table, images, peer, config, dates), out)
    training.train_model(model.value, folder, out, folds, steps, seed=seed, trials=search, **chosen)  # type: ignore[arg-type]


@app.command()
@exit_on_known_errors
def evaluate(
    model: Model,
    models: Annotated[
        Path, typer.Option(file_okay=False, help="The folder of train. A new one gets the released model.")
    ],
    table: Table = None,
    images: Images = None,
    peer: Peer = None,
    dates: Dates = None,
    data: Data = None,
    threshold: Annotated[float | None, typer.Option(min=0.01, max=0.99, help="Set the threshold to this.")] = None,
    sensitivity: Annotated[float | None, typer.Option(min=0.01, max=1, help="Set it to find this share.")] = None,
    youden: Annotated[bool, typer.Option("--youden", help="Set it to the best balance of both errors.")] = False,
    config: Config = None,
) -> None:
    """Measure a model on held-out patients, and write its card and a page with plots."""
    if (aims := sum(map(bool, (threshold, sensitivity, youden)))) > 1:
        raise SettingsError("Give one of --threshold, --sensitivity and --youden.")
    from chestnode.daemon.cli import training
    from chestnode.pipelines.training.thresholds import Aim

    folder = training.collection(
        training.DataOptions(data, table, images, peer, config, dates), models, to_measure=True
    )
    proven = training.evaluate_model(model.value, folder, models, Aim(threshold, sensitivity) if aims else None)
    raise typer.Exit(0 if proven else 1)


@models_app.callback()
def _models(context: typer.Context, config: Config = None) -> None:
    if not context.invoked_subcommand:
        list_(config)


@models_app.command("list")
@exit_on_known_errors
def list_(config: Config = None) -> None:
    """Show the models in use, and those that could be."""
    from chestnode.daemon.cli.models import print_models

    print_models(load_settings(config))


@models_app.command()
@exit_on_known_errors
def use(
    names: Names,
    source: Annotated[
        Path | None,
        typer.Option("--from", exists=True, file_okay=False, help="The folder of evaluate. Default: the release."),
    ] = None,
    config: Config = None,
) -> None:
    """Put proven models to use, from the node's next study on."""
    from chestnode.daemon.cli.models import use_models

    use_models(load_settings(config), [name.value for name in names], source)


@models_app.command()
@exit_on_known_errors
def drop(names: Names, config: Config = None) -> None:
    """Stop using a site's models. The released ones take their place, where there are any."""
    from chestnode.daemon.cli.models import choose

    choose(load_settings(config), lambda selection: selection.change({}, names))


@models_app.command()
@exit_on_known_errors
def back(config: Config = None) -> None:
    """Undo the last `use` or `drop`. Repeat it to go further back."""
    from chestnode.daemon.cli.models import choose

    choose(load_settings(config), lambda selection: selection.back())


@models_app.command()
@exit_on_known_errors
def pull(
    what: Annotated[str, typer.Argument(help="backbones, lungmask or torchxrayvision.")] = "backbones",
    source: Annotated[
        Path | None, typer.Option("--from", exists=True, help="A copy, for a machine with no internet.")
    ] = None,
    out: Annotated[Path | None, typer.Option(file_okay=False, help="For lungmask: the folder for evaluate.")] = None,
) -> None:
    """Get the pretrained weights that are not shipped."""
    from chestnode.daemon.cli.models import pull_weights

    pull_weights(what, source, out)
