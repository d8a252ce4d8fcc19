"""Orthanc as the archive that priors are fetched from and confirmed by."""

import json
import signal
import time

import pytest
from pydicom import uid

from tests import samples
from tests.field_reports import reported
from tests.programs import Node, Orthanc, chestnode, free_port
from tests.samples import course, edited, study_uids

WAIT_SECONDS = 5


@pytest.fixture(scope="module", params=["C-GET", "C-MOVE"])
def site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    limits = f"priors = {{ count = 3, look_back_days = 60, wait_seconds = {WAIT_SECONDS} }}"
    node = Node(folder, extra=limits, peer_extra=f"priors = true\nc_get = {json.dumps(request.param == 'C-GET')}")
    with Orthanc(folder / "orthanc", node.peer_port, node.port) as orthanc, node:
        assert f"offers {request.param}" in chestnode("check", "--config", node.config).stdout
        yield node, orthanc


by_one_service = pytest.mark.parametrize("site", ["C-GET"], indirect=True)


@reported("N8")
def test_only_the_newest_of_three_real_films_is_forwarded_and_its_report_shows_the_course(site, held_out_films):
    node, orthanc = site
    series = [f for f in held_out_films if f.patient == "hannover-189daebe" and f.extent is not None]
    real = sorted(series, key=lambda film: film.visit)[1::2]
    *priors, newest = films = course(*map(samples.collection_pixels, real), PatientName="Müller^Jörg")
    orthanc.store(*films)
    orthanc.forward(newest)
    cxr = node.findings(newest)["cxr"]
    assert [film["study_instance_uid"] for film in cxr["course"]] == study_uids(*films)
    assert ([film.extent for film in real], cxr["since_first"]["verdict"]) == ([8, 6, 4.67], "improved")
    assert len(orthanc.results(newest.StudyInstanceUID)) >= 3
    for prior in priors:
        assert (node.study(prior.StudyInstanceUID)["state"], orthanc.results(prior.StudyInstanceUID)) == ("skipped", [])
    log = node.log.read_text()
    assert not any(secret in log for secret in ("ller", newest.PatientID, samples.BIRTH_DATE, *study_uids(*films)))


@reported("N4")
def test_a_study_that_is_fetched_and_forwarded_gets_one_report_in_either_order(site):
    node, orthanc = site
    first, second, third = films = course(None, None, None)
    orthanc.store(*films)
    orthanc.forward(first)
    node.course(first)
    orthanc.forward(third)
    assert node.course(third) == study_uids(*films)
    assert node.study(second.StudyInstanceUID)["state"] == "skipped"
    orthanc.forward(second)
    assert node.course(second) == study_uids(first, second)
    assert [node.reaches(study, "delivered")["revision"] for study in study_uids(*films)] == [1, 1, 1]


def test_two_films_forwarded_together_each_get_one_report(site):
    node, orthanc = site
    older, newer = course(None, None)
    orthanc.store(older, newer)
    orthanc.forward(newer, older)
    assert (node.course(older), node.course(newer)) == (study_uids(older), study_uids(older, newer))
    assert [node.reaches(study, "delivered")["revision"] for study in study_uids(older, newer)] == [1, 1]


@by_one_service
def test_only_this_patients_latest_chest_films_within_the_window_are_fetched(site):
    node, orthanc = site
    too_many, *wanted, knee, namesake, elsewhere, film, later = course(*[None] * 9)
    scan = samples.ct(PatientID=film.PatientID, StudyDate="20240307")[0]
    unwanted = [too_many, scan, later, edited(knee, BodyPartExamined="KNEE"), edited(namesake, PatientSex="M")]
    unwanted.append(edited(elsewhere, IssuerOfPatientID="ELSEWHERE"))
    orthanc.store(*unwanted, *wanted, film)
    orthanc.forward(film)
    assert node.course(film) == study_uids(*wanted, film)
    assert [node.study(study) for study in study_uids(*unwanted)] == [{}] * len(unwanted)

    too_old, film = course(None, None)
    orthanc.store(edited(too_old, StudyDate="20231225"), film)
    orthanc.forward(film)
    assert (node.course(film), node.study(too_old.StudyInstanceUID)) == (study_uids(film), {})


def test_a_compressed_prior_under_an_id_outside_ascii_is_fetched(site):
    node, orthanc = site
    prior, film = course(None, None, SpecificCharacterSet="ISO_IR 100", PatientID="MÜ-17")
    prior.compress(uid.JPEGLSLossless)
    orthanc.store(prior, film)
    orthanc.forward(film)
    assert node.findings(film)["cxr"]["progression"]["severity_change"] == 0


