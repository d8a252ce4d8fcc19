"""The coded concepts of the SR."""

from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

PRIVATE_SCHEME = "99CHESTNODE"
"""For concepts that no public terminology has."""

FILM_PROCEDURE = codes.SCT.ImagingProcedure
"""CID 100 has a code for radiography too, but it is so recent that validators reject it."""
CT_PROCEDURE = Code("25045-6", "LN", "CT unspecified body region")

LUNG = codes.SCT.Lung
SIDES = {"right": codes.SCT.Right, "left": codes.SCT.Left}
LEVELS = {"upper": codes.SCT.UpperZoneOfLung, "middle": codes.SCT.MiddleZoneOfLung, "lower": codes.SCT.LowerZoneOfLung}
LOBES = {
    "upper": codes.SCT.UpperLobeOfLung,
    "middle": codes.SCT.MiddleLobeOfRightLung,
    "lower": codes.SCT.LowerLobeOfLung,
}
PLEURA = codes.SCT.Pleura
ANATOMY, ABNORMAL = codes.SCT.AnatomicalStructure, codes.SCT.MorphologicallyAbnormalStructure
LESIONS = {
    "ground_glass": codes.DCM.GroundGlassOpacity,
    "consolidation": Code("95436008", "SCT", "Lung consolidation"),
    "effusion": codes.SCT.PleuralEffusion,
}

SOURCE = Code("260753009", "SCT", "Source")
OPACITY = codes.DCM.Opacity
PROBABILITY = codes.DCM.Probability
VOLUME = codes.SCT.Volume
THRESHOLD = Code("THRESHOLD", PRIVATE_SCHEME, "Probability threshold")
INVOLVED_VOLUME = Code("INVOLVED_VOLUME", PRIVATE_SCHEME, "Volume involved")
INVOLVED_PERCENT = Code("INVOLVED_PERCENT", PRIVATE_SCHEME, "Percent involved")
VERDICT = Code("VERDICT", PRIVATE_SCHEME, "Verdict")
SEVERITY = Code("SEVERITY", PRIVATE_SCHEME, "Severity score")
PRIOR_SEVERITY = Code("PRIOR_SEVERITY", PRIVATE_SCHEME, "Prior severity")
SEVERITY_CHANGE = Code("SEVERITY_CHANGE", PRIVATE_SCHEME, "Severity change")
INTERVAL = Code("INTERVAL", PRIVATE_SCHEME, "Time since the prior")
PROBABILITY_WORSE = Code("PROB_WORSE", PRIVATE_SCHEME, "Probability of increase")
LUNG_HEIGHT_CHANGE = Code("HEIGHT_CHANGE", PRIVATE_SCHEME, "Change in lung height")
PROFILE = Code("PROFILE", PRIVATE_SCHEME, "Progression profile")
CHANGE = Code("CHANGE", PRIVATE_SCHEME, "Change since the prior")
PRIOR = Code("PRIOR", PRIVATE_SCHEME, "Prior")
COURSE = Code("COURSE", PRIVATE_SCHEME, "Severity score of each film")
NO_COMPARISON = Code("NO_COMPARISON", PRIVATE_SCHEME, "Why there is no comparison")
MEAN_HU = codes.DCM.MeanAttenuationCoefficient
CT_SCORE = Code("CT_SCORE", PRIVATE_SCHEME, "CT severity score")
PATTERN_SHARE = Code("PATTERN_SHARE", PRIVATE_SCHEME, "Share of regions with a pneumonia pattern")
PATTERN_THRESHOLD = Code("PATTERN_LIMIT", PRIVATE_SCHEME, "Threshold for the share of regions")
QUANTITY = Code("QUANTITY", PRIVATE_SCHEME, "Quantity of disease, Q")
RELATIVE_SEVERITY = Code("REL_SEVERITY", PRIVATE_SCHEME, "Relative severity, S")
PRIOR_INVOLVED_VOLUME = Code("PRIOR_INVOLVED", PRIVATE_SCHEME, "Volume involved on the prior")
INVOLVED_CHANGE = Code("INVOLVED_CHANGE", PRIVATE_SCHEME, "Change in volume involved")
MARGIN = Code("MARGIN", PRIVATE_SCHEME, "Margin of the verdict")
LUNG_VOLUME_CHANGE = Code("VOLUME_CHANGE", PRIVATE_SCHEME, "Change in lung volume, of the smaller volume")
CT_COURSE = Code("CT_COURSE", PRIVATE_SCHEME, "Percent involved in each scan")
FORECAST = Code("FORECAST", PRIVATE_SCHEME, "Percent involved, extrapolated")
COVID_SCORE = Code("COVID_SCORE", PRIVATE_SCHEME, "Score for COVID-19 against other pneumonia")
LOW = Code("LOW", PRIVATE_SCHEME, "Lower end of the interval")
HIGH = Code("HIGH", PRIVATE_SCHEME, "Upper end of the interval")
WITHHELD = Code("WITHHELD", PRIVATE_SCHEME, "Why a value is left out")
OUTLINED_AREA = Code("OUTLINED_AREA", PRIVATE_SCHEME, "Area within the outline")
SUMMARY = Code("SUMMARY", PRIVATE_SCHEME, "Summary")
SHOWN_AT = Code("SHOWN_AT", PRIVATE_SCHEME, "Where a viewer may show this group")
ANALYSED = Code("ANALYSED", PRIVATE_SCHEME, "Images analysed")
WARNING = Code("WARNING", PRIVATE_SCHEME, "Warning")
LIMITS = Code("LIMITS", PRIVATE_SCHEME, "Limits")

# Viewers print a unit's code, and leave out a value of 0. With the usual code 1 for no units, 0 would read as 1.
POINTS = Code("{points}", "UCUM", "points")
PERCENT = Code("%", "UCUM", "Percent")
DAYS = Code("d", "UCUM", "day")
MILLILITRES = Code("cm3", "UCUM", "cubic centimeter")
SQUARE_CM = Code("cm2", "UCUM", "square centimeter")
HOUNSFIELD = Code("[hnsf'U]", "UCUM", "Hounsfield unit")


def named(code: Code, meaning: str) -> Code:
    """One of our own codes, worded for its group. A viewer labels an outline with the numbers' names alone."""
    return Code(code.value, PRIVATE_SCHEME, meaning)


def site(part: str) -> tuple[Code, Code]:
    """The structure and the side of a lung or a lobe."""
    side, _, level = part.partition("_")
    return LOBES[level] if level else LUNG, SIDES[side]


def estimated(name: str, meaning: str) -> Code:
    """Never the public code of the value itself, under which a record would file it as measured."""
    return Code(f"EST_{name.upper()}", PRIVATE_SCHEME, f"{meaning}, estimated"[:64])


def unit(ucum: str) -> Code:
    return PERCENT if ucum == PERCENT.value else Code(ucum, "UCUM", ucum)


def verdict(positive: bool, meaning: str) -> Code:
    return Code("ABOVE_THRESHOLD" if positive else "BELOW_THRESHOLD", PRIVATE_SCHEME, meaning)


def change(verdict: str, meaning: str) -> Code:
    return Code(verdict.upper(), PRIVATE_SCHEME, meaning)


def scale(top: int) -> Code:
    """The unit of a score from 0."""
    return Code(f"{{0:{top}}}", "UCUM", f"range: 0:{top}")
