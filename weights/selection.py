"""The models that a site has put to use in place of the released ones, or beside them."""

import hashlib
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from chestnode.weights.errors import ModelError
from chestnode.weights.files import write_whole
from chestnode.weights.registry import MANIFEST, MODELS, Registry

FOLDER = "models"
"""Under data_dir."""
Chosen = dict[str, Path]
"""The folder of each model that is not the released one."""

_STEPS = TypeAdapter(list[dict[str, str]])


def in_use(chosen: Chosen) -> dict[str, Registry]:
    return dict.fromkeys(MODELS, Registry()) | {name: Registry(folder) for name, folder in chosen.items()}


def verify(chosen: Chosen) -> None:
    """Raises a ModelError unless every model is whole, proven, and fed by the stage that it was proven with."""
    registries = in_use(chosen)
    for name, registry in registries.items():
        registry.read_proven(name)
        for stage, version in registry.entry(name).rests_on.items():
            if registries[stage].entry(stage).version != version:
                raise ModelError(
                    f"{name} was proven with version {version} of {stage}. "
                    "Evaluate both in one folder, and use or drop them together."
                )


@dataclass(frozen=True)
class Selection:
    """Each version has a folder that never changes. `in-use.json` lists the choices so far, and the last one holds."""

    data_dir: Path

    def chosen(self) -> Chosen:
        return self._folders(self._steps()[-1])

    def kept(self) -> list[Registry]:
        return [Registry(path.parent) for path in sorted(self._folder.glob(f"[!.]*/{MANIFEST}"))]

    def change(self, use: Mapping[str, Mapping[str, bytes]], drop: Collection[str] = ()) -> None:
        """`use` holds the files of each model."""
        steps = self._steps()
        step = {name: folder for name, folder in steps[-1].items() if name not in drop}
        step |= {name: self._keep(name, files) for name, files in use.items()}
        if step != steps[-1]:
            self._take([*steps, step])

    def back(self) -> None:
        if len(steps := self._steps()) == 1:
            raise ModelError("There is no earlier choice of models.")
        self._take(steps[:-1])

    @property
    def _folder(self) -> Path:
        return self.data_dir / FOLDER

    def _folders(self, step: Mapping[str, str]) -> Chosen:
        return {name: self._folder / folder for name, folder in step.items()}

    def _steps(self) -> list[dict[str, str]]:
        try:
            return _STEPS.validate_json((self._folder / "in-use.json").read_bytes())
        except FileNotFoundError:
            return [{}]
        except ValidationError:
            raise ModelError(f"{self._folder}/in-use.json is damaged. Restore it, or delete it.") from None

    def _keep(self, name: str, files: Mapping[str, bytes]) -> str:
        folder = f"{name}-{hashlib.sha256(files[MANIFEST]).hexdigest()[:12]}"
        for file, content in files.items():
            write_whole(self._folder / folder / file, content)
        return folder

    def _take(self, steps: list[dict[str, str]]) -> None:
        verify(self._folders(steps[-1]))
        os.sync()
        write_whole(self._folder / "in-use.json", _STEPS.dump_json(steps, indent=2))
        os.sync()
