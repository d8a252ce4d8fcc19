"""A CT among its priors."""

import json
from dataclasses import replace
from io import BytesIO

import pydicom
import pytest

from chestnode.daemon.work.job import released_models, run_job
from chestnode.daemon.work.messages import JobRequest, Prior
from chestnode.pipelines.ct.pipeline import report_ct
from chestnode.pipelines.imaging.timeline import Earlier
from chestnode.pipelines.memory import Records
from tests import programs, samples
from tests.test_results import errors, numbers, validate, written


@pytest.fixture(scope="module")
def worsening(tmp_path_factory):
    """A clear scan and two with growing disease: the job on the last, and the three records on disk."""
    folder = tmp_path_factory.mktemp("course")
    scans = samples.ct_course(0, 0.8, 1.2)
    *priors, own = (samples.save(folder / "in", *scan) for scan in scans)
    uids = [scan[0].StudyInstanceUID for scan in scans]
    result = run_job(JobRequest(own, 9000, priors=[Prior(u, instances=p) for u, p in zip(uids, priors, strict=False)]))
    for study_uid in uids:
        (folder / study_uid).write_bytes(result.records[study_uid].content)
    return result, [folder / study_uid for study_uid in uids]


def from_records(paths, **request):
    return run_job(JobRequest([], 9000, priors=[Prior(p.name, p) for p in paths[:-1]], record=paths[-1], **request))


def scans(paths):
    return [Records.from_bytes(path.read_bytes()).scan for path in paths]


def followed(*records):
    return report_ct(records[-1], released_models(), Earlier(records[:-1])).findings


def altered(record, **values):
    return replace(
        record, reading=record.reading.model_copy(update={"ct": record.reading.ct.model_copy(update=values)})
    )


def with_pattern(record, quantity):
    pattern = record.reading.ct.pneumonia.model_copy(update={"positive": True, "quantity": quantity})
    return altered(record, pneumonia=pattern)


def reheaded(record, **attributes):
    buffer = BytesIO()
    samples.edited(pydicom.dcmread(BytesIO(record.header_bytes)), **attributes).save_as(buffer)
    return replace(record, header_bytes=buffer.getvalue())


def test_growing_disease_is_worse_where_it_grew(worsening):
    ct = worsening[0].findings.ct
    true_ml = [samples.lesion_ml(samples.phantom(disease)) for disease in (0.8, 1.2)]
    assert ct.progression.change_ml == pytest.approx(true_ml[1] - true_ml[0], rel=0.3)
    assert (ct.progression.days, ct.progression.lobes["right_lower"].verdict) == (5, "worse")
    assert ct.progression.lobes["left_upper"].verdict == "unchanged"
    assert [scan.verdict for scan in ct.course] == [None, "worse", "worse"]
    assert worsening[0].compared.keys() == {path.name for path in worsening[1][:-1]}


def test_relative_severity_waits_for_the_first_scan_with_the_pattern(worsening):
    clear, first, last = scans(worsening[1])
    findings = followed(with_pattern(clear, 5), with_pattern(first, 40), with_pattern(last, 50))
    assert (clear.reading.ct.score, clear.reading.ct.pneumonia.positive) == (0, False)
    assert [scan.relative_severity for scan in findings.ct.course] == [None, 100, 125]
    assert "ct.course.relative_severity" in followed(clear).withheld.keys() - findings.withheld.keys()


def test_the_forecast_reaches_the_pacs_only_if_the_site_asks(worsening, tmp_path):
    result, paths = worsening
    forecast = json.loads(result.files["findings.json"])["ct"]["forecast"]
    assert (forecast["extrapolation"], forecast["days"], forecast["scans"]) == (True, 5, 3)
    assert b"xtrapolat" not in result.files["sr.dcm"]
    plain, asked = from_records(paths), from_records(paths, forecast=True)
    assert list(numbers(asked.files["sr.dcm"])["Forecast"].values()) == [
        forecast[k] for k in ("involved_percent", "low", "high")
    ]
    assert [asked.files[name] == plain.files[name] for name in ("sc-01.png", "sc-02.png", "sc-03.png")] == [
        False,
        True,
        False,
    ]
    validate(written(tmp_path, asked))
    assert (
        errors(programs.run("dcentvfy", *(paths[0].parent / "in").iterdir(), *tmp_path.glob("*.dcm"), check=False))
        == []
    )


def test_the_sr_holds_the_changes_and_says_that_they_are_not_validated(worsening):
    result = worsening[0]
    progression, reported = result.findings.ct.progression, numbers(result.files["sr.dcm"])
    assert reported["Change since the prior"]["Change in volume involved"] == progression.change_ml
    assert reported["Right lower lobe"]["Change in volume involved"] == progression.lobes["right_lower"].change_ml
    assert b"No real follow-up scans have validated" in result.files["sr.dcm"]


