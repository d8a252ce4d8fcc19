"""Admits only a whole, upright, frontal film of a chest."""

import numpy as np
from pydicom import Dataset
from torch import nn

from chestnode.pipelines.arrays import SIDES, Floats, Labels
from chestnode.pipelines.components import bounds, extent, widened
from chestnode.pipelines.cxr.canvas import SIZE, network_input
from chestnode.pipelines.imaging.instances import code
from chestnode.pipelines.networks.architectures import FILM_KINDS
from chestnode.pipelines.networks.runtime import predict
from chestnode.pipelines.refusal import Reason, Refusal

INPUT_SIZE = 192
FRONTAL_THRESHOLD = 0.3
SMALLEST_LUNG = 0.015
"""As a share of the film."""
TOUCHING, CUT_OFF = 0.35, 0.7
"""How much of a lung's width or height may lie on one edge of the film, before a warning and before a refusal."""
SEAM, SEAM_RATIO = 0.5, 5
"""A step across most of the chest is no anatomy from this share of its contrast, and so many times the usual step."""
RIM = 36
"""Pixels at the canvas's edge, where frames and captions make such steps."""

_OTHER_VIEWS = ("LL", "RL", "LAT", "LATERAL", "RLD", "LLD", "RLO", "LLO", "RAO", "LAO", "RPO", "LPO")
_CUT_OFF = (Reason.LUNGS_CUT_OFF, "Part of the lungs lies outside the film.")
_REFUSALS = {
    "lateral": (Reason.NOT_FRONTAL, "The film looks like a lateral view. Only frontal views are analysed."),
    "child": (Reason.CHILD, "The film looks like a child's. Only adults are analysed."),
    "not_chest": (Reason.NOT_CHEST, "The image does not look like a chest radiograph."),
    "cut_off": _CUT_OFF,
    "turned": (Reason.TURNED, "The film looks turned, and which way is up is not clear. Send it upright."),
    "negative": (Reason.NEGATIVE, "The film looks like a negative: its pixels and its stated polarity disagree."),
}


def upright_turns(network: nn.Module, canvas: Floats) -> int:
    """How many quarter turns anticlockwise make it a whole, upright, frontal film. Refuses one that none does."""

    def judged(quarters: int) -> dict[str, float]:
        logits = predict(network, network_input(np.rot90(canvas, quarters).copy(), INPUT_SIZE))[0]
        return dict(zip(FILM_KINDS, logits.softmax(0).tolist(), strict=True))

    kinds = judged(0)
    if kinds["frontal"] >= FRONTAL_THRESHOLD:
        return 0
    if max(kinds, key=kinds.__getitem__) == "turned":
        others = {quarters: judged(quarters) for quarters in (1, 2, 3)}
        upright = [quarters for quarters, other in others.items() if other["frontal"] >= FRONTAL_THRESHOLD]
        if len(upright) == 1:
            return upright[0]
        kinds = kinds if upright else min(others.values(), key=lambda other: other["turned"])
    raise Refusal(*_REFUSALS[max(_REFUSALS, key=kinds.__getitem__)])


def check_view(header: Dataset) -> None:
    if code(header, "ViewPosition") in _OTHER_VIEWS:
        raise Refusal(
            Reason.NOT_FRONTAL, "The header names a lateral, oblique or decubitus view. Only AP and PA are analysed."
        )


def edge_contact(lungs: Labels) -> float:
    """The largest share of a lung's width or height that lies on one edge of the film."""
    shares = []
    for side in SIDES.values():
        lung = lungs == side
        for axis in (0, 1):
            span = extent(lung, 1 - axis)
            shares += [lung.take(edge, axis).sum() / (span.stop - span.start) for edge in (2, -3)]
    return float(max(shares))


def check_lungs(lungs: Labels) -> None:
    """Refuse lungs that are missing or cut off."""
    if any(np.mean(lungs == side) < SMALLEST_LUNG for side in SIDES.values()):
        raise Refusal(Reason.LUNGS_NOT_FOUND, "Two lungs could not be outlined on the film.")
    if edge_contact(lungs) > CUT_OFF:
        raise Refusal(*_CUT_OFF)


def check_unbroken(canvas: Floats, lungs: Labels) -> None:
    """Most codecs cannot tell that a stream is corrupt. The picture then breaks along a row of the stored image."""
    spans = (widened(span, 8, SIZE) for span in bounds(lungs > 0))
    chest = canvas[tuple(slice(max(span.start, RIM), min(span.stop, SIZE - RIM)) for span in spans)]
    for lines in (chest, chest.T):
        steps = np.median(np.abs(lines[2:] - lines[:-2]), 1)
        if steps.max() > max(SEAM * chest.std(), SEAM_RATIO * np.median(steps)):
            raise Refusal(Reason.UNDECODABLE, "A straight edge crosses the chest, as in a damaged file. Send it again.")


def edge_warnings(lungs: Labels) -> list[str]:
    touching = edge_contact(lungs) > TOUCHING
    return ["A lung touches the edge of the film, so a small part may be unseen."] if touching else []
