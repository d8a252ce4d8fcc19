"""The SQLite file that holds all of the node's state."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import OperationalError

from chestnode.daemon.errors import StartError


class Ledger:
    def __init__(self, data_dir: Path) -> None:
        self.path = data_dir / "ledger.sqlite"
        self._engine = create_engine(URL.create("sqlite", database=str(self.path)), hide_parameters=True)
        self._lock = threading.Lock()
        event.listen(self._engine, "connect", _configure)

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """One at a time, and on disk when it ends."""
        try:
            with self._lock, self._engine.begin() as connection:
                # sqlite3 would begin only at the first write, and leave reads and migrations outside the transaction.
                connection.exec_driver_sql("BEGIN")
                yield connection
        except OperationalError as error:
            if "no such" in str(error.orig):
                raise StartError(
                    f"{self.path} is from an earlier version. Start the node, which migrates it."
                ) from None
            raise

    def migrate(self, version: str = "head") -> None:
        from alembic import command, config, util  # Slow to import, and of no use to a command that only reads.

        settings = config.Config()
        settings.set_main_option("script_location", "chestnode.daemon.store:migrations")
        with self.transaction() as connection:
            settings.attributes["connection"] = connection
            try:
                command.upgrade(settings, version)
            except util.CommandError:
                raise StartError(f"{self.path} is from a later version of chestnode. Install that one.") from None

    def truncate_log(self) -> None:
        """The write-ahead log holds deleted rows until it is overwritten."""
        with self._lock, closing(self._engine.raw_connection()) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._engine.dispose()


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None
    # SQLite's own lower() knows only ASCII.
    connection.create_function("casefold", 1, lambda text: text and text.casefold(), deterministic=True)
    connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON;")
    connection.execute("PRAGMA secure_delete=ON")  # What is purged must not linger in free pages.
