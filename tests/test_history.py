"""A running node that compares with what it remembers, and has no archive to ask."""

import shutil

import pytest
from pydicom import uid

from chestnode.daemon.demo.harness import receiver, wait_for
from tests import samples
from tests.programs import Node
from tests.samples import course, edited


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Node(tmp_path_factory.mktemp("node")) as node:
        yield node


@pytest.fixture
def pacs(node):
    with receiver("ORTHANC", node.peer_port) as received:
        yield received


def test_films_sent_together_newest_first_are_each_reported_once_in_their_order(node, pacs):
    films = course(None, None, None)
    node.store(*films[::-1])
    for count, film in enumerate(films, 1):
        assert node.course(film) == samples.study_uids(*films[:count])
        assert node.study(film.StudyInstanceUID)["revision"] == 1


def test_a_late_study_is_compared_with_its_own_predecessor_even_after_a_purge(node, pacs):
    first, late, last = course(None, None, None)
    node.store(first, last)
    assert node.course(last) == samples.study_uids(first, last)
    node.course(first)
    shutil.rmtree(node.data_dir / "spool")
    node.store(late)
    assert node.course(late) == samples.study_uids(first, late)
    assert node.study(last.StudyInstanceUID)["revision"] == 1


@pytest.mark.parametrize("kept", ["all UIDs", "the study's UID", "the image's UID"])
def test_a_correction_moves_the_history_and_reissues_what_used_it(node, pacs, kept):
    misfiled, film = course(None, None)
    _, rightful = course(None, None)
    node.store(misfiled, film)
    assert len(node.course(film)) == 2
    node.course(misfiled)
    shutil.rmtree(node.data_dir / "spool")
    former = misfiled.StudyInstanceUID
    new_uids = {"the study's UID": ["SOPInstanceUID"], "the image's UID": ["StudyInstanceUID"]}.get(kept, [])
    node.store(edited(misfiled, PatientID=rightful.PatientID, **{key: uid.generate_uid() for key in new_uids}))

    assert node.course(film, revision=2) == samples.study_uids(film)
    assert node.course(misfiled, revision=1 if kept == "the image's UID" else 2) == samples.study_uids(misfiled)
    assert node.study(former)["state"] == ("skipped" if kept == "the image's UID" else "delivered")
    node.store(rightful)
    assert node.course(rightful) == samples.study_uids(misfiled, rightful)
    reports = [
        result for result in pacs if result.Modality == "SR" and result.StudyInstanceUID == film.StudyInstanceUID
    ]
    assert ["PertinentOtherEvidenceSequence" in report for report in reports] == [True, False]


def test_results_that_wait_for_the_pacs_are_withdrawn_by_a_correction(node):
    misfiled, film = course(None, None)
    node.store(misfiled, film)
    for study in (misfiled, film):
        node.reaches(study.StudyInstanceUID, "sending")
    node.store(edited(misfiled, PatientID="RIGHTFUL"))
    with receiver("ORTHANC", node.peer_port) as received:
        node.course(misfiled, revision=2)
        node.course(film, revision=2)
    assert {(result.StudyInstanceUID, result.PatientID) for result in received} == {
        (study.StudyInstanceUID, study.PatientID) for study in (misfiled, film)
    }
    assert all("revision 2" in result.SeriesDescription for result in received)


@pytest.mark.parametrize("new_image_uids", [False, True])
@pytest.mark.parametrize("correction", [{"PatientID": "MERGED"}, {"PatientSex": "M"}], ids=["merge", "sex"])
def test_a_corrected_patient_keeps_the_course_and_gets_nothing_more_as_before(node, pacs, correction, new_image_uids):
    films = course(None, None)
    node.store(*films)
    for film in films:
        node.course(film)
    pacs.clear()
    ((keyword, value),) = correction.items()
    value += str(new_image_uids) * (keyword == "PatientID")
    for film in films if new_image_uids else ():
        film.SOPInstanceUID = uid.generate_uid()
    node.store(*(edited(film, **{keyword: value}) for film in films))
    assert node.course(films[1], revision=2) == samples.study_uids(*films)
    assert {result.get(keyword) for result in pacs} == {value}


def test_a_study_of_two_patients_stays_mixed_until_one_of_them_is_sent_alone(node, pacs):
    (film,) = course(None)
    stray = samples.film(PatientID="STRAY", StudyInstanceUID=film.StudyInstanceUID)
    for delivery in ((film, stray), (stray, film)):
        node.store(*delivery)
        assert node.findings(film)["reason_code"] == "mixed_patients"
    node.store(film)
    assert node.findings(film, revision=2)["source_sop_instance_uids"] == [film.SOPInstanceUID]


def test_a_prior_that_gets_another_film_is_compared_with_again(node, pacs):
    prior, film = course(None, None)
    node.store(prior, film)
    assert node.findings(film)["cxr"]["progression"]["verdict"] == "unchanged"
    same_study = {key: prior.get(key) for key in ("PatientID", "StudyInstanceUID", "StudyDate")}
    node.store(samples.film(ViewPosition="LL", **same_study))
    assert len(node.course(prior, revision=2)) == 1
    assert node.study(film.StudyInstanceUID)["revision"] == 1
    node.store(samples.film(samples.consolidated(samples.RIGHT_UPPER), AcquisitionTime="1100", **same_study))
    assert node.findings(film, revision=2)["cxr"]["progression"]["verdict"] == "improved"


def test_a_data_folder_of_ledger_version_1_opens_whole_and_its_films_become_priors(tmp_path):
    old, film = course(None, None)
    node = Node(tmp_path)
    (node.data_dir / "spool" / old.StudyInstanceUID).mkdir(parents=True)
    old.save_as(node.data_dir / "spool" / old.StudyInstanceUID / "abc.dcm", enforce_file_format=True)
    (node.data_dir / "results" / old.StudyInstanceUID / "1").mkdir(parents=True)
    waiting = samples.film(SOPClassUID=uid.SecondaryCaptureImageStorage, Modality="OT")
    waiting.save_as(node.data_dir / "results" / old.StudyInstanceUID / "1" / "sc-01.dcm", enforce_file_format=True)
    node.ledger.migrate("1")
    with node.ledger.transaction() as connection:
        for number, study_uid, state in ((1, old.StudyInstanceUID, "sending"), (2, "1.2.3", "delivered")):
            row = number, study_uid, "CR", state, 1, 1, 1, 0, 1, "print", None, None, None
            connection.exec_driver_sql(f"INSERT INTO studies VALUES ({','.join('?' * 13)})", row)
            connection.exec_driver_sql("INSERT INTO instances VALUES (?, ?, 'abc')", (number, f"{study_uid}.1"))
        connection.exec_driver_sql("INSERT INTO outbox VALUES (1, 1, 1, 0, 0, 'sc-01.dcm', 'pacs', 'pending', 0, NULL)")
    assert [study["state"] for study in node.studies()] == ["sending", "delivered"]
    with receiver("ORTHANC", node.peer_port) as received, node:
        wait_for(lambda: received, "the result that was waiting")
        node.store(film)
        assert node.course(film) == samples.study_uids(old, film)
    assert received[0].SOPInstanceUID == waiting.SOPInstanceUID
    assert [(study["state"], study["revision"]) for study in node.studies()] == [("delivered", 1)] * 3
