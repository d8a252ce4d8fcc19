"""A node in its own process, and a small receiver that stands in for a PACS. Both on loopback."""

import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pydicom import Dataset, uid
from pynetdicom import build_context, evt

from chestnode.daemon.config import Listener
from chestnode.daemon.dimse.entity import application_entity

T = TypeVar("T")

LOOPBACK = "127.0.0.1"
RESULT_CLASSES = (uid.SecondaryCaptureImageStorage, uid.ComprehensiveSRStorage, uid.SegmentationStorage)


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def wait_for(condition: Callable[[], T], what: str, seconds: float = 120) -> T:
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds:g} seconds for {what}.")
        time.sleep(0.05)
    return value


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def start_node(config: Path, log: Path, port: int) -> subprocess.Popen[bytes]:
    """Returns once the node listens."""
    with log.open("ab") as output:
        command = [sys.executable, "-m", "chestnode.daemon.cli", "serve", "--config", str(config)]
        node = subprocess.Popen(command, stdout=output, stderr=output)
    wait_for(lambda: is_listening(port) or node.poll() is not None, "the node to listen")
    if node.poll() is not None:
        raise RuntimeError(f"The node did not start:\n{log.read_text()}")
    return node


@contextmanager
def receiver(ae_title: str, port: int, classes: Sequence[str] = RESULT_CLASSES) -> Iterator[list[Dataset]]:
    """The list grows as objects arrive."""
    received: list[Dataset] = []

    def store(event: evt.Event) -> int:
        received.append(event.dataset)
        return 0

    entity = application_entity(Listener(ae_title=ae_title))
    entity.supported_contexts = [build_context(sop_class) for sop_class in classes]
    entity.start_server((LOOPBACK, port), block=False, evt_handlers=[(evt.EVT_C_STORE, store)])
    try:
        yield received
    finally:
        entity.shutdown()
