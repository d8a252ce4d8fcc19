"""Finds model files and vouches for them. Imports no torch."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from chestnode.weights import backbones
from chestnode.weights.errors import ModelError
from chestnode.weights.files import write_whole

SHIPPED = Path(__file__).parent
MANIFEST = "manifest.json"
REGRESSION = "ct-regression"
MODELS = (
    *("cxr-lungs", "cxr-gate", "cxr-sides", "cxr-pneumonia", "cxr-severity", "cxr-progression"),
    *("ct-lungs", "ct-lesions", "ct-effusion", "ct-lobes", "ct-pneumonia", REGRESSION),
)
"""In the order of training: a model may need those before it."""
ENSEMBLE, MARKERS = "cxr-ensemble", "ct-markers"
ALL_MODELS = (*MODELS, ENSEMBLE, MARKERS)
"""The last two run only where a site has put them to use."""
MARKER_VARIANTS = (
    *("lungs-3d", "lungs-coronal", "lungs-axial", "lungs-blended", "lungs-voting"),
    *("whole-3d", "whole-coronal", "whole-sagittal", "whole-blended", "whole-voting"),
)


def is_regressor(name: str) -> bool:
    """Further ones may be named like `ct-regression-spo2`."""
    return name == MARKERS or f"{name}-".startswith(f"{REGRESSION}-")


class Entry(BaseModel, frozen=True):
    """One model's line in a manifest."""

    sha256: str
    beats_baseline: bool = False
    proven_targets: tuple[str, ...] = ()
    """The outputs that beat their own baselines. `chestnode evaluate` sets both, from held-out patients."""
    rests_on: dict[str, str] = {}
    """The versions of the stages that it was proven behind, where it reads their features or they are a site's."""

    @classmethod
    def of(cls, weights: bytes) -> "Entry":
        return cls(sha256=hashlib.sha256(weights).hexdigest())

    @property
    def version(self) -> str:
        return self.sha256[:12]


_ENTRIES = TypeAdapter(dict[str, Entry])


def _manifest(entries: dict[str, Entry]) -> bytes:
    return _ENTRIES.dump_json(dict(sorted(entries.items())), indent=2, exclude_defaults=True) + b"\n"


@dataclass(frozen=True)
class Registry:
    """A folder of `NAME.safetensors` files with a manifest."""

    folder: Path = SHIPPED

    def entries(self) -> dict[str, Entry]:
        manifest = self.folder / MANIFEST
        return _ENTRIES.validate_json(manifest.read_bytes()) if manifest.exists() else {}

    def entry(self, name: str) -> Entry:
        entries = self.entries()
        if name not in entries:
            raise ModelError(f"There is no model {name} in {self.folder}.")
        return entries[name]

    def read(self, name: str) -> bytes:
        """The model's weights, checked against the manifest."""
        expected, path = self.entry(name).sha256, self._path(name)
        remedy = "Install chestnode again." if self.folder == SHIPPED else "Train it or put it to use again."
        if not path.is_file():
            raise ModelError(f"{path} is missing. {remedy}")
        weights = path.read_bytes()
        if Entry.of(weights).sha256 != expected:
            raise ModelError(f"{path} does not match its checksum. {remedy}")
        return weights

    def read_proven(self, name: str) -> bytes:
        """The weights of a model that may be used on patients."""
        if not self.entry(name).beats_baseline:
            raise ModelError(f"Model {name} has not beaten its baseline in `chestnode evaluate`, so it is not used.")
        return self.read(name)

    def add(self, name: str, weights: bytes) -> None:
        """Store new weights. They are unproven until evaluated."""
        write_whole(self._path(name), weights)
        self._enter(name, Entry.of(weights))

    def judge(self, name: str, **verdict: Any) -> None:
        self._enter(name, Entry(sha256=self.entry(name).sha256, **verdict))

    def files(self, name: str) -> dict[str, bytes]:
        """Of a folder that holds this proven model alone, with all that it needs."""
        files = {self._path(name).name: self.read_proven(name), self.card(name).name: self.card(name).read_bytes()}
        if name == ENSEMBLE:
            files |= {backbones.file_name(part): backbones.read(part, self.folder) for part in backbones.MEMBERS}
        return files | {MANIFEST: _manifest({name: self.entry(name)})}

    def fold(self, fold: int | None) -> "Registry":
        """Where the models of one fold of a cross-validation are."""
        return self if fold is None else Registry(self.folder / "folds" / str(fold))

    def card(self, name: str) -> Path:
        return self.folder / f"{name}.md"

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def _enter(self, name: str, entry: Entry) -> None:
        write_whole(self.folder / MANIFEST, _manifest({**self.entries(), name: entry}))
