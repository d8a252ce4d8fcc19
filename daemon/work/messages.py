"""What passes between the node and a worker. Importing it loads no torch."""

from dataclasses import dataclass
from pathlib import Path

from chestnode.pipelines.findings import Findings


@dataclass(frozen=True)
class JobRequest:
    instances: list[Path]
    """The files of one study."""
    series_number: int
    revision: int = 1
    predecessor: bytes | None = None
    """The SR that this revision supersedes."""


@dataclass(frozen=True)
class JobResult:
    findings: Findings
    files: dict[str, bytes]
    fingerprint: str
    """Equal for two runs that found the same about the same patient."""
