"""Has a command carried out: by the running node, or else here, under the node's lock."""

import getpass
import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rich.progress import TaskID

from chestnode.daemon.cli.console import printable, progress_bar
from chestnode.daemon.config import load_settings
from chestnode.daemon.logs import configure_logs
from chestnode.daemon.work import control

ACTOR = f"admin {os.environ.get('SUDO_USER') or getpass.getuser()}"


def run(config: Path | None, command: str, arguments: Mapping[str, Any]) -> None:
    settings = load_settings(config)
    if connection := control.connect(settings.data_dir):
        _print(control.request(connection, ACTOR, command, arguments))
        return
    from chestnode.daemon.node import open_node

    configure_logs()
    _become_owner(settings.data_dir)
    with open_node(settings, running=False) as node:
        _print(node.perform(ACTOR, command, arguments))


def _become_owner(data_dir: Path) -> None:
    """Files that root left in the folder would lock the node out."""
    if os.geteuid() == 0 and data_dir.exists() and (owner := data_dir.stat()).st_uid:
        os.setgroups([])
        os.setgid(owner.st_gid)
        os.setuid(owner.st_uid)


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
