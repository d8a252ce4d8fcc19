"""The commands that gather the findings of many studies."""

from pathlib import Path
from typing import Annotated

import typer

from chestnode.daemon.cli.console import exit_on_known_errors
from chestnode.daemon.cli.options import Config, Dates, Since, Until
from chestnode.daemon.errors import SettingsError

app = typer.Typer()

Results = Annotated[
    Path | None, typer.Option(exists=True, file_okay=False, help="The folder that analyze wrote. Default: the node's.")
]


@app.command()
@exit_on_known_errors
def export(
    out: Annotated[Path, typer.Option(dir_okay=False, help="The CSV file.")],
    since: Since = None,
    until: Until = None,
    results: Results = None,
    config: Config = None,
) -> None:
    """Write the current findings as CSV, a row per study. The days are those on which the studies were taken."""
    from chestnode.daemon.cli.export import export_csv

    export_csv(out, since, until, results, config)


@app.command()
@exit_on_known_errors
def course(
    patient_id: Annotated[
        str | None, typer.Argument(help="Without one, the drugs are compared over all patients.")
    ] = None,
    medication: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="CSV or XLSX: patient, drug, start and end.")
    ] = None,
    out: Annotated[Path | None, typer.Option(dir_okay=False, help="The picture: PNG, PDF or SVG.")] = None,
    dates: Dates = None,
    results: Results = None,
    config: Config = None,
) -> None:
    """Draw a patient's severity over time, or give the change in its slope under each drug."""
    if not (out if patient_id else medication):
        raise SettingsError("Give a Patient ID with --out, or --medication.")
    if out and out.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise SettingsError("--out must end in .png, .pdf or .svg.")
    from chestnode.daemon.cli.course import show_course

    show_course(patient_id, medication, dates, out, results, config)
