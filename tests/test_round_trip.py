"""Orthanc as the PACS, and a node that is stopped at bad moments."""

from collections import Counter

import pydicom

from chestnode.daemon.demo.harness import receiver, wait_for
from tests import needs, samples
from tests.field_reports import reported
from tests.programs import Node, Orthanc, run


@reported("N3")
def test_orthanc_forwards_a_real_film_and_ct_and_gets_the_results_in_their_studies(tmp_path):
    studies = [
        [needs.data("cxr", "dicom", "chest-philips-j2k.dcm")],
        [*needs.data("ct", "dicom", "ctmd_P002").iterdir()],
    ]
    with (
        Node(tmp_path) as node,
        Orthanc(tmp_path / "orthanc", node.peer_port, node.port, forward_everything=True) as orthanc,
    ):
        for paths in studies:
            orthanc.upload(paths)
        for paths in studies:
            study_uid = pydicom.dcmread(paths[0]).StudyInstanceUID
            study = node.reaches(study_uid, "delivered")
            # The results change the study, so Orthanc forwards all of it again.
            wait_for(lambda s=study: node.log.read_text().count(f"event=received study={s['id']}\n") >= 2, "the echo")
            assert node.study(study_uid) == study | {"revision": 1, "reason": None}
            ours = (node.data_dir / "results" / study_uid / "1").glob("*.dcm")
            theirs = {
                result.SOPInstanceUID: result.Modality for result in map(samples.parsed, orthanc.results(study_uid))
            }
            assert theirs.keys() == {pydicom.dcmread(path).SOPInstanceUID for path in ours}
            assert set(theirs.values()) == {"OT", "SR", *["SEG"] * (len(paths) > 1)}
        assert len(orthanc.find("Study")) == len(orthanc.find("Patient")) == 2


@reported("N2")
def test_a_restart_in_any_state_loses_nothing_and_repeats_nothing(tmp_path):
    series = samples.ct()
    study = series[0].StudyInstanceUID
    with Node(tmp_path) as node:
        node.send(samples.save(tmp_path / "in", *series))
        wait_for(lambda: "event=received" in node.log.read_text(), "the release")
        for state in ("receiving", "analysing", "sending"):
            node.reaches(study, state)
            workers = wait_for(node.workers, "a worker")
            node.kill()
            wait_for(lambda workers=workers: not any(map(alive, workers)), "the worker to die with the node", 20)
            node.start()
        wait_for(lambda: node.study(study)["problem"], "a failed try")
        with receiver("ORTHANC", node.peer_port) as received:
            node.reaches(study, "delivered")
            node.kill()
            node.start().wait_until_ready()
        assert Counter(result.Modality for result in received) == {"OT": 3, "SEG": 2, "SR": 1}


def alive(pid):
    return run("ps", "-o", "state=", pid, check=False).stdout.strip() not in ("", "Z")


def test_a_stop_that_cannot_wait_for_an_analysis_is_clean_and_with_no_peers_results_stay_on_disk(tmp_path):
    series = samples.ct()
    study = series[0].StudyInstanceUID
    with Node(tmp_path, peer=False, extra="analysis.drain_seconds = 0") as node:
        node.send(samples.save(tmp_path / "in", *series))
        node.reaches(study, "analysing")
        node.process.terminate()
        assert node.process.wait(20) == 0
        assert "level=error" not in node.log.read_text()
        node.start().reaches(study, "delivered")
        assert (node.data_dir / "results" / study / "1" / "sr.dcm").exists()


def test_an_analysis_past_its_deadline_fails(tmp_path):
    series = samples.ct()
    with Node(tmp_path, extra="analysis.deadline_seconds = 0.01") as node:
        node.send(samples.save(tmp_path / "in", *series))
        assert "took over 0.01 seconds" in node.reaches(series[0].StudyInstanceUID, "failed")["problem"]
