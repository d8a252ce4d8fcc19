"""A film and its priors, through the job function."""

import copy
import json
from dataclasses import replace
from io import BytesIO
from itertools import pairwise

import highdicom as hd
import numpy as np
import pytest
import safetensors.numpy
from PIL import Image
from pydicom import uid

from chestnode.daemon.work.job import released_models, run_job
from chestnode.daemon.work.messages import JobRequest, Prior
from chestnode.pipelines.analysis import analyse
from chestnode.pipelines.cxr import profile
from chestnode.pipelines.cxr.verdict import ZONE_MARGIN
from chestnode.pipelines.imaging.timeline import Earlier
from chestnode.pipelines.memory import Records, remember
from chestnode.pipelines.networks.architectures import FilmSeverity
from tests import samples
from tests.samples import consolidated, course, edited
from tests.test_results import numbers
from tests.test_verdict import OPPOSITE

RIGHT, LEFT = samples.RIGHT_UPPER, samples.LEFT_MIDDLE


def real_pairs(held_out_films):
    films = sorted((f for f in held_out_films if f.extent is not None), key=lambda f: (f.patient, f.visit or 0))
    return [(a, b) for a, b in pairwise(films) if a.patient == b.patient]


def test_a_new_opacity_is_worse_in_its_own_lung_alone(compared):
    cxr = compared(*course(None, consolidated(RIGHT))).findings.cxr
    progression = cxr.progression
    assert (progression.verdict, progression.days, cxr.since_first) == ("worse", 1, None)
    assert progression.probability_worse > 0.5
    assert progression.zones["right_upper"].verdict == "worse"
    assert all(abs(zone.change) < ZONE_MARGIN for name, zone in progression.zones.items() if "left" in name)
    assert cxr.severity == pytest.approx(sum(zone.severity for zone in cxr.zones.values()))
    assert progression.severity_change == pytest.approx(cxr.severity - progression.prior_severity)


def test_an_opacity_that_changes_sides_is_mixed(compared):
    progression = compared(*course(consolidated(RIGHT), consolidated(LEFT))).findings.cxr.progression
    marks = [progression.zones[name].verdict for name in ("right_upper", "left_middle")]
    assert (progression.verdict, marks) == ("mixed", ["improved", "worse"])


def test_a_film_against_itself_is_unchanged_and_gets_no_heatmap_of_change(compared):
    alone, twice = compared(*course(None)), compared(*course(None, None))
    progression = twice.findings.cxr.progression
    assert (progression.verdict, progression.probability_worse, progression.severity_change) == ("unchanged", 0.5, 0)
    assert len(twice.files) == len(alone.files) + 2


def test_swapping_real_films_gives_exactly_the_opposite(compared, held_out_films):
    verdicts = set()
    for pair in real_pairs(held_out_films)[::3]:
        pixels = list(map(samples.collection_pixels, pair))
        forth, back = (compared(*course(*order)).findings.cxr.progression for order in (pixels, pixels[::-1]))
        assert (back.verdict, back.severity_change) == (OPPOSITE[forth.verdict], -forth.severity_change)
        assert back.probability_worse == round(1 - forth.probability_worse, 2)
        assert back.lung_height_change_percent == -forth.lung_height_change_percent
        verdicts.add(forth.verdict)
    assert len(verdicts) > 1


@pytest.mark.parametrize("place", [RIGHT, LEFT], ids=["right", "left"])
def test_grad_cam_of_the_change_ignores_an_opacity_that_stayed(tmp_path, place):
    old = consolidated(LEFT if place == RIGHT else RIGHT)
    prior, film = ([image] for image in samples.instances(tmp_path, *course(old, consolidated(place, pixels=old))))
    heat = analyse(film, released_models(), Earlier(list(remember(prior, released_models())))).course.heat
    peak = np.array(np.unravel_index(heat.argmax(), heat.shape)) / 512 * old.shape
    assert np.hypot(*(peak - place)) < 80
    assert np.abs(heat[:, 256:] if place == RIGHT else heat[:, :256]).max() < 0.5


