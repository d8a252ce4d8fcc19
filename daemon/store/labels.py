"""What routes know of a study: who sent it, and what its images say that they show."""

import json
from typing import Any, NamedTuple, Self

from pydicom import Dataset
from sqlalchemy import Row

from chestnode.pipelines.imaging.instances import text

MOST = 40
"""Of each kind."""


class Labels(NamedTuple):
    calling_aes: tuple[str, ...] = ()
    body_parts: tuple[str, ...] = ()
    descriptions: tuple[str, ...] = ()

    @classmethod
    def of(cls, header: Dataset, caller: str) -> Self:
        def stated(*keywords: str) -> tuple[str, ...]:
            return tuple(filter(None, (text(header, keyword)[:64] for keyword in keywords)))

        return cls(
            (caller,) * bool(caller), stated("BodyPartExamined"), stated("StudyDescription", "SeriesDescription")
        )

    @classmethod
    def stored(cls, study: Row[Any]) -> Self:
        return cls(*(tuple(json.loads(getattr(study, name) or "[]")) for name in cls._fields))

    def columns(self, study: Row[Any]) -> dict[str, str]:
        """These labels, added to those that the study has."""
        both = zip(self._fields, self.stored(study), self, strict=True)
        return {name: json.dumps(list(dict.fromkeys(old + new))[:MOST]) for name, old, new in both}