def test_records_give_the_same_report_and_segmentations_as_the_originals(worsening):
    result, paths = worsening
    again = from_records(paths)
    assert (again.findings, again.fingerprint, again.files.keys()) == (
        result.findings,
        result.fingerprint,
        result.files.keys(),
    )
    assert (
        samples.parsed(again.files["seg-lesions.dcm"]).PixelData
        == samples.parsed(result.files["seg-lesions.dcm"]).PixelData
    )
    assert list(again.records) == [paths[-1].name]


def test_a_record_of_other_models_is_read_again(worsening):
    record = scans(worsening[1])[1]
    stale = altered(record, involved_ml=1)
    stale = replace(
        stale, reading=stale.reading.model_copy(update={"versions": {"ct-lungs": "older"}}), packed_maps=b""
    )
    assert Records(stale).under(released_models()).to_bytes() == worsening[1][1].read_bytes()


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda ct: {"contrast": True}, "The prior was made with contrast and the other without"),
        (lambda ct: {"volume_ml": round(ct.volume_ml / 1.21)}, "The lungs are 21% larger on this scan"),
        (lambda ct: {"volume_ml": round(ct.volume_ml * 1.21)}, "The lungs are 21% larger on the prior"),
        (lambda ct: {"volume_ml": round(ct.volume_ml * 1.19)}, None),
    ],
)
def test_scans_that_are_not_comparable_get_numbers_but_no_verdict_and_no_forecast(worsening, change, why):
    first, prior, scan = scans(worsening[1])
    findings = followed(first, altered(prior, **change(scan.reading.ct)), scan)
    progression = findings.ct.progression
    assert progression.change_ml == worsening[0].findings.ct.progression.change_ml
    assert (progression.verdict is None, progression.lungs["right"].verdict is None) == (bool(why),) * 2
    assert findings.withheld.get("ct.progression.verdict", "").startswith(why or "")
    assert (findings.ct.forecast is None) == bool(why)


def test_without_the_priors_lobes_the_lungs_are_compared(worsening):
    _, prior, scan = scans(worsening[1])
    findings = followed(altered(prior, lobes=None, score=None), scan)
    assert (findings.ct.progression.verdict, findings.ct.progression.lobes) == ("worse", None)
    assert {"ct.progression.lobes", "ct.forecast"} <= findings.withheld.keys()


def test_an_old_scan_is_a_prior_but_of_another_episode(worsening):
    _, prior, scan = scans(worsening[1])
    old, scan = reheaded(with_pattern(prior, 40), StudyDate="20230101"), with_pattern(scan, 50)
    assert [(s.starts_episode, s.relative_severity) for s in followed(old, scan).ct.course] == [(True, 100)] * 2


@pytest.mark.parametrize("other", [{"PatientID": "SOMEBODY"}, {"StudyDate": "20250101"}, {"StudyDate": ""}])
def test_another_patients_or_a_later_scan_is_no_prior(worsening, other):
    _, prior, scan = scans(worsening[1])
    assert followed(reheaded(prior, **other), scan).withheld["ct.progression"].startswith("No earlier chest CT")


def test_two_studies_of_one_session_are_not_compared_with_each_other(worsening):
    first, prior, scan = scans(worsening[1])
    prior, scan = (reheaded(r, StudyDate="20240311", StudyTime=time) for r, time in ((prior, "1001"), (scan, "1003")))
    assert followed(first, prior, scan).ct.progression.prior_study_instance_uid == first.study_uid


def test_a_caution_about_the_prior_is_passed_on(worsening):
    _, prior, scan = scans(worsening[1])
    prior = replace(prior, about=prior.about.model_copy(update={"warnings": ["Expiratory.", *scan.about.warnings]}))
    assert followed(prior, scan).warnings == [*scan.about.warnings, "On the prior: Expiratory."]


def test_a_study_with_a_ct_and_a_film_is_a_prior_for_both(worsening, analysed, tmp_path):
    scan = scans(worsening[1])[-1]
    both = samples.ct(PatientID=scan.patient.id, StudyDate="20240201")
    same = {"PatientID": scan.patient.id, "PatientName": both[0].PatientName, "PatientBirthDate": "", "PatientSex": ""}
    result = analysed(*both, samples.film(StudyInstanceUID=both[0].StudyInstanceUID, StudyDate="20240201", **same))
    (path := tmp_path / both[0].StudyInstanceUID).write_bytes(result.records[path.name].content)
    assert from_records([path, worsening[1][-1]]).compared == {path.name: result.records[path.name].image_digest}
    priors = [Prior(record.name, record) for record in (path, worsening[1][0])]
    assert analysed(samples.film(**same), priors=priors).compared.keys() == {path.name}
