"""Our application entity, as listener and sender both set it up."""

import socket
from functools import partial

from pydicom.uid import UID
from pynetdicom import AE, _config, evt

from chestnode.daemon import VERSION

VERIFICATION = UID("1.2.840.10008.1.1")
IMPLEMENTATION_CLASS_UID = UID("2.25.215282832280125913450411744024891046568")
LARGEST_PDU_BYTES = 4 << 20
IDLE_SECONDS = 60
"""An association that is silent for this long is aborted."""

# These handlers describe every message, which is slow, and would put UIDs and query keys into the log.
_config.LOG_HANDLER_LEVEL = "none"
_config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False


def application_entity(ae_title: str) -> AE:
    entity = AE(ae_title)
    entity.implementation_class_uid = IMPLEMENTATION_CLASS_UID
    entity.implementation_version_name = f"CHESTNODE_{VERSION}"[:16]
    entity.maximum_pdu_size = LARGEST_PDU_BYTES
    entity.connection_timeout = 10
    entity.dimse_timeout = entity.network_timeout = IDLE_SECONDS
    return entity


def _tune(event: evt.Event) -> None:
    connection = event.assoc.dul.socket
    assert connection and connection.socket
    # Otherwise each small message waits some 40 ms for the acknowledgement of the one before.
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # pynetdicom reads 4 kB at a time and polls every millisecond. These are its insides, so setup.cfg pins its version.
    event.assoc.dul._run_loop_delay = 0.0002
    connection.recv = partial(_receive, connection.socket)  # type: ignore[method-assign]


def _receive(connection: socket.socket, nr_bytes: int) -> bytearray:
    """Fewer bytes come back if the connection closes."""
    received = bytearray()
    while (wanted := min(nr_bytes - len(received), LARGEST_PDU_BYTES)) and (chunk := connection.recv(wanted)):
        received += chunk
    return received


TUNING = (evt.EVT_CONN_OPEN, _tune)
