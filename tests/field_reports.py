"""Faults that were reported of similar software. `pytest -m field_report` runs the tests that guard against them."""

import pytest

FAULTS = {
    "H1": "A type 2 attribute is absent",
    "H2": "The sex is not M, F or O",
    "H3": "A date does not parse",
    "H4": "A character set starts with an empty value",
    "H5": "Text is lost between character sets",
    "H6": "The issuer of the patient ID is dropped or ignored",
    "P1": "An Enhanced CT is not rescaled",
    "P2": "A film is inverted twice, or not at all",
    "P3": "A syntax is accepted that does not decode",
    "P4": "Damaged pixels decode without an error",
    "G1": "Slice steps are uneven",
    "G2": "Two acquisitions share a series",
    "G3": "The gantry is tilted",
    "G4": "A scout lies inside the series",
    "G5": "Results are mirrored in another patient position",
    "G6": "A model takes left for right",
    "N1": "A study is analysed half received",
    "N2": "A failed study swallows its resends",
    "N3": "Results come back as input",
    "N4": "Fetched images look forwarded",
    "N5": "Over 128 presentation contexts are proposed",
    "N6": "No context fits, or one refused class blocks the others",
    "N7": "Each file takes an association, or the PDU is small",
    "N8": "Identifiers reach the log",
    "M1": "Lobes are implausible",
    "M2": "An empty lung mask reads as no disease",
    "M3": "Effusion passes for consolidation",
    "M4": "Wrongly scaled input scores alike",
    "M5": "A score is squashed twice, or lacks its threshold",
    "M6": "A heatmap is reversed",
    "V1": "A viewer draws no group without coordinates",
    "V2": "A report stops the viewer",
    "V3": "A capture loses its colour",
    "V4": "A capture keeps its source's window",
    "V5": "A segmentation is misplaced",
}


def reported(*faults):
    assert set(faults) <= set(FAULTS)
    return pytest.mark.field_report(*faults)
