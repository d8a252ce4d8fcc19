"""Empties the outbox towards one peer."""

from contextlib import closing
from pathlib import Path
from threading import Event

import structlog
from pydicom import Dataset, dcmread

from chestnode.daemon.config import Peer
from chestnode.daemon.dimse.association import Unreachable
from chestnode.daemon.dimse.sender import Answer, store
from chestnode.daemon.reports.names import SR_FILE, SUMMARY_FILE
from chestnode.daemon.reports.sr_classes import SR_CLASSES, recast
from chestnode.daemon.store.outbox import Outbox, Parcel
from chestnode.daemon.store.spool import Spool

log = structlog.get_logger()


def deliver(outbox: Outbox, spool: Spool, own_ae_title: str, name: str, peer: Peer, stopping: Event) -> None:
    """Send what is due, one study per association."""
    while not stopping.is_set() and (parcels := outbox.due(name)):
        try:
            _send(outbox, spool, own_ae_title, name, peer, parcels)
        except Unreachable as error:
            wait_seconds = outbox.postpone(name, str(error), parcels[0])
            log.warning("peer is away", peer=name, reason=str(error), retry_in_seconds=wait_seconds)
            return


def _send(outbox: Outbox, spool: Spool, own_ae_title: str, name: str, peer: Peer, parcels: list[Parcel]) -> None:
    # An SR cites the revision before it as the peer stored that, so each revision waits for the answers to the last.
    parcels = [parcel for parcel in parcels if parcel.revision == parcels[0].revision]
    folder, last_class = (
        spool.results(parcels[0].study_uid, parcels[0].revision),
        outbox.last_sr_class(name, parcels[0]),
    )
    objects = [_forms(folder / parcel.file, peer, last_class) for parcel in parcels]
    with closing(store(own_ae_title, peer, objects, lambda index: outbox.is_pending(parcels[index]))) as replies:
        for parcel, (answer, detail, sop_class) in zip(parcels, replies, strict=False):
            if answer is Answer.STORED and sop_class:
                outbox.sent(parcel, sop_class)
                log.info("sent", study=parcel.study_id, peer=name, file=parcel.file, sop_class=sop_class.name)
            elif answer is Answer.BROKE_OFF and parcel.file == SUMMARY_FILE:
                # A peer that hangs up on the first file is taken to be away. On a later one, it objects to that file.
                raise Unreachable(detail)
            elif answer is not Answer.WITHDRAWN:
                outbox.declined(parcel, detail, final=answer is Answer.UNSUPPORTED)
                log.warning("not stored", study=parcel.study_id, peer=name, file=parcel.file, reason=detail)


def _forms(path: Path, peer: Peer, predecessor_class: str | None) -> list[Dataset]:
    """The file in each class in which it may be sent, best first."""
    try:
        if path.name == SR_FILE:
            return [recast(path.read_bytes(), SR_CLASSES[name], predecessor_class) for name in peer.sr_classes]
        dataset = dcmread(path)
        return [dataset] if dataset.SOPClassUID else []
    except Exception:  # However a file is damaged, it must not hold up those behind it.
        return []
