"""What expires, what never does, and storage commitment."""

import time

import pytest
from sqlalchemy import update

from chestnode.daemon.config import Settings
from chestnode.daemon.demo.harness import wait_for
from chestnode.daemon.node import Node as Parts
from chestnode.daemon.store import schema
from chestnode.daemon.store.commitments import Commitments
from chestnode.daemon.store.listing import list_studies
from tests import samples
from tests.programs import Node, Orthanc, http
from tests.test_ledger import FILES, STORED, Books

SECOND = 1 / 86_400


def left(data_dir):
    return {str(path.relative_to(data_dir)) for path in data_dir.glob("*/1.2/**/*.*")}


@pytest.mark.parametrize(
    ("fate", "days", "lost"),
    [
        ("committed", 29, []),
        ("committed", 31, ["spool", "sc-01"]),
        ("committed", 731, ["spool", "history", "results"]),
        ("not committed", 731, ["spool"]),
        ("refused commitment", 731, ["spool"]),
        ("kept here", 31, ["spool"]),
        ("one refused", 31, ["spool"]),
        ("waiting", 731, []),
        ("failed", 731, []),
    ],
)
def test_what_is_left_after_so_many_days(tmp_path, fate, days, lost):
    books = Books(tmp_path)
    books.analyse([] if fate == "kept here" else FILES)
    for parcel in books.due():
        if "commit" in fate or (fate, parcel.file) == ("one refused", FILES[0]):
            books.outbox.sent(parcel, STORED)
        elif fate in ("failed", "one refused"):
            books.outbox.declined(parcel, "No.", final=True)
    with books.ledger.transaction() as connection:
        connection.execute(update(schema.outbox).values(queued_at=0))
        connection.execute(update(schema.history).values(record="r", examined=True))
    commitments = Commitments(books.ledger)
    commitments.asking({row.id: row.sop_uid for row in commitments.due("pacs")}, "7")
    commitments.answered("7", *([STORED.sop_uid] * (fate == answer) for answer in ("committed", "refused commitment")))
    node = Parts(Settings(data_dir=tmp_path, peers={"pacs": {"results": True}}), books.ledger, running=False)
    image = node.spool.instance("1.2", node.spool.write_instance("1.2", b""))
    image.rename(image.with_stem("a"))
    node.spool.write_record("1.2", "r", b"")
    node.spool.write_results("1.2", 1, dict.fromkeys([*FILES, "findings.json"], b""))
    with books.ledger.transaction() as connection:
        connection.execute(update(schema.studies).values(touched_at=time.time() - days * 86_400))
    before = left(tmp_path)
    node.retention.sweep(lambda: False)
    assert left(tmp_path) == {name for name in before if not any(part in name for part in lost)}
    assert (list_studies(books.ledger) == []) == ("history" in lost)


def test_results_expire_once_orthanc_has_committed_and_a_lost_one_is_sent_again(tmp_path):
    storage = f"least_free_gb = 0\nimage_days = {SECOND}\nresult_days = {SECOND}\ncommitment_seconds = 3"
    prior, film = samples.course(None, None)
    with Node(tmp_path, storage=storage) as node, Orthanc(tmp_path / "orthanc", node.peer_port, node.port) as pacs:
        node.store(prior)
        node.findings(prior)
        (report,) = pacs.find("Instance", Modality="SR")
        http(pacs.http_port, f"/instances/{report}", method="DELETE")
        results = node.data_dir / "results" / prior.StudyInstanceUID / "1"
        wait_for(lambda: not (results / "sc-01.dcm").exists(), "the results to expire", 60)
        story = [
            event["action"] for event in node.audit() if "sr.dcm" in event["detail"] or "results" in event["detail"]
        ]
        assert story[:4] == ["sent", "lost", "sent", "committed"]
        assert pacs.find("Instance", Modality="SR") == [report]
        assert not (node.data_dir / "spool" / prior.StudyInstanceUID).exists()

        node.store(film)
        assert node.course(film) == samples.study_uids(prior, film)
        assert "have expired" in node.command("resend", prior.StudyInstanceUID, status=1)
        node.command("retry", prior.StudyInstanceUID)
        assert node.findings(prior, 2)["status"] == "analysed"
