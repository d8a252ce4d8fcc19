"""C-ECHO and C-STORE towards a peer."""

from collections.abc import Callable, Container, Generator, Iterable, Sequence
from contextlib import AbstractContextManager
from enum import Enum, auto
from typing import NamedTuple

from pydicom import Dataset, uid
from pynetdicom import build_context
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from chestnode.daemon.config import Peer, Settings
from chestnode.daemon.dimse.association import UNCOMPRESSED, Unreachable, associate
from chestnode.daemon.dimse.entity import VERIFICATION

_CLASS_REFUSED = (0x0118, 0x0122)
"""No such SOP class, and SOP class not supported. Statuses A8xx and A9xx say the same."""


class Answer(Enum):
    STORED = auto()
    ERROR = auto()
    BUSY = auto()
    BROKE_OFF = auto()
    UNSUPPORTED = auto()
    WITHDRAWN = auto()


class Reply(NamedTuple):
    answer: Answer
    detail: str = ""
    stored: Dataset | None = None
    """The form in which the object was stored."""


def echo(settings: Settings, peer: Peer) -> None:
    with _association(settings, peer, [VERIFICATION]) as association:
        if not association.is_established or association.send_c_echo().get("Status") != 0:
            raise Unreachable("It accepts a connection, but does not answer C-ECHO.")


def store(
    settings: Settings,
    peer: Peer,
    objects: Sequence[Sequence[Dataset]],
    still_wanted: Callable[[int], bool] = lambda _: True,
) -> Generator[Reply, None, None]:
    """Send uncompressed objects on one association, and yield the reply to each as it comes, until one breaks it off.

    Each object is given in the forms that it may take, best first. `still_wanted` is asked about each object, by its
    index, at the last moment.
    """
    classes = {form.SOPClassUID for forms in objects for form in forms}
    with _association(settings, peer, {VERIFICATION, *classes}) as association:
        accepted = {context.abstract_syntax for context in association.accepted_contexts}
        for index, forms in enumerate(objects):
            reply = _store_best(association, forms, accepted) if still_wanted(index) else Reply(Answer.WITHDRAWN)
            yield reply
            if reply.answer is Answer.BROKE_OFF:
                return


def _store_best(association: Association, forms: Sequence[Dataset], accepted: Container[uid.UID | None]) -> Reply:
    for form in forms:
        if form.SOPClassUID in accepted and (reply := _store(association, form)).answer is not Answer.UNSUPPORTED:
            return reply
    return Reply(Answer.UNSUPPORTED, f"It does not accept {' or '.join(form.SOPClassUID.name for form in forms)}.")


def _store(association: Association, dataset: Dataset) -> Reply:
    if not association.is_established:
        raise Unreachable("The connection broke off.")
    status = association.send_c_store(dataset).get("Status")
    if status is None:
        return Reply(Answer.BROKE_OFF, "The connection broke off.")
    if status >> 8 == 0xA7:
        return Reply(Answer.BUSY, f"It is out of resources (status 0x{status:04X}).")
    # 0x0111 is "duplicate instance": it has the file from a try whose answer we never saw.
    if code_to_category(status) in ("Success", "Warning") or status == 0x0111:
        return Reply(Answer.STORED, stored=dataset)
    if status in _CLASS_REFUSED or status >> 8 in (0xA8, 0xA9):
        return Reply(Answer.UNSUPPORTED)
    return Reply(Answer.ERROR, f"It answered with status 0x{status:04X}.")


def _association(settings: Settings, peer: Peer, classes: Iterable[uid.UID]) -> AbstractContextManager[Association]:
    return associate(settings, peer, [build_context(sop_class, UNCOMPRESSED) for sop_class in classes])
