"""What a header alone says about whether an image is of an adult's chest."""

import re
from collections.abc import Iterable

from pydicom import Dataset

from chestnode.pipelines.imaging.instances import acquired, code, parse_date, text
from chestnode.pipelines.imaging.patients import Patient
from chestnode.pipelines.refusal import Reason, Refusal

ADULT_YEARS = 18

SERIES_TAGS = ("BodyPartExamined", "SeriesDescription")
_ALL_TAGS = (*SERIES_TAGS, "StudyDescription", "ProtocolName")
_THORACIC_SPINE = re.compile(r"THORAC\w*[\W_]*SPINE")
_CHEST = re.compile(r"CHEST|THORA[XCK]|T[OÓ]RA[XC]|LUNG|PULM|\bCXR\b")
_REFORMAT = re.compile(r"(?<![A-Z])(COR(ONAL)?|SAG(ITTAL)?|MIP|MINIP|SCOUT|TOPOGRAM|LOCALIZER|DOSE REPORT)(?![A-Z])")
_OTHER_PARTS = frozenset(
    """ABD ABDOMEN ABDOMENPELVIS ANKLE ARM BRAIN BREAST CALCANEUS CLAVICLE COCCYX CSPINE ELBOW EXM EXTREMITY FACE
    FEMUR FINGER FOOT FOREARM HAND HEAD HEADNECK HIP HUMERUS JAW KIDNEY KNEE KUB LEG LIVER LSPINE LSSPINE NECK
    ORBIT PATELLA PELVIS SCAPULA SHOULDER SINUS SKULL SPINE SSPINE THIGH THUMB TIBIA TOE TSPINE
    WRIST""".split()  # noqa: SIM905
)
_UNITS_PER_YEAR = {"D": 365.25, "W": 52.18, "M": 12, "Y": 1, "": 1}


def says_chest(header: Dataset, keywords: Iterable[str] = _ALL_TAGS) -> bool:
    return any(_CHEST.search(_THORACIC_SPINE.sub("SPINE", code(header, keyword))) for keyword in keywords)


def says_other_part(header: Dataset, keywords: Iterable[str] = _ALL_TAGS) -> bool:
    """A scan of chest and abdomen often has ABDOMEN as its body part, so any mention of the chest prevails."""
    words = {word for keyword in keywords for word in re.findall(r"[A-Z]+", code(header, keyword))}
    return bool(words & _OTHER_PARTS) and not says_chest(header, keywords)


def may_show_lungs(series: Dataset) -> bool:
    """By a series' own attributes. A CT of chest and abdomen is often one series that names the abdomen alone."""
    if code(series, "Modality") != "CT":
        return not says_other_part(series)
    description = code(series, "SeriesDescription")
    if _REFORMAT.search(description) and not re.search("(?<![A-Z])AX", description):
        return False
    return not says_other_part(series) or "ABD" in code(series, "BodyPartExamined") + description


def age_years(header: Dataset) -> float | None:
    """Anonymisers write an age of 0, or the day of the study as the birth date. Neither counts."""
    stated = re.fullmatch(r"(\d+) *([DWMY]?)", code(header, "PatientAge"))
    if stated and (int(stated[1]) or stated[2] == "D"):
        return int(stated[1]) / _UNITS_PER_YEAR[stated[2]]
    born, taken = parse_date(text(header, "PatientBirthDate")), acquired(header)
    if born and taken and born < taken.date():
        return taken.year - born.year - ((taken.month, taken.day) < (born.month, born.day))
    return None


def check_adult(header: Dataset) -> None:
    age = age_years(header)
    if age is not None and age < ADULT_YEARS:
        raise Refusal(Reason.CHILD, f"The patient is under {ADULT_YEARS}. Only adults are analysed.")


def check_one_patient(headers: list[Dataset]) -> None:
    """A detail that one header lacks is no difference. Names count where no birth date confirms a real ID."""
    patients = set(map(Patient.of, headers))
    details = {
        "patient IDs": {patient.id for patient in patients},
        "issuers of the patient ID": {patient.issuer for patient in patients} - {""},
        "birth dates": {patient.birth_date for patient in patients} - {""},
        "sexes": {patient.sex for patient in patients} - {""},
    }
    if not all(patient.identified for patient in patients) or not details["birth dates"]:
        details["patient names"] = {re.sub(r"\W", "", code(header, "PatientName")) for header in headers} - {""}
    for name, found in details.items():
        if len(found) > 1:
            raise Refusal(Reason.MIXED_PATIENTS, f"The study mixes {name}. Send each patient as a study of their own.")


def header_warnings(header: Dataset) -> list[str]:
    warnings = []
    if "SIMULATED" in code(header, "ImageType"):
        warnings.append("This image is simulated. It does not show a patient's real state.")
    elif "YES" in (code(header, "QualityControlSubject"), code(header, "QualityControlImage")):
        warnings.append("This is a phantom or a test image, not a patient.")
    if age_years(header) is None:
        warnings.append("The header gives no age. The models are for adults only.")
    return warnings
