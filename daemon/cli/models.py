"""`chestnode models`"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from chestnode.daemon.cli.remote_control import as_owner, note
from chestnode.daemon.config import Settings
from chestnode.daemon.errors import SettingsError
from chestnode.weights import backbones
from chestnode.weights.registry import ALL_MODELS, MODELS, SHIPPED, Registry
from chestnode.weights.selection import Selection, in_use


def print_models(settings: Settings) -> None:
    selection = Selection(settings.data_dir)
    used = in_use(selection.chosen())
    print(f"{'Model':17}{'Version':14}{'In use':8}From")
    for name in ALL_MODELS:
        known = [registry for registry in (Registry(), *selection.kept()) if name in registry.entries()]
        for registry in known:
            entry, where = registry.entry(name), "the release" if registry.folder == SHIPPED else registry.folder
            outputs = f", with {', '.join(entry.proven_targets)}" * (name not in MODELS and bool(entry.proven_targets))
            print(f"{name:17}{entry.version:14}{'yes' if used.get(name) == registry else '':8}{where}{outputs}")
        if not known:
            print(f"{name:39}your own training")


def use_models(settings: Settings, names: Sequence[str], source: Path | None) -> None:
    from chestnode.pipelines.networks.runtime import restore

    registry = Registry(source) if source else Registry()
    files = {name: registry.files(name) for name in names if source or name not in MODELS}
    for name in files:  # One that this installation cannot run would fail every study.
        restore(name, registry.read(name), registry.folder)
    choose(settings, lambda selection: selection.change(files, names))


def choose(settings: Settings, change: Callable[[Selection], None]) -> None:
    os.umask(0o077)
    selection = Selection(settings.data_dir)
    with as_owner(settings.data_dir):
        before = _versions(selection)
        change(selection)
        after = _versions(selection)
    changes = [f"{name} is {after.get(name, 'off')}" for name in ALL_MODELS if after.get(name) != before.get(name)]
    print(f"From the next study on, {', '.join(changes)}." if changes else "The versions in use stay as they are.")
    if changes:
        note(settings, "steered", f"models: {', '.join(changes)}")


def _versions(selection: Selection) -> dict[str, str]:
    """Even of a folder that is lost, since that is a reason to go back."""
    entries = {name: registry.entries().get(name) for name, registry in in_use(selection.chosen()).items()}
    return {name: entry.version if entry else "lost" for name, entry in entries.items()}


def pull_weights(what: str, source: Path | None, out: Path | None) -> None:
    if what not in ("backbones", "lungmask", backbones.XRAY):
        raise SettingsError(f"Name backbones, lungmask or {backbones.XRAY}.")
    if (what == "lungmask") != bool(out):
        raise SettingsError("--out is for lungmask, which needs it.")
    if what == "backbones":
        for name in backbones.PINNED:
            print(backbones.pull(name, source))
        return
    from chestnode.pipelines.training import extras

    if not out:
        print(
            f"{extras.pull_torchxrayvision(source)}\nNext: chestnode train cxr-pneumonia --start {backbones.XRAY} ..."
        )
    for name in extras.pull_lungmask(source, Registry(out)) if out else ():
        print(f"Next: chestnode evaluate {name} --models {out} --table TABLE --images FOLDER")
