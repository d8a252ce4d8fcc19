"""`chestnode check`"""

import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pydicom.uid import generate_uid

from chestnode.daemon.config import Peer, Settings, Tls
from chestnode.daemon.dimse import tls
from chestnode.daemon.dimse.archive import open_archive
from chestnode.daemon.dimse.association import Unreachable
from chestnode.daemon.dimse.sender import echo
from chestnode.daemon.errors import StartError
from chestnode.daemon.logs import configure_logs
from chestnode.weights.errors import ModelError
from chestnode.weights.selection import Selection, in_use, verify


def check_all(settings: Settings) -> bool:
    configure_logs()
    listener = settings.listener
    checks: dict[str, Callable[[], str]] = {
        "settings": lambda: f"{listener.ae_title} on {listener.host}:{listener.port}",
        "data_dir": partial(_disk, settings.data_dir, settings.storage.least_free_gb),
        **({"tls": partial(_tls, settings.tls)} if listener.tls_port else {}),
        **({"cluster_tls": partial(_tls, settings.cluster_tls)} if settings.analysis.scheduler else {}),
        "models": partial(_models, settings.data_dir),
        **{f"peer {name}": partial(_peer, settings, peer) for name, peer in settings.peers.items()},
        **{f"priors at {name}": partial(_archive, settings, peer) for name, peer in settings.archives.items()},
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


def _tls(files: Tls) -> str:
    tls.context(files, server_side=True)
    return f"{files.certificate} fits its key"


def _disk(data_dir: Path, least_free_gb: float) -> str:
    existing = next(folder for folder in (data_dir.absolute(), *data_dir.absolute().parents) if folder.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise StartError(f"{existing} is not a folder that this user may write. Change data_dir, or its owner.")
    free_gb = shutil.disk_usage(existing).free / 1e9
    if free_gb < least_free_gb:
        raise StartError(
            f"{data_dir} has only {free_gb:.1f} GB free, so images are refused. See storage.least_free_gb."
        )
    return f"{data_dir}, {free_gb:.0f} GB free"


def _models(data_dir: Path) -> str:
    try:
        verify(chosen := Selection(data_dir).chosen())
    except OSError as error:
        raise ModelError(f"{error.filename}: {error.strerror}.") from None
    return ", ".join(f"{name}:{registry.entry(name).version}" for name, registry in in_use(chosen).items())


def _peer(settings: Settings, peer: Peer) -> str:
    echo(settings, peer)
    return f"{peer.ae_title} at {peer.host}:{peer.port} answers C-ECHO"


def _archive(settings: Settings, peer: Peer) -> str:
    with open_archive(settings, peer) as archive:
        if not (archive.finds and (archive.gets or archive.moves)):
            raise Unreachable("It does not offer Study Root C-FIND, with C-GET or C-MOVE.")
        archive.find("STUDY", StudyInstanceUID=generate_uid())
        by = (
            "C-GET" if archive.gets else f"C-MOVE, for which it must know {settings.listener.ae_title} as a destination"
        )
        return f"answers C-FIND, and offers {by}"
