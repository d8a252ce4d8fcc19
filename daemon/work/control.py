"""The Unix socket in `data_dir`, through which commands reach a running node. One JSON value per line."""

import json
import os
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import structlog

from chestnode.daemon import VERSION
from chestnode.daemon.errors import CommandError
from chestnode.daemon.logs import describe

log = structlog.get_logger()

SOCKET = "control.sock"


class Step(NamedTuple):
    title: str
    done: int
    total: int


Output = Iterator[str | Step]
Perform = Callable[[str, str, Mapping[str, Any]], Output]
"""Takes the actor, the command and its arguments."""


@contextmanager
def _address(data_dir: Path) -> Iterator[str]:
    """By way of the open folder, because a socket's path may have only 107 bytes."""
    descriptor = os.open(data_dir, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET}"
    finally:
        os.close(descriptor)


@contextmanager
def serving(data_dir: Path, perform: Perform) -> Iterator[None]:
    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            with suppress(ConnectionError):  # The admin has interrupted the command.
                for reply in _replies(self.rfile.readline(), perform):
                    self.wfile.write(json.dumps(reply).encode() + b"\n")

    (data_dir / SOCKET).unlink(missing_ok=True)
    with _address(data_dir) as address, socketserver.ThreadingUnixStreamServer(address, Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.1], name="control", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
            (data_dir / SOCKET).unlink(missing_ok=True)


def _replies(line: bytes, perform: Perform) -> Iterator[object]:
    """The last one is the error, or null."""
    try:
        version, *request = json.loads(line)
        if version != VERSION:
            raise CommandError(f"The node runs version {VERSION}. Restart it to use this command of {version}.")
        yield from perform(*request)
        yield {"error": None}
    except CommandError as error:
        yield {"error": str(error)}
    except Exception as error:
        log.error("a command failed", reason=describe(error))
        yield {"error": f"The command failed: {describe(error)}."}


def connect(data_dir: Path) -> socket.socket | None:
    """None if no node is listening."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        with _address(data_dir) as address:
            connection.connect(address)
    except (FileNotFoundError, ConnectionRefusedError):
        connection.close()
        return None
    return connection


def request(connection: socket.socket, actor: str, command: str, arguments: Mapping[str, Any]) -> Output:
    with connection, connection.makefile("rb") as replies:
        connection.sendall(json.dumps([VERSION, actor, command, arguments]).encode() + b"\n")
        for reply in map(json.loads, replies):
            if not isinstance(reply, dict):
                yield reply if isinstance(reply, str) else Step(*reply)
            elif reply["error"]:
                raise CommandError(reply["error"])
            else:
                return
    raise CommandError("The node stopped during the command. It is safe to repeat.")
