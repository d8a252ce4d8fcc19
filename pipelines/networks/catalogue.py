"""Every network, by the name of its model."""

from collections.abc import Callable

from torch import nn

from chestnode.pipelines.networks.architectures import (
    FILM_KINDS,
    FilmClassifier,
    FilmLungs,
    FilmPneumonia,
    FilmSeverity,
    RegionClassifier,
    slice_unet,
)
from chestnode.pipelines.networks.ensemble import FilmEnsemble
from chestnode.pipelines.networks.recurrent import FilmProgression
from chestnode.pipelines.networks.regressors import regressor
from chestnode.pipelines.networks.volumetric import LobeNet
from chestnode.weights.registry import ENSEMBLE, REGRESSION

ARCHITECTURES: dict[str, Callable[..., nn.Module]] = {
    "cxr-gate": lambda: FilmClassifier(len(FILM_KINDS)),
    "cxr-sides": lambda: FilmClassifier(1),
    "cxr-lungs": FilmLungs,
    "cxr-pneumonia": FilmPneumonia,
    "cxr-severity": FilmSeverity,
    "cxr-progression": FilmProgression,
    "ct-lungs": lambda: slice_unet(5, 3, (16, 32, 64, 96, 128)),
    "ct-effusion": lambda: slice_unet(6, 1, (24, 32, 48, 64)),
    "ct-lobes": LobeNet,
    "ct-lesions": lambda: slice_unet(6, 2, (32, 48, 64, 96)),
    "ct-pneumonia": RegionClassifier,
    REGRESSION: regressor,
    ENSEMBLE: FilmEnsemble,
}