def test_a_correction_in_orthanc_is_found_by_c_find_and_the_comparison_is_reissued(site):
    node, orthanc = site
    misfiled, second, third = course(None, None, None)
    _, rightful = course(None, None)
    orthanc.store(misfiled, second, rightful)
    orthanc.forward(second)
    assert node.course(second) == study_uids(misfiled, second)
    orthanc.refile(misfiled, rightful.PatientID)

    orthanc.store(third)
    orthanc.forward(third)
    assert node.course(third) == study_uids(second, third)
    assert node.course(second, revision=2) == study_uids(second)
    orthanc.forward(rightful)
    assert node.course(rightful) == study_uids(misfiled, rightful)
    assert orthanc.results(misfiled.StudyInstanceUID) == []


@by_one_service
def test_a_merge_in_orthanc_is_followed_to_the_new_id(site):
    node, orthanc = site
    films = course(None, None)
    orthanc.store(*films)
    orthanc.forward(*films)
    for film in films:
        node.course(film)
    for film in films:
        orthanc.refile(film, "SURVIVOR")
    orthanc.forward(films[0])
    assert node.course(films[1], revision=2) == study_uids(*films)
    assert orthanc.find("Patient", PatientID=films[0].PatientID) == []


@by_one_service
def test_a_film_remembered_under_a_temporary_id_is_found_after_a_silent_merge(site):
    node, orthanc = site
    (emergency, _), (_, film) = course(None, None), course(None, None)
    orthanc.store(emergency, film)
    orthanc.forward(emergency)
    node.course(emergency)
    orthanc.refile(emergency, film.PatientID)
    orthanc.forward(film)
    assert node.course(film) == study_uids(emergency, film)


@by_one_service
@pytest.mark.parametrize("level", ["Study", "Instance"])
def test_a_remembered_film_that_the_archive_no_longer_has_is_not_used(site, level):
    node, orthanc = site
    prior, film = course(None, None)
    lateral = samples.film(ViewPosition="LL", **{key: prior.get(key) for key in ("PatientID", "StudyInstanceUID")})
    orthanc.store(prior, lateral, film)
    orthanc.forward(prior)
    node.course(prior)
    orthanc.delete(level, prior)
    orthanc.forward(film)
    assert "does not list" in node.findings(film)["withheld"]["cxr.progression"]


@by_one_service
def test_a_report_is_on_time_while_the_archive_hangs_and_says_that_it_has_no_comparison(site):
    node, orthanc = site
    prior, *films = course(None, None, None, None)
    orthanc.store(prior)
    orthanc.forward(prior)
    node.course(prior)
    orthanc.process.send_signal(signal.SIGSTOP)
    try:
        started = time.monotonic()
        node.store(*films)
        for film in films:
            node.reaches(film.StudyInstanceUID, "sending")
        # Far under the 30 seconds that the hung association takes to time out.
        assert time.monotonic() - started < WAIT_SECONDS + 15
    finally:
        orthanc.process.send_signal(signal.SIGCONT)
    for film in films:
        withheld = node.findings(film)["withheld"]["cxr.progression"]
        assert withheld == "The PACS did not deliver the earlier studies in time, so no comparison could be made."


def test_a_report_is_made_while_the_archive_is_down(tmp_path):
    prior, film = course(None, None)
    with Node(tmp_path, peer_extra="priors = true") as node:
        node.store(prior, film)
        node.reaches(film.StudyInstanceUID, "sending")
        with Orthanc(tmp_path / "orthanc", node.peer_port):
            assert "could not be asked" in node.findings(film)["withheld"]["cxr.progression"]
            refused = chestnode("check", "--config", node.config)
    assert (refused.returncode, "FAILED  priors at pacs" in refused.stdout) == (1, True)


def test_two_archives_that_disagree_about_a_patient_do_not_hold_up_the_report(tmp_path):
    prior, film = course(None, None)
    second = f"priors = true\n[peers.vna]\nport = {(port := free_port())}\npriors = true"
    node = Node(tmp_path, peer_extra=second)
    with (
        Orthanc(tmp_path / "pacs", node.peer_port, node.port) as pacs,
        Orthanc(tmp_path / "vna", port, node.port) as vna,
        node,
    ):
        for archive in (pacs, vna):
            archive.store(prior, film)
        pacs.refile(film, "SURVIVOR")
        vna.forward(film)
        assert "under another patient" in node.findings(film)["withheld"]["cxr.progression"]
        assert {samples.parsed(result).PatientID for result in pacs.results(film.StudyInstanceUID)} == {"SURVIVOR"}

        refiled, film = course(None, None)
        for archive in (pacs, vna):
            archive.store(refiled, film)
        pacs.refile(refiled, "RIGHTFUL")
        pacs.forward(film)
        assert node.course(film) == study_uids(film)
