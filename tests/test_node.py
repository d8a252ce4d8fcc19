"""One running node, with DCMTK as the sender."""

import copy
import json
import os
import signal
import time
from pathlib import Path

import pytest
from pydicom import uid
from pynetdicom import AE, build_context

from chestnode.daemon.demo.harness import LOOPBACK, receiver, wait_for
from chestnode.daemon.store.studies import ATTEMPTS
from tests import programs, samples
from tests.field_reports import reported
from tests.programs import Node


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Node(tmp_path_factory.mktemp("node")) as node:
        assert node.health() == 503
        node.wait_until_ready()
        yield node


@pytest.fixture
def node(running):
    running.wait_until_ready()
    return running


@pytest.fixture
def pacs(node):
    with receiver("ORTHANC", node.peer_port) as received:
        yield received


def associate(node, *classes):
    contexts = [build_context(sop_class, uid.ExplicitVRLittleEndian) for sop_class in classes]
    return AE("ORTHANC").associate(LOOPBACK, node.port, contexts)


def test_only_a_listed_peer_gets_in(node):
    assert programs.run("echoscu", "-aet", "ORTHANC", LOOPBACK, node.port).returncode == 0
    stranger = programs.run("echoscu", "-aet", "STRANGER", LOOPBACK, node.port, check=False)
    assert "Calling AE Title Not Recognized" in stranger.stderr
    elsewhere = AE("ORTHANC").associate(
        LOOPBACK, node.port, [build_context("1.2.840.10008.1.1")], bind_address=("127.0.0.2", 0)
    )
    assert elsewhere.is_rejected


@reported("N1", "N3")
def test_a_film_is_reported_once_however_often_it_and_its_results_come_back(node, pacs, tmp_path):
    film = samples.film()
    paths = samples.save(tmp_path, film)
    node.send(paths)
    assert any((node.data_dir / "spool" / film.StudyInstanceUID).iterdir())
    node.reaches(film.StudyInstanceUID, "delivered")
    first = [result.SOPInstanceUID for result in pacs]
    assert {result.Modality for result in pacs} == {"OT", "SR"}

    node.send(paths)
    node.send((node.data_dir / "results" / film.StudyInstanceUID / "1").glob("*.dcm"))
    assert node.study(film.StudyInstanceUID)["state"] == "delivered"
    node.send(paths, "--propose-implicit")
    assert node.reaches(film.StudyInstanceUID, "delivered")["revision"] == 1
    assert [result.SOPInstanceUID for result in pacs] == first


@reported("N1")
def test_a_later_film_makes_a_revision_that_names_its_predecessor(node, pacs):
    study = uid.generate_uid()
    for clock in ("0900", "0930"):
        node.store(samples.film(StudyInstanceUID=study, AcquisitionTime=clock))
        node.reaches(study, "delivered")
    first, second = (result for result in pacs if result.Modality == "SR")
    cited = second.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence[0]
    assert cited.ReferencedSOPInstanceUID == first.SOPInstanceUID
    assert "revision 2" in second.SeriesDescription


def test_a_late_lateral_makes_a_revision_and_its_resend_does_not(node, pacs):
    film = samples.film()
    lateral = samples.film(StudyInstanceUID=film.StudyInstanceUID, ViewPosition="LL")
    for image, revision in (
        (film, 1),
        (lateral, 2),
        (samples.edited(copy.deepcopy(lateral), ImageComments="Again"), 2),
    ):
        node.store(image)
        assert node.reaches(film.StudyInstanceUID, "delivered")["revision"] == revision
    assert [result.Modality for result in pacs].count("SR") == 2


@reported("N1")
def test_a_pause_inside_an_association_does_not_end_the_study(node, pacs):
    series, association = samples.ct(), associate(node, uid.CTImageStorage)
    for index, image in enumerate(series):
        assert association.send_c_store(image).Status == 0
        time.sleep(2 * (index == 30))
    association.release()
    study = node.reaches(series[0].StudyInstanceUID, "delivered")
    assert (study["revision"], study["reason"], len(pacs)) == (1, None, 6)


def test_other_studies_are_skipped_without_errors_and_without_results(node, pacs):
    others = [samples.public(name) for name in ("MR_small.dcm", "RG3_UNCR.dcm", "693_UNCR.dcm")]
    node.store(*others)
    private = samples.film(SOPClassUID="1.3.12.2.1107.5.9.1")
    association = associate(node, private.SOPClassUID)
    assert association.send_c_store(private).Status == 0
    association.release()
    for other in (*others, private):
        assert node.reaches(other.StudyInstanceUID, "skipped")["reason"]
    assert pacs == []


@reported("P3")
def test_an_undecodable_syntax_is_not_negotiated_for_a_film(node):
    capture = uid.SecondaryCaptureImageStorage
    classes = uid.ComputedRadiographyImageStorage, uid.MRImageStorage
    contexts = [build_context(sop_class, uid.JPEGExtended12Bit) for sop_class in classes]
    contexts += [build_context(capture, syntax) for syntax in (uid.JPEGExtended12Bit, uid.ImplicitVRLittleEndian)]
    association = AE("ORTHANC").associate(LOOPBACK, node.port, contexts)
    accepted = [(context.abstract_syntax, *context.transfer_syntax) for context in association.accepted_contexts]
    association.release()
    assert accepted == [(uid.MRImageStorage, uid.JPEGExtended12Bit), (capture, uid.ImplicitVRLittleEndian)]


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_a_uid_that_is_a_path_is_refused(node):
    association = associate(node, uid.ComputedRadiographyImageStorage)
    status = association.send_c_store(samples.film(StudyInstanceUID="../escaped")).Status
    association.release()
    assert (status, (node.data_dir / "escaped").exists()) == (0xC000, False)


