import numpy as np
import pydicom
import pytest

from tests import needs, samples


def remade(series, change):
    for image in series:
        image.set_pixel_data(np.ascontiguousarray(change(image.pixel_array)), "MONOCHROME2", 12)
    return series


def test_the_phantoms_known_volumes_are_measured(analysed):
    phantom, findings = samples.phantom(), analysed(*samples.ct()).findings
    true_ml = phantom.lungs.sum() * phantom.pixel_mm**2 * phantom.step_mm / 1000
    assert findings.ct.volume_ml == pytest.approx(true_ml, rel=0.05)
    assert findings.ct.involved_percent == pytest.approx(100 * phantom.lesions.sum() / phantom.lungs.sum(), abs=3)
    assert findings.ct.lungs["right"].involved_percent > 2 * findings.ct.lungs["left"].involved_percent
    assert "phantom" in findings.warnings[0]


def test_prone_and_enhanced_copies_give_the_same_figures_and_outlines_in_their_own_pixels(analysed):
    series = samples.ct()
    supine = analysed(*series).findings.ct
    prone = remade(samples.ct(ImageOrientationPatient=[-1, 0, 0, 0, -1, 0]), lambda pixels: pixels[::-1, ::-1])
    other = analysed(samples.enhanced(prone)).findings.ct
    assert other.lungs == supine.lungs
    assert np.max(supine.key_lesions["right"].outline, 0)[0] < 96 < np.min(other.key_lesions["right"].outline, 0)[0]
    assert (
        series[other.key_lesions["right"].frame_number - 1].SOPInstanceUID
        == supine.key_lesions["right"].sop_instance_uid
    )


def round_field(pixels):
    return pixels * (np.hypot(*(np.indices(pixels.shape) - 96)) < 55).astype(np.uint16)


@pytest.mark.parametrize(
    ("code", "make"),
    [
        ("lungs_cut_off", lambda: samples.ct()[:35]),
        ("lungs_cut_off", lambda: samples.ct()[30:31]),
        ("lungs_cut_off", lambda: remade(samples.ct(), round_field)),
        ("lungs_cut_off", lambda: remade(samples.ct(), lambda pixels: pixels[:, 45:])),
        ("slices_missing", lambda: [image for index, image in enumerate(samples.ct()) if index not in range(28, 33)]),
        ("slices_too_thick", lambda: samples.ct()[::3]),
        ("blank", lambda: remade(samples.ct(), np.zeros_like)),
        ("lungs_not_found", lambda: samples.ct(RescaleIntercept=0)),
        ("no_axial_series", lambda: samples.ct(ImageOrientationPatient=[1, 0, 0, 0, 0, -1])[:1]),
        ("child", lambda: samples.ct(PatientAge="009Y")),
        ("undecodable", lambda: samples.ct(PixelData=b"\0\0")),
    ],
)
def test_a_chest_ct_that_cannot_be_judged_gets_one_capture_and_no_numbers(analysed, code, make):
    result = analysed(*make())
    assert (result.findings.reason_code, result.findings.ct) == (code, None)
    assert sorted(result.files) == ["findings.json", "sc-01.dcm", "sc-01.png"]


def test_one_missing_slice_is_a_warning(analysed):
    series = samples.ct()
    findings = analysed(*series[:30], *series[31:]).findings
    assert "unevenly spaced" in findings.warnings[0]
    assert findings.ct.volume_ml == pytest.approx(analysed(*series).findings.ct.volume_ml, rel=0.01)


@pytest.mark.parametrize(
    "make",
    [
        lambda: [samples.public("693_UNCR.dcm")],
        lambda: [samples.public("eCT_Supplemental.dcm")],
        lambda: samples.ct(BodyPartExamined="ABDOMEN", StudyDescription=None, SeriesDescription=None)[:25],
        lambda: samples.ct(StudyDescription="CT ABDOMEN PELVIS", SeriesDescription=None)[:25],
        lambda: remade(samples.ct(StudyDescription="CT THORACIC SPINE", SeriesDescription=None), round_field),
    ],
    ids=["head", "head perfusion map", "abdomen with lung bases", "abdomen by description", "thoracic spine"],
)
def test_other_body_parts_get_no_dicom_result(analysed, make):
    result = analysed(*make())
    assert (result.findings.reason_code, list(result.files)) == ("not_chest", ["findings.json"])


def test_the_chest_is_found_among_other_series(analysed):
    chest = samples.ct(SeriesNumber=7)
    partial = samples.ct(StudyInstanceUID=chest[0].StudyInstanceUID)[:33]
    assert analysed(*partial, *chest).findings.source.startswith("Axial series 7, 60 slices every 5 mm")


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_a_real_scan_has_its_disease_on_the_side_that_the_radiologist_named(analysed):
    lungs = analysed(*map(pydicom.dcmread, needs.data("ct", "dicom", "ctmd_P002").iterdir())).findings.ct.lungs
    assert lungs["right"].involved_percent < 1 < lungs["left"].involved_percent
