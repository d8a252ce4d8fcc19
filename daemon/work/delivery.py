"""Empties the outbox towards one peer."""

from threading import Event

import structlog

from chestnode.daemon.config import Peer
from chestnode.daemon.dimse.association import Unreachable
from chestnode.daemon.dimse.sender import Answer, store
from chestnode.daemon.store.outbox import Outbox
from chestnode.daemon.store.spool import Spool

log = structlog.get_logger()


def deliver(outbox: Outbox, spool: Spool, own_ae_title: str, name: str, peer: Peer, stopping: Event) -> None:
    """Send what is due, one study per association."""
    while not stopping.is_set() and (parcels := outbox.due(name)):
        paths = [spool.results(parcel.study_uid, parcel.revision) / parcel.file for parcel in parcels]
        answers = store(own_ae_title, peer, paths, lambda index: outbox.is_pending(parcels[index]))
        try:
            for parcel, (answer, detail) in zip(parcels, answers, strict=True):
                if answer is Answer.STORED:
                    outbox.sent(parcel)
                    log.info("sent", study=parcel.study_id, peer=name, file=parcel.file)
                elif answer is not Answer.WITHDRAWN:
                    outbox.declined(parcel, detail, final=answer is Answer.UNSUPPORTED)
                    log.warning("not stored", study=parcel.study_id, peer=name, file=parcel.file, reason=detail)
        except Unreachable as error:
            wait_seconds = outbox.postpone(name, str(error), parcels[0])
            log.warning("peer is away", peer=name, reason=str(error), retry_in_seconds=wait_seconds)
            return
