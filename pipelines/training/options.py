"""What the admin may choose about a training, and what is noted of one. Importing it loads no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from chestnode.weights.backbones import XRAY
from chestnode.weights.files import write_whole
from chestnode.weights.registry import Entry, Registry

RELEASED, SCRATCH = "released", "scratch"
STARTS = (RELEASED, SCRATCH, XRAY)
"""From scratch, a recipe with an ImageNet backbone still starts from that."""


@dataclass(frozen=True)
class Options:
    steps: int
    seed: int = 0
    start: str = SCRATCH
    variant: str = ""
    end_to_end: bool = False
    trials: int = 0
    """Of the search, at each depth."""


class Note(BaseModel, frozen=True):
    """Kept beside a model's weights."""

    version: str = ""
    recipe: str = ""
    """A digest of the options, the data and the earlier stages."""
    data: str = ""
    options: Options | None = None
    patients: frozenset[str] = frozenset()
    """Those that it learnt from or was calibrated on, and so is never measured on."""
    remarks: tuple[str, ...] = ()
    threshold: str = ""
    """How a site has set it."""

    @property
    def made(self) -> tuple[Options | None, str]:
        """Equal for a model and its own folds."""
        return self.options, self.data

    @classmethod
    def of(cls, registry: Registry, name: str) -> Self:
        path = cls._path(registry, name)
        return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()

    def keep(self, registry: Registry, name: str, weights: bytes) -> None:
        """The note goes first, so that no weights are ever there without their patients."""
        noted = self.model_copy(update={"version": Entry.of(weights).version})
        write_whole(self._path(registry, name), noted.model_dump_json(indent=1).encode())
        registry.add(name, weights)

    @staticmethod
    def _path(registry: Registry, name: str) -> Path:
        return registry.folder / f"{name}.json"
