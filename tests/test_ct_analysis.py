import shutil

import numpy as np
import pydicom
import pytest
from PIL import Image
from scipy import ndimage

from chestnode.daemon.reports.identity import read_identity
from chestnode.daemon.reports.results import result_files
from chestnode.daemon.work.job import released_models
from chestnode.pipelines.analysis import analyse
from chestnode.pipelines.arrays import RIGHT, involved
from chestnode.pipelines.components import extent
from chestnode.pipelines.ct.effusion import segment_effusion
from chestnode.pipelines.ct.estimates import disagreement
from chestnode.pipelines.ct.lesions import segment_lesions
from chestnode.pipelines.ct.lungs import segment_lungs
from chestnode.pipelines.findings import Estimate
from chestnode.pipelines.memory import Records
from chestnode.pipelines.networks.models import Models
from chestnode.pipelines.networks.regressors import Target, VolumeRegressor
from chestnode.pipelines.networks.storage import serialise
from chestnode.pipelines.training.figures import dice
from chestnode.pipelines.training.scans import read_scans
from chestnode.weights.registry import SHIPPED, Registry
from tests import needs, samples
from tests.encodings import remade
from tests.field_reports import reported
from tests.test_results import numbers
from tests.variants import strays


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
    findings = analysed(samples.edited(samples.enhanced(prone), PatientPosition="HFP")).findings
    other = findings.ct
    assert "did not lie supine" in findings.warnings[0]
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
@reported("G1", "M2")
def test_a_chest_ct_that_cannot_be_judged_gets_one_capture_and_no_numbers(analysed, code, make):
    result = analysed(*make())
    assert (result.findings.reason_code, result.findings.ct) == (code, None)
    assert sorted(result.files) == ["findings.json", "sc-01.dcm", "sc-01.png"]


@reported("G1")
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


@reported("G4")
def test_the_chest_is_found_among_other_series(analysed):
    chest = samples.ct(SeriesNumber=7)
    partial = samples.ct(StudyInstanceUID=chest[0].StudyInstanceUID)[:33]
    assert analysed(*partial, *chest, *strays(chest)).findings.source == (
        'Axial series 7, 60 slices every 5 mm, "Generated chest phantom", without 1 other image of the series: '
        "chosen from 2 axial stacks"
    )


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_a_real_scan_has_its_disease_on_the_side_that_the_radiologist_named(analysed):
    result = analysed(*map(pydicom.dcmread, needs.data("ct", "dicom", "ctmd_P002").iterdir()))
    ct = result.findings.ct
    assert ct.lungs["right"].involved_percent < 1 < ct.lungs["left"].involved_percent
    assert [name for name, lobe in ct.lobes.items() if lobe.score > 1] == ["left_upper", "left_lower"]
    assert (ct.pneumonia.positive, ct.contrast, ct.lesions["effusion"].volume_ml) == (True, False, 0)
    assert "sc-04.dcm" in result.files
    assert b"effusions may be missed or taken for one another" in result.files["sr.dcm"]
    record = Records.from_bytes(*(record.content for record in result.records.values())).scan
    lesions, peaks = involved(record.maps.lesions).astype(np.uint8), []
    for vote in (vote for vote in record.reading.votes if vote.positive):
        cells = np.asarray(Image.fromarray(vote.region.cut(lesions)).resize((7, 7), Image.Resampling.BOX))
        peaks.append((cells.flat[np.argmax(vote.heat)], cells.mean()))
    at_peak, anywhere = np.mean(peaks, 0)
    assert at_peak > 2 * anywhere


def test_clear_lungs_with_contrast_read_under_one_percent_and_score_nothing(analysed):
    result = analysed(*map(pydicom.dcmread, needs.data("ct", "dicom", "lidc_0006").iterdir()))
    ct = result.findings.ct
    assert (ct.involved_percent < 1, ct.score, ct.pneumonia.positive, ct.contrast) == (True, 0, False, True)
    assert "sc-03.dcm" not in result.files
    assert b"Ground glass opacity" not in result.files["sr.dcm"]


@reported("M3")
def test_fluid_behind_a_real_lung_is_effusion_and_no_involvement():
    scan = next(scan for scan in read_scans(needs.data()) if scan.id == "ctmd_normal002")
    behind = np.cumsum((scan.lungs == RIGHT)[:, ::-1], 1)[:, ::-1]
    rows = extent(scan.lungs == RIGHT, 1)
    fluid = (scan.lungs == RIGHT) & (behind < 12) & (np.indices(scan.hu.shape)[1] > rows.stop - 28)
    wet = ndimage.binary_dilation(fluid, iterations=2) & (scan.lungs == 0) & (scan.hu < -130) | fluid
    hu, models = np.where(wet, np.float32(10), scan.hu), released_models()
    lungs = segment_lungs(models["ct-lungs"], hu)
    assert dice(segment_effusion(models["ct-effusion"], hu, lungs), fluid) > 0.6
    assert (segment_lesions(models["ct-lesions"], hu, lungs) > 0)[lungs > 0].mean() < 0.01


def test_a_segmentation_far_from_the_estimate_gets_a_warning():
    estimate = Estimate(meaning="", unit="%", value=20, low=14, high=27)
    assert [bool(disagreement(percent, estimate)) for percent in (11, 12, 29, 30)] == [True, False, False, True]


def test_a_sites_marker_model_joins_the_stage_with_only_its_proven_targets(tmp_path):
    registry = Registry(shutil.copytree(SHIPPED, tmp_path / "models"))
    targets = [
        Target(name=name, meaning=name, unit="%", lowest=50, highest=100, margin=0.1) for name in ("spo2", "noise")
    ]
    network = VolumeRegressor()
    network.aim_at(targets)
    network.outputs.weight.data[:], network.outputs.bias.data[:] = 0, 0.8
    registry.add("ct-regression-site", serialise(network))
    assert "ct-regression-site" not in Models(registry).versions("ct")
    registry.judge("ct-regression-site", beats_baseline=True, proven_targets=("spo2",))
    instances = samples.instances(tmp_path, *samples.ct())
    analysis = analyse(instances, Models(registry))
    spo2 = analysis.ct.estimates["spo2"]
    assert (spo2.low, spo2.value, spo2.high, list(analysis.ct.estimates)) == (
        74.5,
        82,
        90.5,
        ["involved_percent", "spo2"],
    )
    assert "ct.estimates.noise" in analysis.findings.withheld
    files = result_files(analysis, read_identity(instances[0].header_bytes()), 9000, None)
    assert list(numbers(files["sr.dcm"])["Estimate: spo2"].values()) == [82, 74.5, 90.5]
