import json
from dataclasses import replace
from io import BytesIO

import highdicom as hd
import numpy as np
import pytest
import safetensors.numpy
from scipy import ndimage

from chestnode.daemon.demo.phantom import phantom_series
from chestnode.daemon.reports.wording import title
from chestnode.pipelines.training.figures import dice
from tests import samples
from tests.encodings import remade, tilted
from tests.field_reports import reported
from tests.test_results import validate, written

POSITIONS = {
    "supine": ([1, 0, 0, 0, 1, 0], lambda pixels: pixels),
    "prone, enhanced": ([-1, 0, 0, 0, -1, 0], lambda pixels: pixels[::-1, ::-1]),
    "transposed, not square": ([0, 1, 0, 1, 0, 0], lambda pixels: pixels.T[:, 11:-10]),
}


def on_source(segmentation, series):
    """A label map with one slice per source frame, placed by the segmentation's own references."""
    frames = [(image.SOPInstanceUID, n + 1) for image in series for n in range(image.get("NumberOfFrames", 1))]
    own = series[0].get("PerFrameFunctionalGroupsSequence", ())
    origins = [plane.ImagePositionPatient for plane in [groups.PlanePositionSequence[0] for groups in own] or series]
    labels = np.zeros((len(frames), segmentation.Rows, segmentation.Columns), np.uint8)
    for groups, frame in zip(segmentation.PerFrameFunctionalGroupsSequence, segmentation.pixel_array, strict=True):
        source = groups.DerivationImageSequence[0].SourceImageSequence[0]
        level = frames.index((source.ReferencedSOPInstanceUID, source.get("ReferencedFrameNumber", 1)))
        assert groups.PlanePositionSequence[0].ImagePositionPatient == origins[level]
        assert not labels[level][frame > 0].any()
        labels[level][frame > 0] = groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
    return labels


@pytest.mark.parametrize("position", POSITIONS)
@reported("G5", "V5")
def test_segments_lie_on_the_sources_own_pixels_and_agree_with_the_report(analysed, position):
    cosines, stored = POSITIONS[position]
    series, phantom = remade(samples.ct(ImageOrientationPatient=cosines), stored), samples.phantom()
    series = [samples.enhanced(series)] if "enhanced" in position else series
    files = analysed(*series).files
    ct, report = json.loads(files["findings.json"])["ct"], hd.sr.srread(BytesIO(files["sr.dcm"])).content
    groups = {group.tracking_identifier: group for group in report.get_volumetric_roi_measurement_groups()}
    for layer, true, parts in (("anatomy", phantom.lungs, ct["lobes"]), ("lesions", phantom.lesions, ct["lesions"])):
        segmentation = samples.parsed(files[f"seg-{layer}.dcm"])
        labels = on_source(segmentation, series)
        assert dice(labels > 0, np.stack([stored(plane) for plane in true])) > (0.95 if layer == "anatomy" else 0.8)
        assert segmentation.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices == 5
        assert segmentation.FrameOfReferenceUID == series[0].FrameOfReferenceUID
        assert (
            segmentation.SharedFunctionalGroupsSequence[0].PlaneOrientationSequence[0].ImageOrientationPatient
            == cosines
        )
        for segment, (name, part) in zip(segmentation.SegmentSequence, parts.items(), strict=True):
            volume_ml = (labels == segment.SegmentNumber).sum() * phantom.pixel_mm**2 * phantom.step_mm / 1000
            assert volume_ml == pytest.approx(part["volume_ml"], rel=0.06, abs=3)
            cited = groups[title(name)].referenced_segment
            assert (cited.referenced_sop_instance_uid, cited.referenced_segment_numbers) == (
                segmentation.SOPInstanceUID,
                [segment.SegmentNumber],
            )
            assert (segment.SegmentLabel, segment.TrackingUID) == (title(name), groups[title(name)].tracking_uid)
    kinds = [
        segment.SegmentedPropertyTypeCodeSequence[0]
        for segment in samples.parsed(files["seg-anatomy.dcm"]).SegmentSequence
    ]
    assert [kind.SegmentedPropertyTypeModifierCodeSequence[0].CodeMeaning for kind in kinds] == 3 * ["Right"] + 2 * [
        "Left"
    ]
    right_half = np.stack([stored(plane) for plane in np.indices(phantom.hu.shape)[2] < 96])
    anatomy = on_source(samples.parsed(files["seg-anatomy.dcm"]), series)
    assert set(np.unique(anatomy[right_half])) == {0, 1, 2, 3}


