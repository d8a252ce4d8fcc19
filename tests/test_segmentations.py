import json
from dataclasses import replace
from io import BytesIO

import highdicom as hd
import numpy as np
import pytest
from scipy import ndimage

from chestnode.daemon.demo.phantom import phantom_series
from chestnode.daemon.reports.wording import title
from chestnode.pipelines.training.figures import dice
from tests import samples
from tests.test_ct_analysis import remade
from tests.test_results import validate, written

POSITIONS = {
    "supine": ([1, 0, 0, 0, 1, 0], lambda pixels: pixels),
    "prone, enhanced": ([-1, 0, 0, 0, -1, 0], lambda pixels: pixels[::-1, ::-1]),
    "transposed, not square": ([0, 1, 0, 1, 0, 0], lambda pixels: pixels.T[:, 11:-10]),
}


def on_source(segmentation, series):
    """A label map with one slice per source frame, placed by the segmentation's own references."""
    frames = [(image.SOPInstanceUID, n + 1) for image in series for n in range(image.get("NumberOfFrames", 1))]
    labels = np.zeros((len(frames), segmentation.Rows, segmentation.Columns), np.uint8)
    for groups, frame in zip(segmentation.PerFrameFunctionalGroupsSequence, segmentation.pixel_array, strict=True):
        source = groups.DerivationImageSequence[0].SourceImageSequence[0]
        level = frames.index((source.ReferencedSOPInstanceUID, source.get("ReferencedFrameNumber", 1)))
        assert groups.PlanePositionSequence[0].ImagePositionPatient[2] == level * samples.phantom().step_mm
        assert not labels[level][frame > 0].any()
        labels[level][frame > 0] = groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
    return labels


@pytest.mark.parametrize("position", POSITIONS)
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
