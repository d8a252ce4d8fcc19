"""All that the models make of one CT on its own."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from chestnode.pipelines.arrays import EFFUSION, SIDES, Floats, Labels, Mask, involved
from chestnode.pipelines.components import main_parts
from chestnode.pipelines.ct.contrast import has_contrast
from chestnode.pipelines.ct.diagnosis import Vote, classify, pattern
from chestnode.pipelines.ct.effusion import segment_effusion
from chestnode.pipelines.ct.estimates import INVOLVED, disagreement, estimate
from chestnode.pipelines.ct.grid import VOXEL_ML
from chestnode.pipelines.ct.layout import Layout
from chestnode.pipelines.ct.lesions import segment_lesions
from chestnode.pipelines.ct.lobes import doubt, segment_lobes
from chestnode.pipelines.ct.quantities import measure_extent
from chestnode.pipelines.findings import UNPROVEN, CtFindings, Estimate, SliceOutline
from chestnode.pipelines.networks.architectures import RegionClassifier
from chestnode.pipelines.networks.models import Models
from chestnode.pipelines.networks.regressors import Regressor
from chestnode.weights.registry import is_regressor

KEY_LESION_ML = 2.0
"""A smaller lesion is counted, but not singled out."""

Heat = list[list[list[float]]]


class Reading(BaseModel, frozen=True):
    ct: CtFindings
    """Without the course."""
    votes: list[Vote]
    heat: dict[str, Heat]
    """Grad-CAM of each estimate, over the lungs' bounds."""
    warnings: list[str]
    withheld: dict[str, str]
    versions: dict[str, str]


@dataclass(frozen=True, eq=False)
class Maps:
    """On the grid."""

    lungs: Labels
    lobes: Labels
    """All 0 where they are withheld."""
    lesions: Labels


def read(hu: Floats, lungs: Labels, layout: Layout, models: Models) -> tuple[Reading, Maps]:
    withheld, warnings = {}, []
    lesions = segment_lesions(models["ct-lesions"], hu, lungs)
    lesions[segment_effusion(models["ct-effusion"], hu, lungs)] = EFFUSION
    lobes = segment_lobes(models["ct-lobes"], hu, lungs)
    if why := doubt(lobes):
        lobes[:] = 0
        withheld["ct.lobes"] = withheld["ct.score"] = (
            f"{why}, as after surgery or in collapse, so figures are per lung."
        )
    extent = measure_extent(hu, lungs, None if why else lobes, lesions)

    diseased = involved(lesions)
    votes = classify(models.get("ct-pneumonia", RegionClassifier), hu, lungs, diseased)
    estimates, heat = _estimates(hu, lungs > 0, models, withheld)
    if INVOLVED.name in estimates and (warning := disagreement(extent.involved_percent, estimates[INVOLVED.name])):
        warnings.append(warning)
    largest = {name: main_parts(diseased & (lungs == side)) for name, side in SIDES.items()}
    ct = CtFindings(
        **dict(extent),
        key_lesions={name: _key(layout, m) for name, m in largest.items() if m.sum() * VOXEL_ML >= KEY_LESION_ML},
        pneumonia=pattern(votes),
        estimates=estimates,
        contrast=has_contrast(hu, lungs),
    )
    versions = models.versions("ct")
    reading = Reading(ct=ct, votes=votes, heat=heat, warnings=warnings, withheld=withheld, versions=versions)
    return reading, Maps(lungs, lobes, lesions)


def _estimates(
    hu: Floats, lung: Mask, models: Models, withheld: dict[str, str]
) -> tuple[dict[str, Estimate], dict[str, Heat]]:
    estimates, heat = {}, {}
    for model in filter(is_regressor, models.versions("ct")):
        for name, (value, evidence) in estimate(models.get(model, Regressor), hu, lung).items():
            if models.proves(model, name):
                estimates[name], heat[name] = value, evidence.astype(np.float64).round(2).tolist()
            else:
                withheld[f"ct.estimates.{name}"] = UNPROVEN
    return estimates, heat


def _key(layout: Layout, lesion: Mask) -> SliceOutline:
    scanned = layout.as_scanned(lesion.astype(np.uint8)) > 0
    return layout.outline(scanned, int(scanned.sum((1, 2)).argmax()))