def test_slow_decline_shows_against_the_first_film_of_the_episode(compared):
    steps = [consolidated(LEFT, strength) for strength in np.linspace(0, 0.84, 8)]
    long_ago, *episode = course(consolidated(RIGHT), *steps)
    cxr = compared(edited(long_ago, StudyDate="20230101"), *episode).findings.cxr
    assert {film.verdict for film in cxr.course[2:]} == {"unchanged"}
    assert (cxr.since_first.verdict, cxr.since_first.days) == ("worse", 7)
    assert [film.starts_episode for film in cxr.course] == [True, True] + [False] * 7


def test_order_comes_from_acquisition_and_later_films_are_left_out(compared):
    first, second, third, fourth = course(None, None, None, None)
    edited(first, AcquisitionDate="20240302", AcquisitionTime="2330")
    cxr = compared(fourth, first, second, third).findings.cxr
    assert [film.study_instance_uid for film in cxr.course] == [f.StudyInstanceUID for f in (second, first, third)]
    assert cxr.progression.days == round(10.75 / 24, 3)


@pytest.mark.parametrize(
    ("of_prior", "of_film", "reason"),
    [
        ({"PatientSex": "M"}, {}, "No earlier"),
        ({"IssuerOfPatientID": "ELSEWHERE"}, {}, "No earlier"),
        ({"PatientID": "UNKNOWN"}, {"PatientID": "UNKNOWN"}, "placeholder"),
        ({"StudyDate": None}, {}, "No earlier"),
        ({}, {"StudyDate": None}, "no date"),
        ({"StudyDate": "20240302", "StudyTime": None}, {}, "same day"),
        ({"StudyInstanceUID": "1.2.3"}, {"StudyInstanceUID": "1.2.3"}, "No earlier"),
        ({"ViewPosition": "LL"}, {}, "No earlier"),
    ],
)
def test_what_is_not_surely_a_prior_is_not_compared(compared, of_prior, of_film, reason):
    prior, film = course(None, None)
    result = compared(edited(prior, **of_prior), edited(film, **of_film))
    assert (result.findings.cxr.progression, result.compared) == (None, {})
    assert reason in result.findings.withheld["cxr.progression"]


def test_two_people_under_one_id_are_not_joined_by_a_film_without_a_birth_date(compared):
    first, second, film = course(None, None, None)
    findings = compared(edited(first, PatientBirthDate="19800101"), second, edited(film, PatientBirthDate="")).findings
    assert "disagree" in findings.withheld["cxr.progression"]


def test_a_change_of_view_or_inspiration_is_stated(compared):
    shallow = np.asarray(Image.fromarray(samples.chest_pixels()).resize((460, 400), Image.Resampling.NEAREST))
    prior, film = course(None, shallow)
    findings = compared(edited(prior, ViewPosition="PA"), edited(film, ViewPosition="AP")).findings
    assert (findings.cxr.progression.view_changed, findings.cxr.progression.inspiration_changed) == (True, True)
    assert "The view is AP, and was PA" in findings.warnings[-2]
    assert "shallower" in findings.warnings[-1]
    assert not any("view" in w or "Inspiration" in w for w in compared(*course(None, None)).findings.warnings)


def test_the_sr_is_filed_in_its_own_study_with_the_priors_as_evidence_and_every_change(compared):
    *priors, film = course(None, consolidated(LEFT), consolidated(RIGHT))
    files = compared(*priors, film).files
    report, cxr = samples.parsed(files["sr.dcm"]), json.loads(files["findings.json"])["cxr"]
    assert report.StudyInstanceUID == film.StudyInstanceUID
    other = report.PertinentOtherEvidenceSequence
    assert [study.StudyInstanceUID for study in other] == [prior.StudyInstanceUID for prior in priors]
    groups = numbers(files["sr.dcm"])
    keys = "days", "prior_severity", "severity_change", "probability_worse", "lung_height_change_percent"
    for name, key in (("Change since the prior", "progression"), ("Change over the episode", "since_first")):
        assert list(groups[name].values()) == [cxr[key][value] for value in keys]
    zones = hd.sr.srread(BytesIO(files["sr.dcm"])).content.get_planar_roi_measurement_groups()
    for group, (name, change) in zip(zones, cxr["progression"]["zones"].items(), strict=True):
        expected = [cxr["zones"][name]["severity"], change["prior_severity"], change["change"]]
        assert [measurement.value for measurement in group.get_measurements()] == expected
        assert group.get_qualitative_evaluations()[0].value.value == change["verdict"].upper()


