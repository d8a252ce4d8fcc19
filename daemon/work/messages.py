"""What passes between the node and a worker. Importing it loads no torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from chestnode.pipelines.findings import Findings
from chestnode.pipelines.imaging.instances import Kind
from chestnode.weights.selection import Chosen

UNREADABLE = "An earlier study could not be read"


@dataclass(frozen=True)
class Prior:
    """A study that may be an earlier one of the same patient: its record, or else its files. The job decides."""

    study_uid: str
    record: Path | None = None
    instances: Sequence[Path] = ()
    merged: bool = False
    """Whether the admin has declared it the same patient's, although its ID is another."""


@dataclass(frozen=True)
class JobRequest:
    instances: list[Path]
    """The files of one study."""
    series_number: int
    revision: int = 1
    predecessor: bytes | None = None
    """The SR that this revision supersedes."""
    priors: Sequence[Prior] = ()
    priors_problem: str | None = None
    """Why there may be more priors than these, as the start of a sentence."""
    record: Path | None = None
    """The study's own record, to report from if its files have been purged."""
    forecast: bool = False
    """Whether the SR and the pictures show a CT's forecast."""
    empty_frames: bool = False
    """Whether the segmentations have a frame for every slice."""
    kinds: frozenset[Kind] = frozenset(Kind)
    """Of the images that may be reported on."""
    history_only: bool = False
    """Whether only the study's record is wanted."""
    findings_only: bool = False
    """Whether no pictures and no DICOM objects are wanted."""
    models: Chosen = field(default_factory=dict)


@dataclass(frozen=True)
class Remembered:
    content: bytes
    image_digest: str
    series_uid: str
    sop_uid: str


@dataclass(frozen=True)
class JobResult:
    findings: Findings
    files: dict[str, bytes]
    fingerprint: str
    """Equal for two runs that found the same about the same patient."""
    records: dict[str, Remembered | None] = field(default_factory=dict)
    """By Study Instance UID: this study's, and those of priors that were examined or scored again. None stands for a
    study with nothing that can be judged."""
    compared: dict[str, str] = field(default_factory=dict)
    """The image digest of each prior that the findings rest on."""
