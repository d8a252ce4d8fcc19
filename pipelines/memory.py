"""What is remembered of a study: the record of its CT, of its film, or both, in one file."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import safetensors.numpy

from chestnode.pipelines.ct.pipeline import choose_stack
from chestnode.pipelines.ct.record import ScanRecord
from chestnode.pipelines.cxr.pipeline import choose_film
from chestnode.pipelines.cxr.record import Record
from chestnode.pipelines.imaging.instances import Instance, Kind
from chestnode.pipelines.imaging.scope import check_one_patient
from chestnode.pipelines.networks.models import Models
from chestnode.pipelines.refusal import Refusal


@dataclass(frozen=True)
class Records:
    scan: ScanRecord | None = None
    film: Record | None = None

    def __iter__(self) -> Iterator[ScanRecord | Record]:
        """First the one that the study is reported on."""
        return (record for record in (self.scan, self.film) if record)

    def __bool__(self) -> bool:
        return any(self)

    @property
    def digest(self) -> str:
        first, *others = (record.digest for record in self)
        return hashlib.sha256("".join([first, *others]).encode()).hexdigest() if others else first

    def under(self, models: Models) -> Self:
        """Equal to these records if these models made them."""
        return type(self)(self.scan and self.scan.under(models), self.film and self.film.under(models))

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save({name: part for record in self for name, part in record.to_parts().items()})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        parts = safetensors.numpy.load(content)
        if not (records := cls(ScanRecord.from_parts(parts), Record.from_parts(parts))):
            raise ValueError("The file holds no record.")
        return records


def remember(instances: Sequence[Instance], models: Models, scan: ScanRecord | None = None) -> Records:
    """A study's records, without a report. What cannot be judged has none. `scan` is its CT's, if that is known."""

    def chosen(kind: Kind, choose: Callable[[Sequence[Instance], Models], tuple[Any, object]]) -> Any:
        with suppress(Refusal):
            if images := [instance for instance in instances if instance.kind is kind]:
                check_one_patient([instance.header for instance in instances if instance.kind is not Kind.OTHER])
                return choose(images, models)[0]
        return None

    return Records(scan or chosen(Kind.CT, choose_stack), chosen(Kind.FILM, choose_film))
