"""What all commands share in how they talk."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from chestnode.daemon.errors import CommandError, SettingsError, StartError
from chestnode.pipelines.tables.reading import TableError
from chestnode.weights.errors import ModelError

P = ParamSpec("P")


def exit_on_known_errors(command: Callable[P, None]) -> Callable[P, None]:
    """A message and an exit status, in place of a traceback."""

    @functools.wraps(command)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            command(*args, **kwargs)
        except (SettingsError, StartError, CommandError, ModelError, TableError, OSError) as error:
            print(error, file=sys.stderr)
            raise typer.Exit(2 if isinstance(error, SettingsError) else 1) from None

    return guarded


def progress_bar() -> Progress:
    """On standard error, so that standard output can be piped."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=Console(stderr=True), redirect_stdout=sys.stdout.isatty())


def printable(text: str) -> str:
    """Text from a header or a file name must not steer the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)
