"""An association that we open with a peer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pydicom import uid
from pynetdicom.association import Association
from pynetdicom.pdu_primitives import SCP_SCU_RoleSelectionNegotiation
from pynetdicom.presentation import PresentationContext

from chestnode.daemon.config import Peer, Settings
from chestnode.daemon.dimse import tls
from chestnode.daemon.dimse.entity import LARGEST_PDU_BYTES, application_entity
from chestnode.daemon.dimse.tuning import TUNING, keep_responses
from chestnode.daemon.errors import StartError

UNCOMPRESSED: list[str | uid.UID] = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]


class Unreachable(Exception):
    """The peer is away, busy or not letting us in. The text names no patient."""


@contextmanager
def associate(
    settings: Settings,
    peer: Peer,
    contexts: list[PresentationContext],
    roles: Sequence[SCP_SCU_RoleSelectionNegotiation] = (),
    handlers: Sequence[Any] = (),
) -> Iterator[Association]:
    """It is not established if the peer accepts none of the contexts."""
    try:
        tls_args = (tls.context(settings.tls, server_side=False), peer.tls_name or peer.host) if peer.tls else None
        association = application_entity(settings.listener).associate(
            peer.host,
            peer.port,
            contexts,
            peer.ae_title,
            LARGEST_PDU_BYTES,
            tls_args=tls_args,
            ext_neg=[*roles],
            evt_handlers=[TUNING, *handlers],
        )
    except StartError as error:
        raise Unreachable(str(error)) from None
    except (OSError, UnicodeError) as error:
        raise Unreachable(f"Its host {peer.host} cannot be looked up.") from error
    if association.is_rejected:
        ours = settings.listener.ae_title
        raise Unreachable(f"It rejects us. Check that it is called {peer.ae_title}, and that it knows {ours}.")
    if not association.is_established and not association.rejected_contexts:
        hint = f" Check that each end trusts the other, and that its certificate names {peer.tls_name or peer.host}."
        raise Unreachable(f"No DICOM answer from {peer.host}:{peer.port}.{hint * peer.tls}")
    keep_responses(association)
    try:
        yield association
    finally:
        association.release()
