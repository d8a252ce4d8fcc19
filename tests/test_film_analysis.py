import numpy as np
import pydicom
import pytest
import torch
from pydicom import uid
from scipy.special import expit

from chestnode.daemon.work.job import released_models
from chestnode.pipelines.analysis import analyse
from chestnode.pipelines.cxr.detection import detect
from chestnode.pipelines.cxr.lungs import split_zones
from chestnode.pipelines.networks.gradcam import grad_cam, normalised
from tests import needs, samples
from tests.field_reports import reported
from tests.samples import with_opacity

PIXELS = samples.chest_pixels


def centre(outline):
    return np.mean(outline, 0)


def test_zones_lie_on_the_patients_sides_in_order(analysed):
    cxr = analysed(samples.film()).findings.cxr
    for level in ("upper", "middle", "lower"):
        assert centre(cxr.zones[f"right_{level}"].outline)[0] < 230 < centre(cxr.zones[f"left_{level}"].outline)[0]
    heights = [centre(cxr.zones[f"right_{level}"].outline)[1] for level in ("upper", "middle", "lower")]
    assert heights == sorted(heights)


def test_a_mirrored_film_keeps_its_sides(analysed):
    plain = analysed(samples.film()).findings.cxr
    mirrored = analysed(samples.film(np.fliplr(PIXELS()), PatientOrientation="R\\F")).findings.cxr
    assert mirrored.pneumonia == plain.pneumonia
    assert centre(mirrored.lungs["right"].outline)[0] == pytest.approx(
        460 - centre(plain.lungs["right"].outline)[0], abs=4
    )


def test_zones_are_thirds_of_each_lungs_own_height():
    lungs = np.zeros((40, 10), np.uint8)
    lungs[3:33, :4], lungs[10:19, 6:] = 1, 2
    assert [zone.any(1).sum() for zone in split_zones(lungs).values()] == [10, 10, 10, 3, 3, 3]


@pytest.mark.parametrize(("row", "column"), [(200, 120), (190, 340)], ids=["right", "left"])
@reported("M6")
def test_grad_cam_peaks_on_a_planted_opacity(tmp_path, row, column):
    analysis = analyse(samples.instances(tmp_path, samples.film(with_opacity(row, column))), released_models())
    assert analysis.findings.cxr.pneumonia.positive
    peak = np.array(np.unravel_index(analysis.heat.argmax(), analysis.heat.shape)) / 512 * PIXELS().shape
    assert np.hypot(*(peak - (row, column))) < 55


@reported("M6")
def test_a_flat_map_draws_nothing():
    assert not normalised(grad_cam(torch.ones(1, 4, 8, 8), torch.sum)).any()


def test_a_marker_outside_the_lungs_does_not_decide(analysed):
    marked = PIXELS().copy()
    marked[5:25, 5:60:3] = 4095
    plain, other = (analysed(samples.film(pixels)).findings.cxr.pneumonia for pixels in (PIXELS(), marked))
    assert other.probability == pytest.approx(plain.probability, abs=0.03)


def test_the_latest_complete_frontal_is_taken_and_named(analysed):
    study = {"StudyInstanceUID": uid.generate_uid()}
    films = [
        samples.film(AcquisitionTime="0900", InstanceNumber=4, **study),
        samples.film(AcquisitionTime="0905", InstanceNumber=2, ViewPosition="PA", **study),
        samples.film(PIXELS()[200:], AcquisitionTime="0910", **study),
        samples.film(AcquisitionTime="0915", ViewPosition="LL", **study),
    ]
    findings = analysed(*films).findings
    assert findings.source_sop_instance_uids == [films[1].SOPInstanceUID]
    assert findings.source == "PA film, image 2, taken at 09:05: the latest complete frontal of 4 images"


UNJUDGEABLE = {
    "blank": lambda: samples.film(PIXELS() * 0),
    "lungs_cut_off": lambda: samples.film(PIXELS()[:250]),
    "negative": lambda: samples.film(photometric="MONOCHROME1"),
    "not_frontal": lambda: samples.film(ViewPosition="LL"),
    "child": lambda: samples.film(PatientAge="016Y"),
    "undecodable": lambda: samples.film(PixelData=PIXELS().tobytes()[:1000]),
    "for_processing": lambda: samples.film(SOPClassUID=uid.DigitalXRayImageStorageForProcessing),
    "too_large": lambda: samples.film(Rows=60000, Columns=60000),
    "too_small": lambda: samples.film(PIXELS()[::4, ::4]),
}