@reported("M1")
def test_clear_lungs_after_surgery_get_valid_segmentations_per_lung(analysed, tmp_path):
    clear = samples.phantom(0)
    removed = (np.indices(clear.hu.shape)[2] > 96) & (
        (np.indices(clear.hu.shape)[0] > 36) | (np.indices(clear.hu.shape)[1] < 85)
    )
    series = phantom_series(
        replace(clear, hu=np.where(ndimage.binary_dilation(clear.lungs) & removed, np.int16(-100), clear.hu))
    )
    result = analysed(*series)
    assert (result.findings.ct.lobes, result.findings.ct.score) == (None, None)
    assert result.findings.withheld["ct.lobes"].startswith("The left lung is unusually small, as after surgery")
    anatomy = samples.parsed(result.files["seg-anatomy.dcm"])
    assert [segment.SegmentLabel for segment in anatomy.SegmentSequence] == ["Right lung", "Left lung"]
    lesions = samples.parsed(result.files["seg-lesions.dcm"])
    assert lesions.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices == 5
    validate(written(tmp_path, result))


def test_a_source_without_a_frame_of_reference_gets_its_numbers_and_no_segmentation(analysed):
    result = analysed(*samples.ct(FrameOfReferenceUID=None))
    assert not [name for name in result.files if name.startswith("seg")]
    assert b"Right middle lobe" in result.files["sr.dcm"]


@reported("G3")
@pytest.mark.parametrize("sheared", [True, False], ids=["gantry tilt", "oblique reformat"])
def test_a_tilted_series_is_straightened_and_its_results_lie_on_its_own_slices(analysed, sheared):
    phantom = samples.phantom()
    truth = phantom_series(replace(phantom, hu=(1000 * (phantom.lungs + 1 * phantom.lesions) - 1024).astype(np.int16)))
    true = np.stack([image.pixel_array for image in tilted(truth, -20, sheared=sheared)])
    series = tilted(samples.ct(), -20, sheared=sheared)
    result = analysed(*series)
    assert "The slices lean by 20 degrees" in result.findings.warnings[-1]
    for layer, level, least in (("anatomy", 500, 0.95), ("lesions", 1500, 0.8)):
        assert dice(on_source(samples.parsed(result.files[f"seg-{layer}.dcm"]), series) > 0, true > level) > least
    key = result.findings.ct.key_lesions["right"]
    plane = true[[image.SOPInstanceUID for image in series].index(key.sop_instance_uid)]
    columns, rows = np.array(key.outline, int).T
    assert ndimage.binary_dilation(plane > 1500, iterations=3)[rows, columns].mean() > 0.9


def test_a_record_of_format_1_is_reported_again(analysed, tmp_path):
    first = analysed(*samples.ct())
    parts = safetensors.numpy.load(*(record.content for record in first.records.values()))
    about = json.loads(parts["ct.about"].tobytes()) | {"format": 1}
    del about["layout"]["straightened"], about["layout"]["orientation"]["corner"]
    parts["ct.about"] = np.frombuffer(json.dumps(about).encode(), np.uint8)
    (tmp_path / "record").write_bytes(safetensors.numpy.save(parts))
    again = analysed(record=tmp_path / "record")
    assert again.findings == first.findings
    assert len({samples.parsed(result.files["seg-lesions.dcm"]).PixelData for result in (first, again)}) == 1
