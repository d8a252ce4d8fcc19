"""Faults of the disk, with the node's parts in this process."""

import itertools
import time
from contextlib import closing
from pathlib import Path

import pytest

from chestnode.daemon.config import Live, Peer, Settings, Storage
from chestnode.daemon.demo.harness import receiver
from chestnode.daemon.node import Node
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.listing import list_studies
from chestnode.daemon.store.spool import Spool
from chestnode.daemon.store.studies import ATTEMPTS, ATTEMPTS_IF_LOST
from chestnode.daemon.work.delivery import Courier
from chestnode.daemon.work.pool import JobFailed, LocalWorker, WorkerLost
from tests import samples
from tests.programs import free_port
from tests.test_ledger import Books


def node_with_a_film(tmp_path):
    settings = Settings(data_dir=tmp_path, listener={"quiet_seconds": 0}, storage=Storage(least_free_gb=0))
    node, film = Node(settings, Ledger(tmp_path), running=False), samples.film()
    node.intake.receive("association", film, samples.save(tmp_path, film)[0].read_bytes())
    node.intake.released("association")
    return node


def test_a_full_disk_delays_a_study_and_does_not_fail_it(tmp_path, monkeypatch):
    node = node_with_a_film(tmp_path)
    with closing(LocalWorker(1)) as worker:
        with monkeypatch.context() as patch:
            patch.setattr(node.spool, "write_results", lambda *_: Path("/dev/full").write_text("results"))
            for _ in range(ATTEMPTS + 1):
                with pytest.raises(OSError, match="No space"):
                    node.dispatcher.sweep(worker)
        node.dispatcher.sweep(worker)
    assert list_studies(node.ledger)[0].state == "delivered"


@pytest.mark.parametrize(("failure", "tries"), [(JobFailed, ATTEMPTS), (WorkerLost, ATTEMPTS_IF_LOST)])
def test_a_study_is_set_aside_later_if_its_workers_were_killed_from_outside(tmp_path, monkeypatch, failure, tries):
    node, requests, clock = node_with_a_film(tmp_path), [], itertools.count(time.time(), 10)

    def run(request, _):
        requests.append(request)
        raise failure("It went wrong.")

    monkeypatch.setattr(time, "time", lambda: next(clock))
    node.dispatcher.sweep(type("Failing", (), {"warm": True, "run": staticmethod(run)})())
    assert (len(requests), list_studies(node.ledger)[0].state) == (tries, "failed")


def test_a_damaged_result_does_not_hold_up_the_next_and_is_made_anew_after_a_resend(tmp_path):
    books, spool, film, peer = Books(tmp_path), Spool(tmp_path), samples.film(), Peer(port=free_port(), results=True)
    books.analyse(["sc-02.dcm", "sr.dcm", "sc-01.dcm"])
    folder = spool.results("1.2", 1)
    samples.save(folder, film)[0].rename(folder / "sc-01.dcm")
    (folder / "sr.dcm").write_text("no DICOM")
    with receiver(peer.ae_title, peer.port, [film.SOPClassUID]) as received:
        Courier("pacs", Live(Settings(peers={"pacs": peer})), books.ledger, spool).deliver(lambda: False)
    assert (len(received), books["state"], books["problem"].count("gone or damaged")) == (1, "delivered", 2)
    books.add("b")
    assert books.finish(books.studies.claim()) == ("sending", True)