def test_a_prior_that_may_show_a_name_is_declared(compared):
    prior, film = course(None, None, BurnedInAnnotation="NO")
    files = compared(edited(prior, BurnedInAnnotation=None), film).files
    assert (
        samples.parsed(files[max(name for name in files if name.startswith("sc") and "dcm" in name)]).BurnedInAnnotation
        == "YES"
    )


@pytest.fixture
def remembered(compared, tmp_path):
    """Two films, the job that compared their originals, and their records on disk."""
    prior, film = course(None, consolidated(RIGHT), PatientOrientation="L\\F")
    result = compared(prior, film)
    for study_uid, record in result.records.items():
        (tmp_path / study_uid).write_bytes(record.content)
    return result, Prior(prior.StudyInstanceUID, tmp_path / prior.StudyInstanceUID), tmp_path / film.StudyInstanceUID


def test_records_give_the_same_report_as_the_originals(remembered):
    result, prior, record = remembered
    again = run_job(JobRequest([], 9000, priors=[prior], record=record))
    assert (again.findings, again.fingerprint) == (result.findings, result.fingerprint)
    assert prior.study_uid not in again.records


def test_a_record_of_other_models_is_scored_again(remembered):
    result, prior, record = remembered
    old = Records.from_bytes(prior.record.read_bytes()).film
    stale = replace(old, versions={"cxr-severity": "older"}, scores=replace(old.scores, zones=(3.0,) * 6))
    prior.record.write_bytes(Records(film=stale).to_bytes())
    again = run_job(JobRequest([], 9000, priors=[prior], record=record))
    assert again.findings == result.findings
    assert again.records[prior.study_uid] == result.records[prior.study_uid]


def test_a_record_of_format_1_opens_and_gives_the_same_comparison(remembered):
    result, prior, record = remembered
    parts = safetensors.numpy.load(prior.record.read_bytes())
    about = json.loads(parts["about"].tobytes()) | {"format": 1}
    del about["orientation"], about["reversed"], about["versions"]["cxr-sides"]
    parts["about"] = np.frombuffer(json.dumps(about).encode(), np.uint8)
    prior.record.write_bytes(safetensors.numpy.save(parts))
    again = run_job(JobRequest([], 9000, priors=[prior], record=record))
    assert (again.findings, again.records[prior.study_uid]) == (result.findings, result.records[prior.study_uid])


def test_a_damaged_prior_costs_only_the_comparison(remembered):
    _, prior, record = remembered
    prior.record.write_bytes(prior.record.read_bytes()[:999])
    findings = run_job(JobRequest([], 9000, priors=[prior], record=record)).findings
    assert findings.withheld["cxr.progression"].startswith("An earlier study could not be read")


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless])
def test_a_priors_encoding_changes_nothing(compared, syntax):
    prior, film = course(None, consolidated(RIGHT))
    other = copy.deepcopy(prior)
    other.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian if syntax.is_compressed else syntax
    if syntax.is_compressed:
        other.compress(syntax, generate_instance_uid=False)
    plain, encoded = compared(prior, film), compared(other, film)
    assert (encoded.fingerprint, encoded.compared) == (plain.fingerprint, plain.compared)


def test_the_profile_is_mended(tmp_path):
    network = released_models().get("cxr-severity", FilmSeverity)
    films = samples.instances(tmp_path, *course(None, consolidated(RIGHT)))
    pair = tuple(remember([film], released_models()).film.scores for film in films)

    def step(verdict, days=1, age=None):
        return profile.next_score(network, 50, pair, verdict, days, age) - 50

    assert step("improved", age=25) < step("improved", age=90) < 0 == step("unchanged", age=90)
    assert step("worse", age=90) == pytest.approx(step("worse") * 1.2719, abs=0.01)
    assert step("worse", days=0.001) == step("worse") == pytest.approx(4 * step("worse", days=4))
    assert 0 < profile.first_score(network, pair[0]) < profile.first_score(network, pair[1]) <= 100
    assert [round(100 * profile.age_factor(age), 2) for age in (18, 64.9, 65, 110)] == [0.61, 17.71, 22.39, 27.19]
