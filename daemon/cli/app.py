"""The commands and their options. Each imports its work when it runs, so that `--help` is quick."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from chestnode.daemon import VERSION
from chestnode.daemon.cli import findings, learning, steering
from chestnode.daemon.cli.console import exit_on_known_errors
from chestnode.daemon.cli.options import AsJson, Config, Since, Until
from chestnode.daemon.config import load_settings
from chestnode.daemon.states import LISTED_STATES

app = typer.Typer(
    help="A DICOM node that analyses chest radiographs and CTs. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(steering.app)
app.add_typer(findings.app)
app.add_typer(learning.app)
app.add_typer(learning.models_app, name="models")

StateName = StrEnum("StateName", [state.value for state in LISTED_STATES])  # type: ignore[misc]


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
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use the models of the node with these settings.")
    ] = None,
) -> None:
    """Analyse studies on disk, with no network."""
    from chestnode.daemon.cli.analyze import analyze_paths

    raise typer.Exit(0 if analyze_paths(paths, out, config) else 1)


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

    print_studies(Ledger(settings.data_dir), state or (), since, until, model, as_json)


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
    from chestnode.daemon.cli.remote_control import note
    from chestnode.daemon.store.backup import back_up

    back_up(settings.data_dir, folder)
    print(f"{folder} holds a copy of {settings.data_dir}.")
    note(settings, "viewed", "backup")
