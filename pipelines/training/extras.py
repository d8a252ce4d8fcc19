"""Converts the weights of lungmask and TorchXRayVision, through their own loading code, to safetensors."""

import importlib
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import safetensors.torch
from torch import nn

from chestnode.pipelines.networks import lungmask
from chestnode.pipelines.networks.storage import serialise
from chestnode.pipelines.training.options import Note
from chestnode.weights import backbones
from chestnode.weights.errors import ModelError
from chestnode.weights.registry import Registry

LUNGMASK_MODELS = {"ct-lungs": "R231", "ct-lobes": "LTRCLobes"}
XRAY_WEIGHTS = "densenet121-res224-all"
XRAY_SPREAD = 400
"""Of a lung's pixels on TorchXRayVision's scale of -1024 to 1024, roughly. Our networks get them with a spread of 1."""
_HARMLESS = {
    *(("torch._utils", f"_rebuild_{name}") for name in ("tensor_v2", "parameter")),
    *(("torch", f"{kind}Storage") for kind in ("Float", "Double", "Half", "Long")),
    *((module, "set") for module in ("builtins", "__builtin__")),
    ("collections", "OrderedDict"),
    ("torch.nn.backends.thnn", "_get_thnn_function_backend"),
}


def _imported(name: str) -> ModuleType:
    try:
        with warnings.catch_warnings():
            return importlib.import_module(name)
    except ModuleNotFoundError:
        raise ModelError(f'This needs an extra. In a clone, run: pip install ".[{name.partition(".")[0]}]"') from None


@contextmanager
def _loading(what: str) -> Iterator[None]:
    """Their files are pickles, which can run any code. While one loads, it may name only layers and tensors."""
    active = True

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        if active and event == "pickle.find_class" and arguments not in _HARMLESS:
            named = getattr(sys.modules.get(arguments[0]), arguments[1], None)
            layers = ("torch.nn.modules.", "torchxrayvision.models", "torchvision.models.densenet")
            if not (isinstance(named, type) and issubclass(named, nn.Module) and named.__module__.startswith(layers)):
                raise ModelError(f"The weights of {what} hold more than a network: {'.'.join(arguments)}.")

    sys.addaudithook(watch)
    try:
        yield
    except ModelError:
        raise
    except Exception as error:
        hint = "Download the file from its makers, and give it with --from."
        raise ModelError(f"The weights of {what} could not be loaded ({type(error).__name__}). {hint}") from None
    finally:
        active = False


def pull_lungmask(source: Path | None, registry: Registry) -> list[str]:
    """From one file, or else both models from their makers. They are unproven until evaluated."""
    get_model, names = _imported("lungmask.mask").get_model, []
    with _loading("lungmask"):
        unets = [get_model("", source)] if source else [get_model(name) for name in LUNGMASK_MODELS.values()]
    for unet in unets:
        if not (name := {count: name for name, count in lungmask.CLASSES.items()}.get(unet.last.out_channels)):
            raise ModelError("That model of lungmask marks neither two lungs nor five lobes.")
        network = lungmask.Lungmask(lungmask.CLASSES[name])
        network.unet.load_state_dict(unet.state_dict())
        Note(remarks=("These are lungmask's weights. The recipe below did not make them.",)).keep(
            registry, name, serialise(network)
        )
        names.append(name)
    return names


def pull_torchxrayvision(source: Path | None) -> Path:
    """As a backbone for our own DenseNets, which take three channels of unit spread."""
    models = _imported("torchxrayvision.models")
    with tempfile.TemporaryDirectory() as folder, _loading("TorchXRayVision"):
        if source:
            Path(folder, Path(models.model_urls[XRAY_WEIGHTS]["weights_url"]).name).write_bytes(source.read_bytes())
        network = models.DenseNet(weights=XRAY_WEIGHTS, cache_dir=folder)
    state = network.features.state_dict(prefix="features.")
    state["features.conv0.weight"] = state["features.conv0.weight"].repeat(1, 3, 1, 1) * XRAY_SPREAD / 3
    return backbones.keep(backbones.XRAY, safetensors.torch.save(dict(state)))
