"""A copy of `data_dir` that a node can start from, made while this one runs."""

import fcntl
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

from chestnode.daemon.errors import CommandError
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.spool import FOLDERS
from chestnode.weights import selection

_LOCK = "spool"
"""A folder is locked, because a backup may run as another user and must leave no file of its own behind."""


@contextmanager
def _locked(data_dir: Path, how: int) -> Iterator[None]:
    descriptor = os.open(data_dir / _LOCK, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


def no_backup(data_dir: Path) -> AbstractContextManager[None]:
    """Around a deletion. Raises BlockingIOError while a backup runs."""
    return _locked(data_dir, fcntl.LOCK_EX | fcntl.LOCK_NB)


def back_up(data_dir: Path, target: Path) -> None:
    """The ledger is copied first. Every file that it names was written before, and nothing is deleted meanwhile."""
    ledger, unfinished = Ledger(data_dir).path, target / "unfinished.sqlite"
    if not ledger.exists():
        raise CommandError(f"There is no ledger in {data_dir}.")
    if target.resolve().is_relative_to(data_dir.resolve()) or (target.exists() and any(target.iterdir())):
        raise CommandError(f"{target} must be a new or empty folder outside data_dir.")
    target.mkdir(parents=True, exist_ok=True)
    target.chmod(0o700)
    with _locked(data_dir, fcntl.LOCK_SH):
        with closing(sqlite3.connect(ledger)) as source, closing(sqlite3.connect(unfinished)) as copy:
            source.backup(copy)
        for folder in (*FOLDERS, selection.FOLDER):
            _copy(data_dir / folder, target / folder)
    os.sync()
    unfinished.rename(Ledger(target).path)


def _copy(source: Path, target: Path) -> None:
    with suppress(FileNotFoundError):  # The results of an attempt that is discarded may vanish.
        if source.is_dir():
            target.mkdir()
            for child in source.iterdir():
                _copy(child, target / child.name)
        else:
            shutil.copy2(source, target)
