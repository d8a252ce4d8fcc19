"""The admin's commands, routes and reloads, on one running node with Orthanc."""

import json
import time
from datetime import date, timedelta

import pytest

from chestnode.daemon.demo.harness import receiver, wait_for
from chestnode.weights.registry import Registry
from tests import samples
from tests.programs import Node, Orthanc, free_port
from tests.samples import RIGHT_UPPER, consolidated, course, study_uids


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with (
        Node(folder, peer_extra="priors = true") as node,
        Orthanc(folder / "orthanc", node.peer_port, node.port) as pacs,
    ):
        yield node, pacs


def forwarded(site, *films):
    node, pacs = site
    for film in films:
        pacs.store(film)
        pacs.forward(film)
        node.findings(film)


def files_with(node, *secrets):
    files = [path for path in node.data_dir.rglob("*") if path.is_file()]
    return [path for path in files if any(s.encode() in bytes(path) + path.read_bytes() for s in secrets)]


def test_show_finds_a_study_by_accession_number_or_uid_and_the_audit_log_has_its_way(site):
    node, _ = site
    prior, film = course(None, consolidated(RIGHT_UPPER), PatientName="Shown\x1b[2J^Person")
    site[1].store(prior)
    forwarded(site, samples.edited(film, AccessionNumber="SHOW1"))
    shown = node.command("show", "SHOW1")
    assert all(text in shown for text in ("Opacity increased", "sr.dcm to pacs: sent", "received", "Shown?[2J"))
    assert "viewed" in node.command("show", film.StudyInstanceUID)
    assert "No such study" in node.command("show", "SHOW2", status=1)
    log = node.command("audit", "--json")
    events = {(event["action"], event["study_instance_uid"]) for event in map(json.loads, log.splitlines())}
    assert {(action, film.StudyInstanceUID) for action in ("received", "analysed", "sent", "viewed")} <= events
    assert (("fetched", prior.StudyInstanceUID) in events, film.PatientID in log) == (True, False)

    def listed(*filters):
        return [study["study_instance_uid"] for study in json.loads(node.command("studies", "--json", *filters))]

    assert listed("--state", "skipped", "--since", date.today()) == [prior.StudyInstanceUID]
    assert listed("--model", Registry().entry("cxr-severity").version) == [film.StudyInstanceUID]
    assert listed("--until", date.today() - timedelta(1)) == []


def test_pause_holds_results_across_a_restart_and_commands_work_meanwhile(site):
    (node, pacs), film = site, samples.film(PatientID="")
    node.command("pause")
    node.store(film)
    node.reaches(film.StudyInstanceUID, "sending")
    node.kill()
    assert "sr.dcm to pacs: pending" in node.command("show", film.StudyInstanceUID)
    node.start()
    time.sleep(1)
    assert (pacs.results(film.StudyInstanceUID), node.metrics()["chestnode_outbox_paused", "pacs"]) == ([], 1)
    node.command("resume")
    node.findings(film)
    first = sorted(pacs.results(film.StudyInstanceUID))
    pacs.delete("Study", film)
    node.command("resend", film.StudyInstanceUID)
    node.findings(film)
    assert sorted(pacs.results(film.StudyInstanceUID)) == first


def test_fetch_fills_the_history_and_reports_only_with_send(site):
    node, pacs = site
    first, second = (samples.edited(f, StudyDate=f"2019010{n}") for n, f in enumerate(course(None, None), 1))
    outside, knee = samples.film(StudyDate="20190109"), samples.film(StudyDate="20190101", StudyDescription="KNEE")
    pacs.store(first, second, outside, knee)
    assert "2 studies are in the history" in node.command("fetch", "--since", "2019-01-01", "--until", "2019-01-03")
    states = [node.study(study).get("state") for study in study_uids(first, second, outside, knee)]
    assert (states, pacs.results(second.StudyInstanceUID)) == (["skipped", "skipped", None, None], [])
    wait_for((node.data_dir / "history" / second.StudyInstanceUID).exists, "its record")
    assert "in the history" in node.command("fetch", "--patient", first.PatientID, "--send")
    assert (node.course(second), len(node.course(first))) == (study_uids(first, second), 1)


