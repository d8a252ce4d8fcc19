"""Finds model files and vouches for them. Imports no torch."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

SHIPPED = Path(__file__).parent
MANIFEST = "manifest.json"
REGRESSION = "ct-regression"
MODELS = (
    *("cxr-lungs", "cxr-gate", "cxr-sides", "cxr-pneumonia", "cxr-severity", "cxr-progression"),
    *("ct-lungs", "ct-lesions", "ct-effusion", "ct-lobes", "ct-pneumonia", REGRESSION),
)
"""In the order of training: a model may need those before it."""


def is_regressor(name: str) -> bool:
    """A site's own are named like `ct-regression-spo2`."""
    return f"{name}-".startswith(f"{REGRESSION}-")


class ModelError(Exception):
    """A model is missing, damaged or unproven."""


class Entry(BaseModel, frozen=True):
    """One model's line in a manifest."""

    sha256: str
    beats_baseline: bool = False
    proven_targets: tuple[str, ...] = ()
    """A regressor's targets that beat their own baselines. `chestnode evaluate` sets both, from held-out patients."""

    @property
    def version(self) -> str:
        return self.sha256[:12]


_ENTRIES = TypeAdapter(dict[str, Entry])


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
        if not path.is_file():
            raise ModelError(f"{path} is missing. Install chestnode again.")
        weights = path.read_bytes()
        if hashlib.sha256(weights).hexdigest() != expected:
            raise ModelError(f"{path} does not match its checksum. Install chestnode again.")
        return weights

    def read_proven(self, name: str) -> bytes:
        """The weights of a model that may be used on patients."""
        if not self.entry(name).beats_baseline:
            raise ModelError(f"Model {name} has not beaten its baseline in `chestnode evaluate`, so it is not used.")
        return self.read(name)

    def add(self, name: str, weights: bytes) -> None:
        """Store new weights. They are unproven until evaluated."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self._path(name).write_bytes(weights)
        self._enter(name, Entry(sha256=hashlib.sha256(weights).hexdigest()))

    def judge(self, name: str, *, beats_baseline: bool, proven_targets: tuple[str, ...] = ()) -> None:
        sha256 = self.entry(name).sha256
        self._enter(name, Entry(sha256=sha256, beats_baseline=beats_baseline, proven_targets=proven_targets))

    def fold(self, fold: int | None) -> "Registry":
        """Where the models of one fold of a cross-validation are."""
        return self if fold is None else Registry(self.folder / "folds" / str(fold))

    def card(self, name: str) -> Path:
        return self.folder / f"{name}.md"

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def _enter(self, name: str, entry: Entry) -> None:
        entries = dict(sorted({**self.entries(), name: entry}.items()))
        (self.folder / MANIFEST).write_bytes(_ENTRIES.dump_json(entries, indent=2, exclude_defaults=True) + b"\n")
