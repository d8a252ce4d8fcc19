"""Archives that answer within the standard, but not as Orthanc does."""

import copy
import threading
import time
from functools import partial

import pytest
from pydicom import Dataset
from pynetdicom import build_context

from chestnode.daemon.config import Peer, Settings
from chestnode.daemon.dimse.archive import FIND, open_archive
from chestnode.daemon.dimse.association import associate
from tests.field_reports import reported
from tests.programs import Node, Orthanc, free_port
from tests.samples import course, edited, study_uids
from tests.scripted_archive import scripted_archive

WAIT_SECONDS = 4


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    settings = {"quiet_seconds": 0, "extra": f"priors.wait_seconds = {WAIT_SECONDS}", "peer_extra": "priors = true"}
    with Node(tmp_path_factory.mktemp("node"), **settings) as node:
        node.wait_until_ready()
        yield node


@pytest.fixture
def archive(node, monkeypatch):
    return partial(scripted_archive, node.peer_port, monkeypatch=monkeypatch)


@pytest.mark.parametrize("forwarded_meanwhile", [False, True])
@reported("N4")
def test_unmarked_moves_are_told_from_forwarding_by_counting(node, archive, forwarded_meanwhile):
    prior, film = course(None, None)

    def move():
        for _ in range(1 + forwarded_meanwhile):
            node.store(prior)
        time.sleep(1)

    with archive([prior, film], move) as received:
        node.store(film)
        assert node.course(film) == study_uids(prior, film)
        node.reaches(prior.StudyInstanceUID, "delivered" if forwarded_meanwhile else "skipped")
    assert (prior.StudyInstanceUID in {result.StudyInstanceUID for result in received}) == forwarded_meanwhile


def test_a_study_that_is_forwarded_while_its_fetch_hangs_is_reported_on_time(node, archive):
    prior, film = course(None, None)
    over = threading.Event()
    with archive([prior, film], lambda: (node.store(prior), over.wait(50))):
        node.store(film)
        started = time.monotonic()
        assert "in time" in node.findings(prior)["withheld"]["cxr.progression"]
        assert time.monotonic() - started < WAIT_SECONDS + 20
        node.findings(film)
        over.set()


def test_a_move_that_delivers_nothing_is_not_taken_for_a_patient_without_priors(node, archive):
    prior, film = course(None, None)
    with archive([prior, film], lambda: None):
        node.store(film)
        assert "did not send them" in node.findings(film)["withheld"]["cxr.progression"]


def test_an_archive_may_add_its_own_issuer_to_its_answers(node, archive):
    prior, film, not_yet_listed = course(None, None, None)
    listed = [edited(copy.deepcopy(image), IssuerOfPatientID="DEFAULT") for image in (prior, film)]
    with archive(listed, partial(node.store, prior)):
        node.store(film)
        assert node.course(film) == study_uids(prior, film)
        node.store(not_yet_listed)
        assert node.course(not_yet_listed) == study_uids(prior, film, not_yet_listed)


def test_a_correction_that_is_only_in_the_archives_database_still_ends_the_comparison(node, archive):
    misfiled, second, third = course(None, None, None)
    listed = [copy.deepcopy(misfiled), second, third]
    with archive(listed, partial(node.store, misfiled)):
        node.store(second)
        assert node.course(second) == study_uids(misfiled, second)
        listed[0].PatientID = "RIGHTFUL"
        node.store(third)
        assert node.course(third) == study_uids(second, third)
        assert node.course(second, revision=2) == study_uids(second)


def test_no_match_is_lost_when_pynetdicoms_reactor_wakes_during_a_query(monkeypatch):
    films, peer = course(None, None, None), Peer(port=free_port())
    query = edited(Dataset(), QueryRetrieveLevel="STUDY", StudyInstanceUID="")
    with (
        scripted_archive(peer.port, films, None, monkeypatch),
        associate(Settings(), peer, [build_context(FIND)]) as association,
    ):
        association.dimse_timeout = 3
        responses = association.send_c_find(query, FIND)
        association._reactor_checkpoint.set()
        time.sleep(0.5)
        assert [match.StudyInstanceUID for _, match in responses if match] == study_uids(*films)


@reported("N5")
def test_no_more_contexts_are_proposed_than_dicom_allows(tmp_path):
    peer = Peer(port=free_port())
    with Orthanc(tmp_path, peer.port), open_archive(Settings(), peer) as archive:
        assert (archive.gets, archive.finds) == (True, True)
