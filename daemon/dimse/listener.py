"""Answers C-ECHO and C-STORE."""

from collections import defaultdict
from collections.abc import Hashable
from io import BytesIO
from typing import Protocol

import structlog
from pydicom import Dataset, uid
from pynetdicom import build_context, evt, register_uid
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class
from pynetdicom.transport import ThreadedAssociationServer
from sqlalchemy.exc import OperationalError

from chestnode.daemon.config import Settings
from chestnode.daemon.dimse.access import may_connect
from chestnode.daemon.dimse.entity import TUNING, VERIFICATION, application_entity
from chestnode.daemon.logs import describe
from chestnode.pipelines.imaging.decoding import TRANSFER_SYNTAXES
from chestnode.pipelines.imaging.files import IDENTITY, parse
from chestnode.pipelines.imaging.instances import IMAGE_CLASSES

log = structlog.get_logger()

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
ASSOCIATIONS = 32


class Receiver(Protocol):
    def receive(self, association: Hashable, header: Dataset, content: bytes, *, fetched: bool) -> None: ...
    def released(self, association: Hashable) -> None: ...
    def aborted(self, association: Hashable) -> None: ...


def listen(settings: Settings, receiver: Receiver) -> ThreadedAssociationServer:
    entity = application_entity(settings.listener.ae_title)
    entity.maximum_associations = ASSOCIATIONS
    entity.add_supported_context(VERIFICATION)
    server = entity.start_server(
        (settings.listener.host, settings.listener.port),
        block=False,
        evt_handlers=[
            TUNING,
            (evt.EVT_REQUESTED, _negotiate, [settings]),
            (evt.EVT_C_STORE, _store, [receiver, settings.listener.ae_title]),
            (evt.EVT_RELEASED, lambda event: receiver.released(event.assoc)),
            (evt.EVT_ABORTED, lambda event: receiver.aborted(event.assoc)),
        ],
    )
    assert server
    return server


def _negotiate(event: evt.Event, settings: Settings) -> None:
    """Storage is offered only here, to an admitted caller. If this handler fails, nothing can be stored."""
    caller = event.assoc.requestor
    assert caller.primitive
    ae_title = caller.primitive.calling_ae_title.strip()
    if not may_connect(settings.peers.values(), ae_title, caller.address):
        log.warning("caller refused: it is not under [peers]", ae_title=ae_title, address=caller.address)
        # Permanent, by the service user: calling AE title not recognised.
        event.assoc.acse.send_reject(0x01, 0x01, 0x03)
        event.assoc.kill()
        return
    event.assoc.acceptor.supported_contexts = [build_context(VERIFICATION), *_storage(caller.requested_contexts)]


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


def _store(event: evt.Event, receiver: Receiver, own_ae_title: str) -> int:
    originator = getattr(event.request, "MoveOriginatorApplicationEntityTitle", None) or ""
    return store_instance(event, receiver, fetched=originator.strip() == own_ae_title)


def store_instance(event: evt.Event, receiver: Receiver, *, fetched: bool) -> int:
    content = event.encoded_dataset()
    try:
        header = parse(BytesIO(content), IDENTITY)
        receiver.receive(event.assoc, header, content, fetched=fetched)
    except (OSError, OperationalError) as error:
        log.error("could not store an instance", reason=describe(error))
        return OUT_OF_RESOURCES
    except Exception as error:
        log.warning("refused an instance with an unreadable header or unfit UIDs", reason=describe(error))
        return CANNOT_UNDERSTAND
    return SUCCESS
