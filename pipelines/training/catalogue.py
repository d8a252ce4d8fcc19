"""Every recipe, by the name of its model."""

from typing import Any

from chestnode.pipelines.training.recipe import Recipe
from chestnode.pipelines.training.recipes.ct_effusion import CtEffusion
from chestnode.pipelines.training.recipes.ct_lesions import CtLesions
from chestnode.pipelines.training.recipes.ct_lobes import CtLobes
from chestnode.pipelines.training.recipes.ct_lungs import CtLungs
from chestnode.pipelines.training.recipes.ct_markers import CtMarkers
from chestnode.pipelines.training.recipes.ct_pneumonia import CtPneumonia
from chestnode.pipelines.training.recipes.ct_regression import CtRegression
from chestnode.pipelines.training.recipes.cxr_ensemble import CxrEnsemble
from chestnode.pipelines.training.recipes.cxr_gate import CxrGate
from chestnode.pipelines.training.recipes.cxr_lungs import CxrLungs
from chestnode.pipelines.training.recipes.cxr_pneumonia import CxrPneumonia
from chestnode.pipelines.training.recipes.cxr_progression import CxrProgression
from chestnode.pipelines.training.recipes.cxr_severity import CxrSeverity
from chestnode.pipelines.training.recipes.cxr_sides import CxrSides

RECIPES: dict[str, type[Recipe[Any, Any]]] = {
    recipe.name: recipe
    for recipe in (
        CxrLungs,
        CxrGate,
        CxrSides,
        CxrPneumonia,
        CxrSeverity,
        CxrProgression,
        CtLungs,
        CtLesions,
        CtEffusion,
        CtLobes,
        CtPneumonia,
        CtRegression,
        CxrEnsemble,
        CtMarkers,
    )
}