@pytest.mark.parametrize("code", UNJUDGEABLE)
@reported("P4")
def test_a_chest_film_that_cannot_be_judged_gets_one_capture_and_no_numbers(analysed, code):
    result = analysed(UNJUDGEABLE[code]())
    assert (result.findings.status, result.findings.reason_code, result.findings.cxr) == ("not_analysed", code, None)
    assert sorted(result.files) == ["findings.json", "sc-01.dcm", "sc-01.png"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: samples.public("RG3_UNCR.dcm"),
        lambda: samples.public("RG3_UNCR.dcm", BodyPartExamined=None, StudyDescription=None),
        lambda: samples.film(BodyPartExamined="KNEE", PixelData=b"\0\0"),
        lambda: samples.public("MR_small.dcm"),
    ],
    ids=["leg", "leg without tags", "undecodable knee", "MR"],
)
def test_what_is_not_ours_gets_no_dicom_result(analysed, make):
    result = analysed(make())
    assert (result.findings.reportable, list(result.files)) == (False, ["findings.json"])


def test_real_lateral_films_are_refused_by_their_pixels(analysed, held_out_films):
    laterals = [samples.collection_pixels(film) for film in held_out_films if film.detail == "lateral"]
    assert {analysed(samples.film(pixels)).findings.reason_code for pixels in laterals} == {"not_frontal"}


@pytest.mark.filterwarnings("ignore:Invalid value")
@pytest.mark.parametrize(
    "name", ["philips-j2k", "fuji-explicit", "fuji-implicit", "modalitylut-jpegll", "siim-jpeg", "nih-implicit"]
)
def test_real_chest_films_are_analysed(analysed, name):
    findings = analysed(pydicom.dcmread(needs.data("cxr", "dicom", f"chest-{name}.dcm"))).findings
    assert (findings.status, findings.reason) == ("analysed", None)


def test_a_late_lateral_or_annotated_copy_changes_no_number(analysed):
    film = samples.film(AcquisitionTime="0900")
    later = {"StudyInstanceUID": film.StudyInstanceUID, "AcquisitionTime": "0930"}
    copy = samples.film(with_opacity(200, 120), SOPClassUID=uid.SecondaryCaptureImageStorage, **later)
    assert analysed(film, samples.film(ViewPosition="LL", **later), copy).findings.cxr == analysed(film).findings.cxr


def test_a_limb_with_its_raw_twin_is_not_ours(analysed):
    leg = samples.public("RG3_UNCR.dcm", BodyPartExamined=None, StudyDescription=None)
    same = {key: leg.get(key) for key in ("StudyInstanceUID", "PatientID", "PatientBirthDate", "PatientSex")}
    twin = samples.film(PresentationIntentType="FOR PROCESSING", **same)
    assert analysed(leg, twin).findings.reason_code == "not_chest"


def test_only_a_borderline_probability_carries_a_caution(analysed, held_out_films):
    films = [film for film in held_out_films if film.read_by_radiologist][:20]
    results = [analysed(samples.film(samples.collection_pixels(film))).findings for film in films]
    gaps = {True: [], False: []}
    for findings in filter(lambda findings: findings.cxr, results):
        cautioned = any("close to the threshold" in warning for warning in findings.warnings)
        gaps[cautioned].append(round(abs(findings.cxr.pneumonia.probability - findings.cxr.pneumonia.threshold), 2))
    assert max(gaps[True]) <= 0.05 < min(gaps[False])


@reported("M4", "M5")
def test_the_probability_is_one_calibrated_sigmoid_of_the_film_beside_its_threshold(tmp_path):
    models, reported_values = released_models(), []
    network = models["cxr-pneumonia"]
    for pixels in (PIXELS() // 2, with_opacity(200, 120) * 15):
        analysis = analyse(samples.instances(tmp_path, samples.film(pixels, bits=16)), models)
        assert (analysis.pixels.min(), analysis.pixels.max()) == (0, 1)
        slope, offset = network.calibration.tolist()
        logit = slope * detect(network, analysis.record.canvas, analysis.record.lungs).logit + offset
        pneumonia = analysis.findings.cxr.pneumonia
        assert (pneumonia.probability, pneumonia.threshold) == pytest.approx(
            (expit(logit), network.threshold.item()), abs=0.006
        )
        reported_values.append(pneumonia.probability)
    assert reported_values[1] > reported_values[0] + 0.1
