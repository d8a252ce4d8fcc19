"""The node's parts, put together over one data folder. Nothing here starts a thread or opens a port."""

import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from chestnode.daemon.config import Live, Settings
from chestnode.daemon.errors import StartError
from chestnode.daemon.store.arrivals import Arrivals
from chestnode.daemon.store.history import History
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.spool import Spool
from chestnode.daemon.store.studies import Studies
from chestnode.daemon.work.bell import Bell
from chestnode.daemon.work.commands import Commands
from chestnode.daemon.work.control import Output
from chestnode.daemon.work.dispatch import Dispatcher
from chestnode.daemon.work.intake import Intake
from chestnode.daemon.work.older_studies import describe_older_studies
from chestnode.daemon.work.past import Past
from chestnode.daemon.work.retention import Retention
from chestnode.daemon.work.retrieval import Retrieval
from chestnode.daemon.work.searches import Searches


class Node:
    def __init__(self, settings: Settings, ledger: Ledger, *, running: bool) -> None:
        self.live, self.ledger, self.spool = Live(settings), ledger, Spool(settings.data_dir)
        self._running, self.bell = running, Bell()
        ledger.migrate()
        self.spool.prepare()
        arrivals, history = Arrivals(ledger, settings.listener.quiet_seconds), History(ledger)
        describe_older_studies(ledger, self.spool)
        self.studies, past = Studies(ledger), Past(history, self.spool)
        self.intake = Intake(arrivals, self.spool, settings, self.bell)
        self._retrieval = Retrieval(self.live, history, past, self.intake)
        self.searches = Searches(self.live, history, self.intake, self._retrieval, self.bell)
        self.dispatcher = Dispatcher(self.live, self.studies, self.spool, past, self.searches, self.bell)
        holders = [self.dispatcher.holding, self.searches.holding, self.intake.holding]  # In the order of their locks.
        self.retention = Retention(self.live, ledger, self.spool, holders)

    def perform(self, actor: str, command: str, arguments: Mapping[str, Any]) -> Output:
        commands = Commands(self.live, self.ledger, self.spool, self.retention, self._retrieval, self._running, actor)
        output: Output = getattr(commands, command)(**arguments)
        return output


@contextmanager
def open_node(settings: Settings, *, running: bool) -> Iterator[Node]:
    """As the folder's sole owner, whether to serve or to carry out one command."""
    os.umask(0o077)
    folder = settings.data_dir
    try:
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
        lock = (folder / "lock").open("w")
    except OSError as error:
        raise StartError(f"Cannot use {folder}: {error.strerror}. Set data_dir to a folder of your own.") from None
    with lock, closing(Ledger(folder)) as ledger:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StartError(f"Another node is using {folder}. Stop it, or set another data_dir.") from None
        yield Node(settings, ledger, running=running)
