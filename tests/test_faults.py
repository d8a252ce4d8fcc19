"""Faults of the disk, with the node's parts in this process."""

from contextlib import closing
from pathlib import Path

import pytest

from chestnode.daemon.config import Peer, Settings
from chestnode.daemon.demo.harness import free_port, receiver
from chestnode.daemon.dimse.sender import Answer, store
from chestnode.daemon.store.arrivals import Arrivals
from chestnode.daemon.store.history import History
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.listing import list_studies
from chestnode.daemon.store.spool import Spool
from chestnode.daemon.store.studies import ATTEMPTS, Studies
from chestnode.daemon.work.dispatch import Dispatcher
from chestnode.daemon.work.intake import Intake
from chestnode.daemon.work.past import Past
from chestnode.daemon.work.pool import Worker
from chestnode.daemon.work.searches import Searches
from tests import samples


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
    film, peer = samples.film(), Peer(port=free_port())
    (tmp_path / "damaged").write_text("no DICOM")
    with receiver(peer.ae_title, peer.port, [film.SOPClassUID]):
        answers = list(store("US", peer, [tmp_path / "damaged", tmp_path / "gone", *samples.save(tmp_path, film)]))
    assert [answer for answer, _ in answers] == [Answer.UNSUPPORTED, Answer.UNSUPPORTED, Answer.STORED]
