"""The commands and their options. Each imports its work when it runs, so that `--help` is quick."""

from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from chestnode.daemon import VERSION
from chestnode.daemon.cli import steering
from chestnode.daemon.cli.console import exit_on_known_errors
from chestnode.daemon.cli.options import AsJson, Config, Since, Until
from chestnode.daemon.config import load_settings
from chestnode.daemon.errors import CommandError, StartError
from chestnode.daemon.states import LISTED_STATES
from chestnode.weights.registry import MODELS

app = typer.Typer(
    help="A DICOM node that analyses chest radiographs and CTs. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(steering.app)

ModelName = StrEnum("ModelName", list(MODELS))  # type: ignore[misc]
StateName = StrEnum("StateName", [state.value for state in LISTED_STATES])  # type: ignore[misc]
Data = Annotated[Path, typer.Option(exists=True, file_okay=False, help="The folder with the cxr and ct collections.")]


def _version(asked: bool) -> None:
    if asked:
        print(f"chestnode {VERSION}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
@exit_on_known_errors
def serve(config: Config = None) -> None:
    """Run the node in the foreground."""
    settings = load_settings(config)
    from chestnode.daemon import logs, service

    logs.configure_logs()
    service.serve(settings, config)


@app.command()
@exit_on_known_errors
def analyze(
    paths: Annotated[
        list[Path], typer.Argument(exists=True, help="DICOM files and folders, of any number of patients.")
    ],
    out: Annotated[Path, typer.Option(file_okay=False, help="Gets one folder per study.")],
) -> None:
    """Analyse studies on disk, with no network."""
    from chestnode.daemon.cli.analyze import analyze_paths

    raise typer.Exit(0 if analyze_paths(paths, out) else 1)


@app.command()
@exit_on_known_errors
def check(config: Config = None) -> None:
    """Validate the settings, models and disk, and C-ECHO every peer."""
    settings = load_settings(config)
    from chestnode.daemon.cli.check import check_all

    raise typer.Exit(0 if check_all(settings) else 1)


@app.command()
@exit_on_known_errors
def studies(
    state: Annotated[list[StateName] | None, typer.Option(case_sensitive=False, help="Only in this state.")] = None,
    since: Since = None,
    until: Until = None,
    model: Annotated[str, typer.Option(metavar="VERSION", help="Only those analysed by this version of a model.")] = "",
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """List the studies that the node has received. The days are those of their arrival."""
    settings = load_settings(config)
    from chestnode.daemon.cli.studies import print_studies
    from chestnode.daemon.store.ledger import Ledger
    from chestnode.daemon.store.listing import list_studies

    print_studies(list_studies(Ledger(settings.data_dir), state or (), since, until, model), as_json)


@app.command()
@exit_on_known_errors
def audit(since: Since = None, as_json: AsJson = False, config: Config = None) -> None:
    """Print the audit log: what was received, fetched, sent, viewed and purged. As JSON, one object per line."""
    settings = load_settings(config)
    from chestnode.daemon.cli.audit import print_audit

    print_audit(settings, since, as_json)


@app.command()
@exit_on_known_errors
def backup(
    folder: Annotated[Path, typer.Argument(file_okay=False, help="A new or empty folder.")], config: Config = None
) -> None:
    """Copy the ledger, images, history and results, whether or not the node runs."""
    settings = load_settings(config)
    from chestnode.daemon.cli.remote_control import run
    from chestnode.daemon.store.backup import back_up

    back_up(settings.data_dir, folder)
    print(f"{folder} holds a copy of {settings.data_dir}.")
    with suppress(StartError, CommandError):  # A node of another version is running, and takes no note.
        run(config, "backup", {})


@app.command()
@exit_on_known_errors
def train(
    model: ModelName,
    data: Data,
    out: Annotated[Path, typer.Option(file_okay=False, help="The folder for weights and checkpoints.")],
    folds: Annotated[
        bool, typer.Option("--folds", help="Train the five models of a cross-validation instead.")
    ] = False,
    steps: Annotated[int | None, typer.Option(min=10, help="Default: as many as the released model had.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Train a model by its recipe. The same command resumes an interrupted run."""
    from chestnode.daemon.cli.training import train_model

    train_model(model, data, out, folds, steps, seed)


@app.command()
@exit_on_known_errors
def evaluate(
    model: ModelName,
    data: Data,
    models: Annotated[Path, typer.Option(exists=True, file_okay=False, help="The folder that train wrote.")],
) -> None:
    """Measure a trained model on held-out patients, and write its card beside it."""
    from chestnode.daemon.cli.training import evaluate_model

    raise typer.Exit(0 if evaluate_model(model, data, models) else 1)
