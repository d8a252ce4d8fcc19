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

SOURCE = Code("260753009", "SCT", "Source")
OPACITY = codes.DCM.Opacity
PROBABILITY = codes.DCM.Probability
VOLUME = codes.SCT.Volume
THRESHOLD = Code("THRESHOLD", PRIVATE_SCHEME, "Threshold for the probability of lung opacity")
INVOLVED_VOLUME = Code("INVOLVED_VOLUME", PRIVATE_SCHEME, "Volume involved")
INVOLVED_PERCENT = Code("INVOLVED_PERCENT", PRIVATE_SCHEME, "Percent involved")
VERDICT = Code("VERDICT", PRIVATE_SCHEME, "Verdict")
ANALYSED = Code("ANALYSED", PRIVATE_SCHEME, "Images analysed")
WARNING = Code("WARNING", PRIVATE_SCHEME, "Warning")
LIMITS = Code("LIMITS", PRIVATE_SCHEME, "Limits")

NO_UNITS = Code("1", "UCUM", "no units")
PERCENT = Code("%", "UCUM", "Percent")
MILLILITRES = Code("cm3", "UCUM", "cubic centimeter")


def verdict(positive: bool, meaning: str) -> Code:
    return Code("ABOVE_THRESHOLD" if positive else "BELOW_THRESHOLD", PRIVATE_SCHEME, meaning)
