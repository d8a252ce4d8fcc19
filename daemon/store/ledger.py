"""The SQLite file that holds all of the node's state."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event


class Ledger:
    def __init__(self, data_dir: Path) -> None:
        self.path = data_dir / "ledger.sqlite"
        self._engine = create_engine(URL.create("sqlite", database=str(self.path)), hide_parameters=True)
        self._lock = threading.Lock()
        event.listen(self._engine, "connect", _configure)
        # sqlite3 would begin only at the first write, which leaves reads and migrations outside the transaction.
        event.listen(self._engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """One at a time, and on disk when it ends."""
        with self._lock, self._engine.begin() as connection:
            yield connection

    def migrate(self, version: str = "head") -> None:
        from alembic import command, config  # Slow to import, and of no use to a command that only reads.

        settings = config.Config()
        settings.set_main_option("script_location", "chestnode.daemon.store:migrations")
        with self.transaction() as connection:
            settings.attributes["connection"] = connection
            command.upgrade(settings, version)

    def close(self) -> None:
        self._engine.dispose()


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None
    connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON;")
