"""The names of a study's result files."""

from typing import NamedTuple

from chestnode.daemon.config import Peer

FINDINGS_FILE = "findings.json"
SR_FILE = "sr.dcm"


class Citation(NamedTuple):
    """Of a result as a peer stored it."""

    series_uid: str
    sop_class_uid: str
    sop_uid: str


def capture_stem(number: int) -> str:
    return f"sc-{number:02}"


def seg_file(layer: str) -> str:
    return f"seg-{layer}.dcm"


def is_wanted(file: str, peer: Peer) -> bool:
    """Of a file that holds a DICOM object."""
    return peer.send_sr if file == SR_FILE else peer.send_seg if file.startswith("seg-") else peer.send_captures


SUMMARY_FILE = f"{capture_stem(1)}.dcm"
RESULT_PATTERNS = (
    FINDINGS_FILE,
    SR_FILE,
    seg_file("anatomy"),
    seg_file("lesions"),
    "sc-[0-9][0-9].dcm",
    "sc-[0-9][0-9].png",
)
