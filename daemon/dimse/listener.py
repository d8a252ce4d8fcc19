"""Answers C-ECHO and C-STORE, and takes the answers to our requests for storage commitment."""

import ssl
from collections import defaultdict
from collections.abc import Hashable
from typing import Any, Protocol

import structlog
from pydicom import uid
from pynetdicom import build_context, evt, register_uid
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class

from chestnode.daemon import metrics
from chestnode.daemon.config import Live
from chestnode.daemon.dimse import tls
from chestnode.daemon.dimse.access import may_connect
from chestnode.daemon.dimse.commitment import COMMITMENT, Answered, on_report
from chestnode.daemon.dimse.entity import VERIFICATION, application_entity
from chestnode.daemon.dimse.storing import Inbox, storing
from chestnode.daemon.dimse.tuning import FREEING, HASTENING, TUNING
from chestnode.pipelines.imaging.decoding import TRANSFER_SYNTAXES
from chestnode.pipelines.imaging.instances import IMAGE_CLASSES

log = structlog.get_logger()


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
            FREEING,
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
