"""Our application entity, as listener and sender both set it up."""

from pydicom.uid import UID
from pynetdicom import AE, _config

from chestnode.daemon import VERSION
from chestnode.daemon.config import Listener

VERIFICATION = UID("1.2.840.10008.1.1")
IMPLEMENTATION_CLASS_UID = UID("2.25.215282832280125913450411744024891046568")
LARGEST_PDU_BYTES = 4 << 20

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
