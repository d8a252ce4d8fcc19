"""The commands that inspect and steer studies. They work whether or not the node runs."""

import sys
from datetime import date
from typing import Annotated

import typer

from chestnode.daemon.cli.console import exit_on_known_errors
from chestnode.daemon.cli.options import Config, Since, Until
from chestnode.daemon.errors import SettingsError

app = typer.Typer()

_STUDY = "An accession number, a Study Instance UID, or the study's number in `studies`, as '#17'."
Study = Annotated[str, typer.Argument(help=_STUDY)]
Issuer = Annotated[str | None, typer.Option(help="The ID's issuer, where several issuers use it.")]
Undo = Annotated[bool, typer.Option("--undo", help="Take it back.")]
AnyPeer = Annotated[str | None, typer.Argument(help="Its name in the settings. Default: every peer.")]

SHORTEST_PASSWORD = 10


def _run(config: Config, command: str, **arguments: object) -> None:
    from chestnode.daemon.cli.remote_control import run

    run(config, command, arguments)


@app.command()
@exit_on_known_errors
def show(study: Study, config: Config = None) -> None:
    """Show one study's results, deliveries, timeline and reasons."""
    _run(config, "show", study=study)


@app.command()
@exit_on_known_errors
def retry(
    studies: Annotated[list[str] | None, typer.Argument(help=_STUDY)] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Every study that has failed.")] = False,
    config: Config = None,
) -> None:
    """Analyse studies again. Only results that differ, or that a peer lacks, are sent."""
    if not (studies or failed):
        raise SettingsError("Name a study, or give --failed.")
    _run(config, "retry", studies=studies or [], failed=failed)


@app.command()
@exit_on_known_errors
def resend(
    studies: Annotated[list[str], typer.Argument(help=_STUDY)],
    peer: Annotated[str | None, typer.Option(help="Default: the study's destinations.")] = None,
    config: Config = None,
) -> None:
    """Send the current results of studies again, with the same UIDs."""
    _run(config, "resend", studies=studies, peer=peer)


@app.command()
@exit_on_known_errors
def fetch(
    patient: Annotated[str | None, typer.Option(metavar="ID", help="Only this patient's studies.")] = None,
    since: Since = None,
    until: Until = None,
    peer: Annotated[str | None, typer.Option(help="Default: the first peer with priors = true.")] = None,
    send: Annotated[bool, typer.Option("--send", help="Report on each study too, as if it were forwarded.")] = False,
    config: Config = None,
) -> None:
    """Fill the history with a patient's chest studies from the PACS, or with those of a range of study dates."""
    days = [since.date(), until.date() if until else date.today()] if since else []
    if not (patient or since) or (until and not since) or days != sorted(days):
        raise SettingsError("Give --patient, or --since with a day before --until, or both.")
    _run(config, "fetch", patient_id=patient, days=[day.isoformat() for day in days], peer=peer, send=send)


@app.command()
@exit_on_known_errors
def purge(
    patient_id: Annotated[str | None, typer.Argument()] = None,
    issuer: Issuer = None,
    study: Annotated[str | None, typer.Option(help=f"One study instead. {_STUDY}")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    config: Config = None,
) -> None:
    """Delete all that the node holds of one patient. The PACS keeps what it has."""
    if (patient_id is None) == (not study):
        raise SettingsError("Give a Patient ID, or --study.")
    if not yes:
        _run(config, "purge", patient_id=patient_id, issuer=issuer, study=study, really=False)
        typer.confirm("Go on?", abort=True)
    _run(config, "purge", patient_id=patient_id, issuer=issuer, study=study, really=True)


@app.command()
@exit_on_known_errors
def merge(
    patient_id: Annotated[str, typer.Argument(help="The ID that is given up, such as a temporary one.")],
    into_id: Annotated[str | None, typer.Argument(help="The ID that stays.")] = None,
    issuer: Issuer = None,
    into_issuer: Issuer = None,
    force: Annotated[bool, typer.Option("--force", help="Even if the birth dates or sexes differ.")] = False,
    undo: Undo = False,
    config: Config = None,
) -> None:
    """Declare two Patient IDs one person's, so that their studies are compared."""
    if undo:
        _run(config, "unmerge", patient_id=patient_id, issuer=issuer)
    elif into_id:
        _run(config, "merge", old=(patient_id, issuer), new=(into_id, into_issuer), force=force)
    else:
        raise SettingsError("Give both IDs.")


@app.command()
@exit_on_known_errors
def exclude(study: Study, undo: Undo = False, config: Config = None) -> None:
    """Stop using a study as a prior, and reissue the reports that rested on it."""
    _run(config, "exclude", study=study, excluded=not undo)


@app.command()
@exit_on_known_errors
def pause(peer: AnyPeer = None, config: Config = None) -> None:
    """Hold results back, across restarts too. Studies are still received and analysed."""
    _run(config, "pause", peer=peer, paused=True)


@app.command()
@exit_on_known_errors
def resume(peer: AnyPeer = None, config: Config = None) -> None:
    """Send the results that were held back."""
    _run(config, "pause", peer=peer, paused=False)


@app.command()
@exit_on_known_errors
def user(
    name: str, remove: Annotated[bool, typer.Option("--remove", help="Remove the user.")] = False, config: Config = None
) -> None:
    """Add a user of the web pages, or set their password. It is asked for, or read from standard input."""
    from werkzeug.security import generate_password_hash

    if not (name.isprintable() and 0 < len(name) <= 64):
        raise SettingsError("A user's name has 1 to 64 printable characters.")
    if remove:
        _run(config, "user", name=name, password_hash=None)
        return
    if sys.stdin.isatty():
        password = typer.prompt("Password", hide_input=True, confirmation_prompt=True)
    else:
        password = sys.stdin.readline().rstrip("\r\n")
    if len(password) < SHORTEST_PASSWORD:
        raise SettingsError(f"A password has at least {SHORTEST_PASSWORD} characters.")
    _run(config, "user", name=name, password_hash=generate_password_hash(password))