def test_merge_and_exclude_change_the_priors_and_undoing_them_reissues(site):
    node, _ = site
    (temporary,), (_, film) = course(None, PatientBirthDate="19000101"), course(None, consolidated(RIGHT_UPPER))
    forwarded(site, temporary, film)
    assert "--force" in node.command("merge", temporary.PatientID, film.PatientID, status=1)
    node.command("merge", temporary.PatientID, film.PatientID, "--force")
    node.command("retry", film.StudyInstanceUID)
    assert node.course(film, 2) == study_uids(temporary, film)
    assert "1 report rested on it" in node.command("exclude", temporary.StudyInstanceUID)
    assert len(node.course(film, 3)) == 1
    node.command("exclude", temporary.StudyInstanceUID, "--undo")
    node.command("retry", film.StudyInstanceUID)
    assert len(node.course(film, 4)) == 2
    node.command("merge", temporary.PatientID, "--undo")
    assert len(node.course(film, 5)) == 1


def test_a_prior_that_is_purged_alone_is_not_fetched_again(site):
    (node, _), (prior, film) = site, course(None, None)
    forwarded(site, prior, film)
    number = node.study(prior.StudyInstanceUID)["id"]
    assert "No such study" in node.command("purge", "--study", number, "--yes", status=1)
    node.command("purge", "--study", f"#{number}", "--yes")
    assert (len(node.course(film, 2)), node.study(prior.StudyInstanceUID)) == (1, {})


def test_purge_leaves_no_byte_of_a_patient_and_all_of_the_others(site):
    node, _ = site
    films, (other,) = course(None, None, PatientName="Purged^Person", AccessionNumber="PURGED77"), course(None)
    forwarded(site, *films, other)
    scan = samples.public("MR_small.dcm", PatientID=films[0].PatientID)
    misfiled = samples.film(PatientID=films[0].PatientID, PatientName="Purged^Person", StudyDate="20240401")
    node.store(scan, misfiled)
    node.findings(misfiled)
    node.store(samples.edited(misfiled, PatientID="", PatientName="Rightful^Owner"))
    node.findings(misfiled, 2)
    secrets = films[0].PatientID, "Purged^", "PURGED77", *study_uids(*films, scan)
    assert "This deletes 3 studies" in node.command("purge", films[0].PatientID, typed="n\n", status=1)
    numbers = [node.study(study)["id"] for study in study_uids(*films, scan)]
    assert files_with(node, *secrets)
    node.command("purge", films[0].PatientID, "--yes")
    assert (files_with(node, *secrets), bool(files_with(node, other.PatientID))) == ([], True)
    assert node.findings(misfiled, 2)["status"] == "analysed"
    assert [event["study"] for event in node.audit() if event["action"] == "purged"][-3:] == numbers
    node.store(films[0])
    assert (len(node.course(films[0])), node.study(films[0].StudyInstanceUID)["id"] > numbers[-1]) == (1, True)


def test_a_backup_of_a_running_node_restores_its_history_and_its_unsent_results(site, tmp_path):
    (node, _), (prior, film) = site, course(None, None)
    node.command("pause", "pacs")
    node.store(prior)
    node.reaches(prior.StudyInstanceUID, "sending")
    restored = Node(tmp_path)
    node.command("backup", restored.data_dir)
    node.command("resume")
    assert "new or empty folder" in node.command("backup", restored.data_dir, status=1)
    restored.command("resume")
    with restored, receiver("ORTHANC", restored.peer_port) as received:
        restored.store(film)
        assert restored.course(film) == study_uids(prior, film)
    assert {result.StudyInstanceUID for result in received} == set(study_uids(prior, film))


def test_a_reload_takes_up_peers_and_routes_and_a_wrong_file_changes_nothing(site):
    (node, pacs), port = site, free_port()
    node.reload(f"""
        [peers.teaching]
        ae_title = "TEACHING"
        port = {port}
        results = true
        [[routes]]
        description = "*[trial]*"
        calling_ae = ["nobody", "orth*"]
        destinations = ["teaching"]
        [[routes]]
        modality = "DX"
        body_part = "CHEST"
        older_than_days = 30
        pipelines = ["ct"]
    """)
    dx = {"PatientID": "", "Modality": "DX", "BodyPartExamined": "CHEST"}
    trial, old = samples.film(PatientID="", StudyDescription="Chest [Trial] 4"), samples.film(**dx)
    recent = samples.film(**dx, StudyDate=f"{date.today():%Y%m%d}", StudyDescription="trial")
    node.reload("[[routes]]\ndestinations = ['nobody']\n")
    assert "route 3 names nobody" in node.log.read_text()
    with receiver("TEACHING", port) as teaching:
        node.store(trial, old, recent)
        assert node.reaches(old.StudyInstanceUID, "skipped")["reason"] == "Route 2 gives it no pipeline."
        for film in (trial, recent):
            node.findings(film)
    assert {result.StudyInstanceUID for result in teaching} == set(study_uids(trial, recent))
    assert [len(pacs.results(study)) for study in study_uids(trial, old, recent)] == [0, 0, 2]
