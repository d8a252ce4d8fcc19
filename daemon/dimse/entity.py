"""Our application entity, as listener and sender both set it up."""

import queue
import select
import socket
import ssl
from contextlib import suppress
from functools import partial
from typing import Any

import structlog
from pydicom.uid import UID
from pynetdicom import AE, _config, evt
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.service_class import StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class

from chestnode.daemon import VERSION, metrics
from chestnode.daemon.config import Listener

log = structlog.get_logger()

VERIFICATION = UID("1.2.840.10008.1.1")
IMPLEMENTATION_CLASS_UID = UID("2.25.215282832280125913450411744024891046568")
LARGEST_PDU_BYTES = 4 << 20
TOLERATED_PDU_BYTES = 64 << 20
"""Some senders ignore the size that was negotiated."""
SOCKET_WAIT_SECONDS, MESSAGE_WAIT_SECONDS = 0.002, 0.01

# These handlers describe every message, which is slow, and would put UIDs and query keys into the log.
_config.LOG_HANDLER_LEVEL = "none"
_config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False


def application_entity(listener: Listener) -> AE:
    entity = AE(listener.ae_title)
    entity.implementation_class_uid = IMPLEMENTATION_CLASS_UID
    entity.implementation_version_name = f"CHESTNODE_{VERSION}"[:16]
    entity.maximum_pdu_size = LARGEST_PDU_BYTES
    entity.connection_timeout = 10
    entity.dimse_timeout = entity.network_timeout = listener.idle_seconds
    entity.acse_timeout = min(listener.idle_seconds, 30)
    return entity


def _tune(event: evt.Event) -> None:
    connection = event.assoc.dul.socket
    assert connection and connection.socket
    # pynetdicom's own timers do not run while it waits in the middle of a PDU.
    connection.socket.settimeout(event.assoc.network_timeout)
    # Otherwise each small message waits some 40 ms for the acknowledgement of the one before.
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # pynetdicom reads 4 kB at a time and polls every millisecond. These are its insides, so setup.cfg pins its version.
    event.assoc.dul._run_loop_delay = 0.0002
    address = event.address[0]  # type: ignore[attr-defined]
    connection.recv = partial(_receive, connection.socket, address)  # type: ignore[method-assign]


def _receive(connection: socket.socket, address: str, nr_bytes: int) -> bytearray:
    """Fewer bytes come back if the connection closes."""
    if nr_bytes > TOLERATED_PDU_BYTES:
        raise ConnectionAbortedError
    received = bytearray()
    try:
        while (wanted := min(nr_bytes - len(received), LARGEST_PDU_BYTES)) and (chunk := connection.recv(wanted)):
            received += chunk
    except ssl.SSLError as error:
        if not isinstance(error, ssl.SSLEOFError):
            log.warning("TLS failed", address=address, reason=getattr(error, "verify_message", None) or error.reason)
            metrics.REJECTIONS.inc()
        raise
    return received


def _hasten(event: evt.Event) -> None:
    """pynetdicom hands each message from one polling thread to another and back, which takes longer than storing it.

    Here the thread that reads the socket waits on it, and serves a C-STORE itself.
    """
    association = event.assoc
    dul, messages = association.dul, association.dimse.msg_queue
    is_event, put = dul._is_transport_event, messages.put
    contexts = {context.context_id: context.abstract_syntax for context in association.accepted_contexts}

    def wait_for_event() -> bool:
        if dul.socket and dul.event_queue.empty() and not dul.socket.ready:
            with suppress(OSError, ValueError, TypeError):  # It has been closed.
                select.select([dul.socket.socket], [], [], SOCKET_WAIT_SECONDS)  # type: ignore[type-var]
        return is_event()

    def serve(item: Any) -> None:
        context_id, message = item
        sop_class = contexts.get(context_id)
        # Any other request may end in an abort, which waits for this very thread.
        plain = isinstance(message, C_STORE) and sop_class and message.AffectedSOPClassUID == sop_class
        if plain and issubclass(uid_to_service_class(f"{sop_class}"), StorageServiceClass):
            association._serve_request(message, context_id)
            dul._idle_timer.restart()
        else:
            put(item)

    def next_message(block: bool = False) -> Any:
        with suppress(queue.Empty):
            return messages.get(timeout=association.dimse_timeout if block else MESSAGE_WAIT_SECONDS)
        return None, None

    dul._run_loop_delay = 0
    dul._is_transport_event, messages.put, association.dimse.get_msg = wait_for_event, serve, next_message  # type: ignore[method-assign,assignment]


HASTENING = (evt.EVT_ACCEPTED, _hasten)
TUNING = (evt.EVT_CONN_OPEN, _tune)
