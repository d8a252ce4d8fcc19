"""Takes C-STOREs, whether a peer calls us or answers our C-GET."""

from collections.abc import Hashable
from io import BytesIO
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import structlog
from pydicom import Dataset
from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID, PYNETDICOM_IMPLEMENTATION_VERSION, evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from sqlalchemy.exc import OperationalError

from chestnode.daemon import metrics
from chestnode.daemon.config import Listener
from chestnode.daemon.logs import describe
from chestnode.daemon.reports.encoding import element
from chestnode.pipelines.imaging.files import IDENTITY, parse

log = structlog.get_logger()

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
TOO_LARGE = 0xC001


class Inbox(Protocol):
    def receive(
        self, association: Hashable, header: Dataset, content: bytes, *, fetched: bool, caller: str
    ) -> None: ...


def storing(receiver: Inbox, listener: Listener) -> list[Any]:
    """The event handlers."""
    refused: WeakKeyDictionary[Association, int] = WeakKeyDictionary()
    limit_bytes = listener.max_object_mb * 1e6
    for status in (SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND, TOO_LARGE):
        metrics.STORES.labels(f"{status:04X}")  # Prometheus sees no increase in a counter's first value.

    def watch_size(event: evt.Event) -> None:
        """pynetdicom gathers objects in memory. One may reach the limit, and all together twice that."""
        if (size := _gathered_bytes(event.assoc)) > limit_bytes:
            refused.setdefault(event.assoc, TOO_LARGE)
        elif (
            size > limit_bytes / 16 and sum(map(_gathered_bytes, event.assoc.ae.active_associations)) > 2 * limit_bytes
        ):
            refused.setdefault(event.assoc, OUT_OF_RESOURCES)
        if event.assoc in refused and (message := event.assoc.dimse.message):
            message.data_set = BytesIO()

    def store(event: evt.Event) -> int:
        too_large = len(event.encoded_dataset(include_meta=False)) > limit_bytes
        if status := refused.pop(event.assoc, TOO_LARGE * too_large):
            log.warning("refused an object: see listener.max_object_mb")
        else:
            originator = getattr(event.request, "MoveOriginatorApplicationEntityTitle", None) or ""
            with metrics.STAGE_SECONDS.labels("store").time():
                status = _store(event, receiver, event.assoc.is_requestor or originator.strip() == listener.ae_title)
        metrics.STORES.labels(f"{status:04X}").inc()
        return status

    return [(evt.EVT_PDU_RECV, watch_size), (evt.EVT_C_STORE, store)]


def _gathered_bytes(association: Association) -> int:
    gathered = getattr(association.dimse.message, "data_set", None)
    return int(gathered.tell()) if gathered else 0


def as_file(event: evt.Event) -> bytes:
    """The same as `event.encoded_dataset()`, which takes longer over these few elements than we do over the header."""
    request = event.request
    assert isinstance(request, C_STORE)
    meta = b"".join(
        element(keyword, value.encode("latin-1"))
        for keyword, value in (
            ("FileMetaInformationVersion", "\0\1"),
            ("MediaStorageSOPClassUID", f"{request.AffectedSOPClassUID}"),
            ("MediaStorageSOPInstanceUID", f"{request.AffectedSOPInstanceUID}"),
            ("TransferSyntaxUID", event.context.transfer_syntax),
            ("ImplementationClassUID", PYNETDICOM_IMPLEMENTATION_UID),
            ("ImplementationVersionName", PYNETDICOM_IMPLEMENTATION_VERSION),
        )
    )
    length = element("FileMetaInformationGroupLength", len(meta).to_bytes(4, "little"))
    return b"".join((bytes(128), b"DICM", length, meta, event.encoded_dataset(include_meta=False)))


def _store(event: evt.Event, receiver: Inbox, fetched: bool) -> int:
    content, caller = as_file(event), str(event.assoc.remote["ae_title"]).strip()
    try:
        receiver.receive(event.assoc, parse(BytesIO(content), IDENTITY), content, fetched=fetched, caller=caller)
    except (OSError, OperationalError, MemoryError) as error:
        log.error("could not store an instance", reason=describe(error))
        return OUT_OF_RESOURCES
    except Exception as error:
        log.warning("refused an instance with an unreadable header or unfit UIDs", reason=describe(error))
        return CANNOT_UNDERSTAND
    return SUCCESS
