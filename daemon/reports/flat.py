"""Findings as one flat row."""

from collections.abc import Iterator
from typing import Any

from chestnode.pipelines.findings import Findings

_LEFT_OUT = {"schema", "source_sop_instance_uids", "outline", "key_lesions", "course", "meaning", "withheld"}


def as_row(findings: Findings) -> dict[str, Any]:
    """Keys are the paths of `findings.json`, like `ct.lobes.right_upper.score`. What is null there is left out."""
    part = findings.cxr or findings.ct
    acquired = {"acquired": part.course[-1].acquired} if part and part.course else {}
    return acquired | dict(_flat(findings.model_dump(mode="json"), ""))


def _flat(values: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if key in _LEFT_OUT or value is None:
            continue
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, " ".join(value) if isinstance(value, list) else value
