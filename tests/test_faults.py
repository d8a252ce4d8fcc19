"""Faults of the disk, with the node's parts in this process."""

from contextlib import closing
from pathlib import Path
from threading import Event

import pytest

from chestnode.daemon.config import Peer, Settings
from chestnode.daemon.demo.harness import receiver
from chestnode.daemon.store.arrivals import Arrivals
from chestnode.daemon.store.history import History
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.listing import list_studies
from chestnode.daemon.store.spool import Spool
from chestnode.daemon.store.studies import ATTEMPTS, Outcome, Studies
from chestnode.daemon.work.delivery import deliver
from chestnode.daemon.work.dispatch import Dispatcher
from chestnode.daemon.work.intake import Intake
from chestnode.daemon.work.past import Past
from chestnode.daemon.work.pool import Worker
from chestnode.daemon.work.searches import Searches
from tests import samples
from tests.programs import free_port
from tests.test_ledger import FINDINGS, Books


def test_a_full_disk_delays_a_study_and_does_not_fail_it(tmp_path, monkeypatch):
    ledger, spool, film = Ledger(tmp_path), Spool(tmp_path), samples.film()
    ledger.migrate()
    spool.prepare()
    intake = Intake(Arrivals(ledger, 0), spool, 0)
    intake.receive("association", film, samples.save(tmp_path, film)[0].read_bytes())
    intake.released("association")
    history = History(ledger)
    past = Past(history, spool)
    dispatcher = Dispatcher(Settings(), Studies(ledger), spool, past, Searches(Settings(), history, past, intake))
    with closing(Worker(2)) as worker:
        with monkeypatch.context() as patch:
            patch.setattr(spool, "write_results", lambda *_: Path("/dev/full").write_text("results"))
            for _ in range(ATTEMPTS + 1):
                with pytest.raises(OSError, match="No space"):
                    dispatcher.sweep(worker)
        dispatcher.sweep(worker)
    assert list_studies(ledger)[0]["state"] == "delivered"


def test_a_damaged_result_does_not_hold_up_the_next(tmp_path):
    books, spool, film, peer = Books(tmp_path), Spool(tmp_path), samples.film(), Peer(port=free_port())
    books.add()
    files = ["sc-02.dcm", "sr.dcm", "sc-01.dcm"]
    books.studies.finish(books.studies.claim(), Outcome(FINDINGS, "", files), {"pacs": peer})
    folder = spool.results("1.2", 1)
    samples.save(folder, film)[0].rename(folder / "sc-01.dcm")
    (folder / "sr.dcm").write_text("no DICOM")
    with receiver(peer.ae_title, peer.port, [film.SOPClassUID]) as received:
        deliver(books.outbox, spool, "US", "pacs", peer, Event())
    assert (len(received), books["state"], books["problem"].count("gone or damaged")) == (1, "delivered", 2)
