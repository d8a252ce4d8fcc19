"""Empties the outbox towards one peer, and has the peer commit to what it got."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import structlog
from pydicom import Dataset, dcmread, uid

from chestnode.daemon.config import Live, Peer
from chestnode.daemon.dimse import commitment
from chestnode.daemon.dimse.association import Unreachable
from chestnode.daemon.dimse.sender import Answer, Reply, store
from chestnode.daemon.metrics import STAGE_SECONDS
from chestnode.daemon.reports.names import SR_FILE, SUMMARY_FILE, Citation
from chestnode.daemon.reports.outgoing import SR_CLASSES, as_sent, citation, recast
from chestnode.daemon.store.commitments import Commitments
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.outbox import Outbox, Parcel
from chestnode.daemon.store.spool import Spool

log = structlog.get_logger()


class Courier:
    """For the peer of one name, with whatever settings that has at the moment."""

    def __init__(self, name: str, live: Live, ledger: Ledger, spool: Spool) -> None:
        self._name = name
        self._live = live
        self._outbox = Outbox(ledger)
        self._commitments = Commitments(ledger)
        self._spool = spool

    def deliver(self, stopped: Callable[[], bool]) -> None:
        """Send what is due, one study per association."""
        while (peer := self._live.settings.destinations.get(self._name)) and not stopped():
            if not (parcels := self._outbox.due(self._name)):
                return
            try:
                self._send(peer, parcels)
            except Unreachable as error:
                wait_seconds = self._outbox.postpone(self._name, str(error), parcels[0])
                log.warning("peer is away", peer=self._name, reason=str(error), retry_in_seconds=wait_seconds)
                return

    def confirm(self) -> None:
        """Ask for the commitments that are due."""
        settings = self._live.settings
        peer, cited = settings.committers.get(self._name), {}
        for row in self._commitments.due(self._name) if peer else ():
            path = self._spool.results(row.study_uid, row.revision) / row.file
            if uids := (row.sop_class_uid, row.sop_uid) if row.sop_class_uid and row.sop_uid else _stored_uids(path):
                cited[row.id] = citation(*uids)
            else:
                self._commitments.waive([row.id])
        if peer and cited:
            transaction_uid = uid.generate_uid()
            self._commitments.asking({n: item.ReferencedSOPInstanceUID for n, item in cited.items()}, transaction_uid)
            try:
                if not commitment.ask(settings, peer, transaction_uid, [*cited.values()], self._commitments.answered):
                    self._commitments.waive(list(cited))
            except Unreachable as error:
                log.warning("storage commitment could not be asked for", peer=self._name, reason=str(error))

    def _send(self, peer: Peer, parcels: list[Parcel]) -> None:
        folder, outbox = self._spool.results(parcels[0].study_uid, parcels[0].revision), self._outbox
        objects = {parcel: _forms(folder / parcel.file, peer, outbox.predecessor(parcel)) for parcel in parcels}
        for parcel in [parcel for parcel, forms in objects.items() if not forms]:
            outbox.unreadable(parcel)
            del objects[parcel]
        readable = list(objects)
        replies = store(self._live.settings, peer, list(objects.values()), lambda n: outbox.is_wanted(readable[n]))
        with closing(replies):
            for parcel, reply in zip(readable, replies, strict=False):
                self._note(parcel, reply)

    def _note(self, parcel: Parcel, reply: Reply) -> None:
        outbox, facts = self._outbox, {"study": parcel.study_id, "peer": self._name, "file": parcel.file}
        if stored := reply.stored:
            uids = Citation(stored.SeriesInstanceUID, stored.SOPClassUID, stored.SOPInstanceUID)
            outbox.sent(parcel, uids, time.time() + self._live.settings.storage.commitment_seconds)
            log.info("sent", **facts)
            if parcel.file == SUMMARY_FILE:
                STAGE_SECONDS.labels("delivery").observe(time.time() - parcel.queued_at)
        # A peer that hangs up is taken to be away, unless it has shown that it objects to this file alone.
        elif reply.answer is Answer.BUSY or (reply.answer is Answer.BROKE_OFF and not outbox.has_taken_others(parcel)):
            outbox.stalled(parcel)
            raise Unreachable(reply.detail)
        elif reply.answer is not Answer.WITHDRAWN:
            outbox.declined(parcel, reply.detail, final=reply.answer is Answer.UNSUPPORTED)
            log.warning("not stored", **facts, reason=reply.detail)


def _forms(path: Path, peer: Peer, predecessor: Citation | None) -> list[Dataset]:
    """The file in each class in which it may be sent, best first. Empty if it is gone or damaged."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return []
    try:
        if path.name == SR_FILE:
            return [recast(content, SR_CLASSES[name], predecessor) for name in peer.sr_classes]
        return [result] if (result := as_sent(content)).SOPClassUID else []
    except MemoryError:
        raise
    except Exception:  # However a file is damaged, it must not hold up those behind it.
        return []


def _stored_uids(path: Path) -> tuple[str, str] | None:
    """An older ledger did not note what it sent."""
    with suppress(Exception):
        header = dcmread(path, stop_before_pixels=True)
        return header.SOPClassUID, header.SOPInstanceUID
    return None
