"""C-FIND, C-GET and C-MOVE towards a peer, in the Study Root model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import build_context, build_role
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from chestnode.daemon.config import Peer, Settings
from chestnode.daemon.dimse.association import UNCOMPRESSED, Unreachable, associate
from chestnode.pipelines.imaging.decoding import TRANSFER_SYNTAXES
from chestnode.pipelines.imaging.instances import IMAGE_CLASSES

FIND, MOVE, GET = (uid.UID(f"1.2.840.10008.5.1.4.1.2.2.{number}") for number in (1, 2, 3))
MOST_MATCHES = 5000
"""More than any patient has. A peer that sends more is not matching on what we asked."""
_UNKNOWN_DESTINATION = 0xA801
_CLASSES = [*IMAGE_CLASSES, uid.SecondaryCaptureImageStorage]


class Declined(Unreachable):
    """The peer answered one request with an error. It may still answer others."""


def _identifier(level: str, **keys: str) -> Dataset:
    query = Dataset()
    query.QueryRetrieveLevel = level
    if not all(value.isascii() for value in keys.values()):
        query.SpecificCharacterSet = "ISO_IR 192"
    for keyword, value in keys.items():
        setattr(query, keyword, value)
    return query


class Archive:
    def __init__(self, association: Association, own_ae_title: str) -> None:
        self._association = association
        self._own_ae_title = own_ae_title
        accepted = {context.abstract_syntax for context in association.accepted_contexts}
        self.finds, self.moves = FIND in accepted, MOVE in accepted
        self.gets = GET in accepted and any(context.as_scp for context in association.accepted_contexts)

    def find(self, level: str, **keys: str) -> list[Dataset]:
        """Empty keys are asked for, and the others must match."""
        if not self.finds:
            raise Declined("It does not offer C-FIND.")
        matches: list[Dataset] = []
        for status, match in self._open().send_c_find(_identifier(level, **keys), FIND):
            if _checked(status, "C-FIND") == "Pending":
                if match is None or len(matches) == MOST_MATCHES:
                    self._association.abort()
                    raise Unreachable(f"It answered C-FIND with an unreadable match, or with over {MOST_MATCHES}.")
                matches.append(match)
        return matches

    def fetch(self, study_uid: str, series_uid: str) -> int:
        """Returns how many images were sent: to our store handler by C-GET, or else to our listener by C-MOVE."""
        series = _identifier("SERIES", StudyInstanceUID=study_uid, SeriesInstanceUID=series_uid)
        if self.gets:
            service, responses = "C-GET", self._open().send_c_get(series, GET)
        elif self.moves:
            service, responses = "C-MOVE", self._open().send_c_move(series, self._own_ae_title, MOVE)
        else:
            raise Declined("It offers neither C-GET nor C-MOVE.")
        *pending, status = (status for status, _ in responses)
        if status.get("Status") == _UNKNOWN_DESTINATION:
            raise Declined(f"It does not know {self._own_ae_title} as a destination for C-MOVE.")
        _checked(status, service)
        if status.get("NumberOfFailedSuboperations"):
            raise Declined(f"It could not send every image of a {service}.")
        # The last response need not carry the counts.
        kinds = "Completed", "Warning", "Remaining"
        return max(sum(int(s.get(f"NumberOf{k}Suboperations") or 0) for k in kinds) for s in (*pending, status))

    def _open(self) -> Association:
        if not self._association.is_established:
            raise Unreachable("The connection broke off.")
        return self._association


def _checked(status: Dataset, service: str) -> str:
    if "Status" not in status:
        raise Unreachable(f"It broke off a {service}, or did not answer it. Check that it allows us to use {service}.")
    category = code_to_category(status.Status)
    if category not in ("Success", "Pending", "Warning"):
        raise Declined(f"It answered {service} with status 0x{status.Status:04X}.")
    return category


@contextmanager
def open_archive(settings: Settings, peer: Peer, handlers: Sequence[Any] = ()) -> Iterator[Archive]:
    contexts = [build_context(model, UNCOMPRESSED) for model in (FIND, MOVE)]
    options: dict[str, Any] = {}
    if peer.c_get:
        # One context per syntax, so that the peer can send each image as it holds it. The limit is 128 contexts.
        contexts += [build_context(GET, UNCOMPRESSED)]
        contexts += [build_context(sop_class, syntax) for sop_class in _CLASSES for syntax in TRANSFER_SYNTAXES]
        roles = [build_role(sop_class, scp_role=True) for sop_class in _CLASSES]
        options = {"roles": roles, "handlers": handlers}
    with associate(settings, peer, contexts, **options) as association:
        yield Archive(association, settings.listener.ae_title)
