"""Answers C-ECHO and C-STORE, and takes the answers to our requests for storage commitment."""

import ssl
from collections import defaultdict
from collections.abc import Hashable
from io import BytesIO
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import structlog
from pydicom import Dataset, uid
from pynetdicom import build_context, evt, register_uid
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class
from sqlalchemy.exc import OperationalError

from chestnode.daemon import metrics
from chestnode.daemon.config import Listener, Live
from chestnode.daemon.dimse import tls
from chestnode.daemon.dimse.access import may_connect
from chestnode.daemon.dimse.commitment import COMMITMENT, Answered, on_report
from chestnode.daemon.dimse.entity import HASTENING, TUNING, VERIFICATION, application_entity
from chestnode.daemon.logs import describe
from chestnode.pipelines.imaging.decoding import TRANSFER_SYNTAXES
from chestnode.pipelines.imaging.files import IDENTITY, parse
from chestnode.pipelines.imaging.instances import IMAGE_CLASSES

log = structlog.get_logger()

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
TOO_LARGE = 0xC001


class Inbox(Protocol):
    def receive(
        self, association: Hashable, header: Dataset, content: bytes, *, fetched: bool, caller: str
    ) -> None: ...


class Receiver(Inbox, Protocol):
    def released(self, association: Hashable) -> None: ...
    def aborted(self, association: Hashable) -> None: ...


class Listening:
    """On the plain port, and on the TLS port if there is one."""

    def __init__(self, live: Live, receiver: Receiver, answered: Answered) -> None:
        listener = live.settings.listener
        self._entity = application_entity(listener)
        self._entity.maximum_associations = listener.max_associations
        self._entity.add_supported_context(VERIFICATION)
        handlers: list[Any] = [
            TUNING,
            HASTENING,
            (evt.EVT_REQUESTED, _negotiate, [live]),
            (evt.EVT_CONN_CLOSE, _free_place),
            (evt.EVT_REJECTED, lambda _: metrics.REJECTIONS.inc()),
            *storing(receiver, listener),
            (evt.EVT_N_EVENT_REPORT, on_report, [answered]),
            (evt.EVT_RELEASED, lambda event: receiver.released(event.assoc)),
            (evt.EVT_ABORTED, lambda event: receiver.aborted(event.assoc)),
        ]
        ports: dict[int, Any] = {listener.port: None}
        ports |= {listener.tls_port: tls.Acceptor(live.settings.tls)} if listener.tls_port else {}
        self._servers = [
            self._entity.start_server((listener.host, port), block=False, ssl_context=secure, evt_handlers=handlers)
            for port, secure in ports.items()
        ]

    @property
    def has_callers(self) -> bool:
        return bool(self._entity.active_associations)

    def close(self) -> None:
        """Associations that are open go on."""
        for server in filter(None, self._servers):
            server.shutdown()

    def abort(self) -> None:
        self._entity.shutdown()


def _free_place(event: evt.Event) -> None:
    """A port check that connects and leaves would count as an association while pynetdicom waits for its request."""
    if event.assoc.requestor.primitive is None:
        event.assoc.dul.to_user_queue.put(None)  # type: ignore[arg-type]


def _negotiate(event: evt.Event, live: Live) -> None:
    """Storage is offered only here, to an admitted caller. If this handler fails, nothing can be stored."""
    caller, connection = event.assoc.requestor, event.assoc.dul.socket
    assert caller.primitive and connection
    ae_title, encrypted = caller.primitive.calling_ae_title.strip(), isinstance(connection.socket, ssl.SSLSocket)
    if not may_connect(live.settings.peers.values(), ae_title, caller.address, encrypted=encrypted):
        log.warning(
            "caller refused: it is not under [peers], or must use TLS", ae_title=ae_title, address=caller.address
        )
        metrics.REJECTIONS.inc()
        # Permanent, by the service user: calling AE title not recognised.
        event.assoc.acse.send_reject(0x01, 0x01, 0x03)
        event.assoc.kill()
        return
    commitment = build_context(COMMITMENT)
    commitment.scu_role = commitment.scp_role = True
    offered = [build_context(VERIFICATION), commitment, *_storage(caller.requested_contexts)]
    event.assoc.acceptor.supported_contexts = offered


def _storage(proposed: list[PresentationContext]) -> list[PresentationContext]:
    """Our images in the syntaxes that we decode, so that the sender converts the rest. Anything else in any syntax."""
    offered: dict[uid.UID, list[uid.UID]] = defaultdict(list)
    for context in proposed:
        if context.abstract_syntax and _is_storage(context.abstract_syntax):
            offered[context.abstract_syntax] += [s for s in context.transfer_syntax if s.is_transfer_syntax]
    contexts = []
    for sop_class, syntaxes in offered.items():
        # A secondary capture may be a film, so it is converted too if the sender offers to.
        convertible = sop_class == uid.SecondaryCaptureImageStorage and set(syntaxes) & set(TRANSFER_SYNTAXES)
        others = [] if sop_class in IMAGE_CLASSES or convertible else syntaxes
        contexts.append(build_context(sop_class, [*TRANSFER_SYNTAXES, *others]))
    return contexts


def _is_storage(sop_class: uid.UID) -> bool:
    """Vendors' private classes and retired ones are unknown to pynetdicom, and must be made known to be stored."""
    service = uid_to_service_class(sop_class)
    unknown = service is ServiceClass and (sop_class.is_private or sop_class.startswith("1.2.840.10008.5.1.4.1.1."))
    if unknown and sop_class.is_valid:
        register_uid(sop_class, f"Storage_{sop_class.replace('.', '_')}", StorageServiceClass)
        return True
    return issubclass(service, StorageServiceClass)


def storing(receiver: Inbox, listener: Listener) -> list[Any]:
    """The handlers that take C-STOREs, whether a peer calls us or answers our C-GET."""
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


def _store(event: evt.Event, receiver: Inbox, fetched: bool) -> int:
    content, caller = event.encoded_dataset(), str(event.assoc.remote["ae_title"]).strip()
    try:
        receiver.receive(event.assoc, parse(BytesIO(content), IDENTITY), content, fetched=fetched, caller=caller)
    except (OSError, OperationalError, MemoryError) as error:
        log.error("could not store an instance", reason=describe(error))
        return OUT_OF_RESOURCES
    except Exception as error:
        log.warning("refused an instance with an unreadable header or unfit UIDs", reason=describe(error))
        return CANNOT_UNDERSTAND
    return SUCCESS
