"""Has a command carried out: by the running node, or else here, under the node's lock."""

import getpass
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from rich.progress import TaskID

from chestnode.daemon.cli.console import printable, progress_bar
from chestnode.daemon.config import Settings, load_settings
from chestnode.daemon.errors import CommandError, StartError
from chestnode.daemon.logs import configure_logs
from chestnode.daemon.work import control

ACTOR = f"admin {os.environ.get('SUDO_USER') or getpass.getuser()}"


def run(config: Path | None, command: str, arguments: Mapping[str, Any]) -> None:
    _run(load_settings(config), command, arguments)


def note(settings: Settings, action: str, detail: str) -> None:
    """In the audit log, if there is one that this user may write and no node of another version holds."""
    from chestnode.daemon.store.ledger import Ledger

    with suppress(StartError, CommandError, PermissionError):
        if Ledger(settings.data_dir).path.exists():
            _run(settings, "note", {"action": action, "detail": detail})


def _run(settings: Settings, command: str, arguments: Mapping[str, Any]) -> None:
    if connection := control.connect(settings.data_dir):
        _print(control.request(connection, ACTOR, command, arguments))
        return
    from chestnode.daemon.node import open_node

    configure_logs()
    with as_owner(settings.data_dir), open_node(settings, running=False) as node:
        _print(node.perform(ACTOR, command, arguments))


@contextmanager
def as_owner(data_dir: Path) -> Iterator[None]:
    """Files that root left in the folder would lock the node out."""
    with ExitStack() as back:
        if os.geteuid() == 0 and data_dir.exists() and (owner := data_dir.stat()).st_uid:
            back.callback(os.setgroups, os.getgroups())
            back.callback(os.setegid, os.getegid())
            back.callback(os.seteuid, 0)
            os.setgroups([])
            os.setegid(owner.st_gid)
            os.seteuid(owner.st_uid)
        yield


def _print(output: control.Output) -> None:
    with ExitStack() as stack:
        progress, tasks = progress_bar(), dict[str, TaskID]()
        for line in output:
            if isinstance(line, str):
                print(printable(line))
                continue
            if not tasks:
                stack.enter_context(progress)
            if line.title not in tasks:
                tasks[line.title] = progress.add_task(line.title)
            progress.update(tasks[line.title], completed=line.done, total=line.total)
