"""`chestnode check`"""

import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pydicom.uid import generate_uid

from chestnode.daemon.config import Peer, Settings
from chestnode.daemon.dimse.archive import open_archive
from chestnode.daemon.dimse.association import Unreachable
from chestnode.daemon.dimse.listener import OUT_OF_RESOURCES
from chestnode.daemon.dimse.sender import echo
from chestnode.daemon.errors import StartError
from chestnode.daemon.logs import configure_logs
from chestnode.weights.registry import MODELS, ModelError, Registry

LEAST_FREE_GB = 1


def check_all(settings: Settings) -> bool:
    configure_logs()
    listener = settings.listener
    checks: dict[str, Callable[[], str]] = {
        "settings": lambda: f"{listener.ae_title} on {listener.host}:{listener.port}",
        "data_dir": partial(_disk, settings.data_dir),
        **{f"model {name}": partial(_model, name) for name in MODELS},
        **{f"peer {name}": partial(_peer, listener.ae_title, peer) for name, peer in settings.peers.items()},
        **{f"priors at {name}": partial(_archive, listener.ae_title, peer) for name, peer in settings.archives.items()},
    }
    passed = True
    for name, run in checks.items():
        try:
            print(f"ok      {name}: {run()}")
        except (StartError, ModelError, Unreachable) as error:
            print(f"FAILED  {name}: {error}")
            passed = False
    if not settings.destinations:
        print("note    No peer has results = true, so results stay under data_dir.")
    if not settings.archives:
        print("note    No peer has priors = true, so films are compared only with those that were forwarded.")
    return passed


def _disk(data_dir: Path) -> str:
    existing = next(folder for folder in (data_dir.absolute(), *data_dir.absolute().parents) if folder.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise StartError(f"{existing} is not a folder that this user may write. Change data_dir, or its owner.")
    free_gb = shutil.disk_usage(existing).free / 1e9
    if free_gb < LEAST_FREE_GB:
        raise StartError(f"{data_dir} has only {free_gb:.1f} GB free.")
    return f"{data_dir}, {free_gb:.0f} GB free"


def _model(name: str) -> str:
    registry = Registry()
    registry.read_proven(name)
    return f"version {registry.entry(name).version}"


def _peer(own_ae_title: str, peer: Peer) -> str:
    echo(own_ae_title, peer)
    return f"{peer.ae_title} at {peer.host}:{peer.port} answers C-ECHO"


def _archive(own_ae_title: str, peer: Peer) -> str:
    with open_archive(own_ae_title, peer, lambda _: OUT_OF_RESOURCES) as archive:
        if not (archive.finds and (archive.gets or archive.moves)):
            raise Unreachable("It does not offer Study Root C-FIND, with C-GET or C-MOVE.")
        archive.find("STUDY", StudyInstanceUID=generate_uid())
        by = "C-GET" if archive.gets else f"C-MOVE, for which it must know {own_ae_title} as a destination"
        return f"answers C-FIND, and offers {by}"
