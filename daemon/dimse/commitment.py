"""Storage Commitment Push Model, as its user."""

import time
from collections.abc import Callable, Collection

from pydicom import Dataset, uid
from pynetdicom import build_context, evt

from chestnode.daemon.config import Peer, Settings
from chestnode.daemon.dimse.association import UNCOMPRESSED, Unreachable, associate
from chestnode.daemon.dimse.entity import VERIFICATION
from chestnode.pipelines.imaging.instances import items, text

COMMITMENT = uid.UID("1.2.840.10008.1.20.1")
_WELL_KNOWN_INSTANCE = uid.UID("1.2.840.10008.1.20.1.1")
LINGER_SECONDS = 1
"""A peer may answer on the same association while that is open. Otherwise it calls the listener."""

Answered = Callable[[str, Collection[str], Collection[str]], None]
"""Is told a transaction's UID, and the instances that are kept and that are not."""


def ask(settings: Settings, peer: Peer, transaction_uid: str, cited: list[Dataset], answered: Answered) -> bool:
    """Returns whether the peer offers the service."""
    request = Dataset()
    request.TransactionUID, request.ReferencedSOPSequence = transaction_uid, cited
    contexts = [build_context(sop_class, UNCOMPRESSED) for sop_class in (VERIFICATION, COMMITMENT)]
    handlers = [(evt.EVT_N_EVENT_REPORT, on_report, [answered])]
    with associate(settings, peer, contexts, handlers=handlers) as association:
        if COMMITMENT not in {context.abstract_syntax for context in association.accepted_contexts}:
            return False
        status = association.send_n_action(request, 1, COMMITMENT, _WELL_KNOWN_INSTANCE)[0].get("Status")
        if status != 0:
            raise Unreachable("It did not take the request for storage commitment. Check that it knows our address.")
        time.sleep(LINGER_SECONDS)
        return True


def on_report(event: evt.Event, answered: Answered) -> tuple[int, None]:
    report = event.event_information
    kept, lost = (
        {text(item, "ReferencedSOPInstanceUID") for item in items(report, keyword)}
        for keyword in ("ReferencedSOPSequence", "FailedSOPSequence")
    )
    answered(text(report, "TransactionUID"), kept, lost)
    return 0, None
