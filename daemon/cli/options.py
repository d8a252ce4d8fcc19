"""The options that several commands share."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from chestnode.daemon.config import DEFAULT_FILE

Config = Annotated[
    Path | None, typer.Option(metavar="FILE", help=f"The settings. Default: {DEFAULT_FILE}, if it exists.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Dates = Annotated[
    Literal["dmy", "mdy"] | None, typer.Option(help="Whether the table's dates have the day or the month first.")
]


def _day(name: str, meaning: str) -> Any:
    return typer.Option(name, formats=["%Y-%m-%d", "%Y%m%d"], metavar="YYYY-MM-DD", help=meaning)


Since = Annotated[datetime | None, _day("--since", "From this day on.")]
Until = Annotated[datetime | None, _day("--until", "Up to and including this day.")]