def test_an_instance_that_cannot_be_written_is_not_acknowledged(node):
    film = samples.film()
    (node.data_dir / "spool").mkdir(exist_ok=True)
    (node.data_dir / "spool" / film.StudyInstanceUID).touch()
    association = associate(node, film.SOPClassUID)
    status = association.send_c_store(film).Status
    association.release()
    assert (status, node.study(film.StudyInstanceUID)) == (0xA700, {})


@reported("N6")
def test_an_archive_that_refuses_the_sr_still_gets_the_captures(node):
    film = samples.film()
    with receiver("ORTHANC", node.peer_port, [uid.SecondaryCaptureImageStorage]) as received:
        node.store(film)
        assert "sr.dcm did not reach pacs" in node.reaches(film.StudyInstanceUID, "delivered")["problem"]
    assert {result.Modality for result in received} == {"OT"}


def test_a_study_is_analysed_in_its_quiet_time_and_reported_only_as_it_ends(tmp_path):
    with Node(tmp_path, quiet_seconds=3) as node, receiver("ORTHANC", node.peer_port) as received:
        node.wait_until_ready()
        film, first = samples.film(), samples.film(PatientID="OTHER")
        second = samples.film(samples.consolidated(samples.LEFT_MIDDLE), PatientID="OTHER", StudyTime="111500")
        second.StudyInstanceUID = first.StudyInstanceUID
        node.store(first)
        wait_for(lambda: node.metrics().get(("chestnode_stage_seconds_count", "film")), "the early job")
        if late := node.study(first.StudyInstanceUID)["state"] == "receiving":
            assert not received
            node.store(second)
        node.store(film)
        assert node.findings(first)["source_sop_instance_uids"] == [(second if late else first).SOPInstanceUID]
        node.findings(film)
        assert "anticipated=true" in node.log.read_text()


def test_a_stop_waits_for_an_analysis_that_began_in_the_quiet_time(tmp_path):
    with Node(tmp_path, peer=False, quiet_seconds=2) as node:
        node.wait_until_ready()
        os.kill(worker := node.workers()[0], signal.SIGSTOP)
        node.store(film := samples.film())
        time.sleep(2.5)
        node.process.terminate()
        wait_for(lambda: "stopping" in node.log.read_text(), "the signal")
        os.kill(worker, signal.SIGCONT)
        assert node.process.wait(60) == 0
        assert node.study(film.StudyInstanceUID)["state"] == "delivered"


@reported("N2")
def test_a_workers_crash_fails_that_study_alone(node, pacs):
    doomed, film = samples.ct(), samples.film()
    study = doomed[0].StudyInstanceUID
    node.store(*doomed)
    for crashes in range(1, ATTEMPTS + 1):
        node.reaches(study, "analysing")
        os.kill(*node.workers(), signal.SIGABRT)
        wait_for(lambda crashes=crashes: node.log.read_text().count("worker died") == crashes, "the crash")
    assert "worker died" in node.reaches(study, "failed")["problem"]
    node.store(film)
    node.reaches(film.StudyInstanceUID, "delivered")
    assert {result.StudyInstanceUID for result in pacs} == {film.StudyInstanceUID}
    node.store(doomed[0])
    node.reaches(study, "delivered")


@pytest.mark.filterwarnings("ignore:Invalid value", "ignore:The value length")
@reported("N8")
def test_logs_name_no_patient_and_files_are_private(node, pacs):
    film = samples.film(PatientBirthDate=f"{samples.BIRTH_DATE}X", AccessionNumber=samples.ACCESSION * 3)
    node.store(film)
    study = node.reaches(film.StudyInstanceUID, "delivered")
    log = node.log.read_text()
    assert f"study={study['id']} " in log
    assert all(line.startswith("timestamp=") for line in log.splitlines())
    for secret in (*samples.NAME.split("^"), samples.PATIENT_ID, samples.BIRTH_DATE, samples.ACCESSION, "1.2.826."):
        assert secret not in log
    assert not (node.data_dir / "spool" / film.StudyInstanceUID).stat().st_mode & 0o077


def test_check_and_studies_work_while_the_node_runs(node):
    away = programs.chestnode("check", "--config", node.config)
    assert (away.returncode, "FAILED  peer pacs: No DICOM answer" in away.stdout) == (1, True)
    with programs.Orthanc(node.data_dir.parent / "orthanc", node.peer_port):
        assert programs.chestnode("check", "--config", node.config).returncode == 0
    other = samples.public("MR_small.dcm")
    node.store(other)
    listed = json.loads(programs.chestnode("studies", "--config", node.config, "--json").stdout)
    assert (listed[-1]["study_instance_uid"], listed[-1]["state"]) == (other.StudyInstanceUID, "skipped")
    assert "no radiograph and no CT" in programs.chestnode("studies", "--config", node.config).stdout


def test_a_second_node_on_one_folder_is_refused(node):
    second = programs.chestnode("serve", "--config", node.config)
    assert (second.returncode, "Another node" in second.stderr) == (1, True)


def test_the_listener_loads_no_torch(node):
    assert "libtorch" not in Path(f"/proc/{node.process.pid}/maps").read_text()
    assert "libtorch" in Path(f"/proc/{node.workers()[0]}/maps").read_text()
