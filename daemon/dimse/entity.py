"""Our application entity, as listener and sender both set it up."""

import socket
import ssl
from functools import partial

import structlog
from pydicom.uid import UID
from pynetdicom import AE, _config, evt

from chestnode.daemon import VERSION, metrics
from chestnode.daemon.config import Listener

log = structlog.get_logger()

VERIFICATION = UID("1.2.840.10008.1.1")
IMPLEMENTATION_CLASS_UID = UID("2.25.215282832280125913450411744024891046568")
LARGEST_PDU_BYTES = 4 << 20
TOLERATED_PDU_BYTES = 64 << 20
"""Some senders ignore the size that was negotiated."""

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


TUNING = (evt.EVT_CONN_OPEN, _tune)
