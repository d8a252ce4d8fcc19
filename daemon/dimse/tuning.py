"""All that relies on pynetdicom's insides. setup.cfg pins its version for this."""

import queue
import select
import socket
import ssl
import struct
import threading
from contextlib import suppress
from functools import partial
from typing import Any

import structlog
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.service_class import StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class

from chestnode.daemon import metrics
from chestnode.daemon.dimse.entity import LARGEST_PDU_BYTES

log = structlog.get_logger()

TOLERATED_PDU_BYTES = 64 << 20
"""Some senders ignore the size that was negotiated."""
SOCKET_WAIT_SECONDS, MESSAGE_WAIT_SECONDS = 0.002, 0.01
RESPONSE_BYTES = 256
"""A PDU of this size holds a response with the longest UIDs."""
_WHOLE_COMMAND = b"\x03"


def _tune(event: evt.Event) -> None:
    connection = event.assoc.dul.socket
    assert connection and connection.socket
    # pynetdicom's own timers do not run while it waits in the middle of a PDU.
    connection.socket.settimeout(event.assoc.network_timeout)
    # Otherwise each small message waits some 40 ms for the acknowledgement of the one before.
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # pynetdicom reads 4 kB at a time and polls every millisecond.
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
    is_event, put, kill = dul._is_transport_event, messages.put, association.kill
    contexts = {context.context_id: context.abstract_syntax for context in association.accepted_contexts}

    def wait_for_event() -> bool:
        if dul.socket and dul.event_queue.empty() and not dul.socket.ready:
            with suppress(OSError, ValueError, TypeError):  # It has been closed.
                select.select([dul.socket.socket], [], [], SOCKET_WAIT_SECONDS)  # type: ignore[type-var]
        return is_event()

    def serve(item: Any) -> None:
        context_id, message = item
        sop_class = contexts.get(context_id)
        plain = isinstance(message, C_STORE) and sop_class and message.AffectedSOPClassUID == sop_class
        if plain and issubclass(uid_to_service_class(f"{sop_class}"), StorageServiceClass):
            dul._idle_timer.stop()  # However long the disk takes, it is not the peer that is idle.
            association._serve_request(message, context_id)
            dul._idle_timer.restart()
        else:
            put(item)

    def next_message(block: bool = False) -> Any:
        with suppress(queue.Empty):
            return messages.get(timeout=association.dimse_timeout if block else MESSAGE_WAIT_SECONDS)
        return None, None

    def kill_from_outside() -> None:
        """It waits for the provider's thread. After an abort in there, the association's own thread calls it again."""
        if threading.current_thread() is not dul:
            kill()

    _answer_quickly(association)
    dul._run_loop_delay, association.kill = 0, kill_from_outside  # type: ignore[method-assign]
    dul._is_transport_event, messages.put, association.dimse.get_msg = wait_for_event, serve, next_message  # type: ignore[method-assign,assignment]


def store_response(answer: C_STORE) -> bytes:
    """The command set of a bare status. pynetdicom builds it as a dataset, and encodes that twice."""

    def element(number: int, value: bytes) -> bytes:
        return struct.pack("<HHI", 0, number, len(value) + len(value) % 2) + value + bytes(len(value) % 2)

    numbers = {0x0100: 0x8001, 0x0120: answer.MessageIDBeingRespondedTo, 0x0800: 0x0101, 0x0900: answer.Status}
    command = element(0x0002, f"{answer.AffectedSOPClassUID}".encode("latin-1"))
    command += b"".join(element(number, struct.pack("<H", value)) for number, value in numbers.items())
    command += element(0x1000, f"{answer.AffectedSOPInstanceUID}".encode("latin-1"))
    return element(0x0000, struct.pack("<I", len(command))) + command


def _answer_quickly(association: Association) -> None:
    send_msg, longest = association.dimse.send_msg, association.dimse.maximum_pdu_size

    def send(primitive: Any, context_id: int) -> None:
        if isinstance(primitive, C_STORE) and primitive.Status == 0 and not 0 < longest < RESPONSE_BYTES:
            data = P_DATA()
            data.presentation_data_value_list.append((context_id, _WHOLE_COMMAND + store_response(primitive)))
            association.dul.send_pdu(data)
        else:
            send_msg(primitive, context_id)

    association.dimse.send_msg = send  # type: ignore[method-assign]


def _free_place(event: evt.Event) -> None:
    """A port check that connects and leaves would count as an association while pynetdicom waits for its request."""
    if event.assoc.requestor.primitive is None:
        event.assoc.dul.to_user_queue.put(None)  # type: ignore[arg-type]


def keep_responses(association: Association) -> None:
    """Stop pynetdicom's reactor from taking messages, since no peer sends us a request that we did not ask for.

    When one request closely follows another, the reactor may wake although it was told to pause. It then takes a
    response and drops it: a C-FIND loses a match, or waits until it times out. The reactor is the one caller that
    does not block.
    """
    next_message = association.dimse.get_msg
    association.dimse.get_msg = lambda block=False: next_message(True) if block else (None, None)  # type: ignore[method-assign]


FREEING = (evt.EVT_CONN_CLOSE, _free_place)
HASTENING = (evt.EVT_ESTABLISHED, _hasten)
TUNING = (evt.EVT_CONN_OPEN, _tune)
