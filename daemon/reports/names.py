"""The names of a study's result files."""

FINDINGS_FILE = "findings.json"
SR_FILE = "sr.dcm"


def capture_stem(number: int) -> str:
    return f"sc-{number:02}"


def seg_file(layer: str) -> str:
    return f"seg-{layer}.dcm"


SUMMARY_FILE = f"{capture_stem(1)}.dcm"
RESULT_PATTERNS = (
    FINDINGS_FILE,
    SR_FILE,
    seg_file("anatomy"),
    seg_file("lesions"),
    "sc-[0-9][0-9].dcm",
    "sc-[0-9][0-9].png",
)
