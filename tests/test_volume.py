import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from chestnode.daemon.demo.phantom import Phantom, phantom_series
from chestnode.pipelines.ct.grid import STEP_MM, slab_edges_mm, to_grid
from chestnode.pipelines.imaging.stacks import axial_stacks
from chestnode.pipelines.imaging.volume import read_volume
from tests import samples
from tests.field_reports import reported
from tests.variants import padded

HU = np.random.default_rng(0).integers(-1000, 1000, (8, 12, 12), np.int16)


def small(**attributes):
    return [samples.edited(image, **attributes) for image in phantom_series(Phantom(HU, None, None))]


def volume(tmp_path, series):
    return read_volume(axial_stacks(samples.instances(tmp_path, *series))[0])


@given(order=st.permutations(range(8)), turned=st.booleans(), signs=st.tuples(*[st.sampled_from([1, -1])] * 2))
@reported("G5")
def test_any_order_and_patient_position_give_the_same_volume(tmp_path, order, turned, signs):
    series = small(PixelSpacing=[3, 2] if turned else [2, 3])
    for image in series:
        pixels, cosines = image.pixel_array[:: signs[1], :: signs[0]], [[signs[0], 0, 0], [0, signs[1], 0]]
        image.set_pixel_data(np.ascontiguousarray(pixels.T if turned else pixels), "MONOCHROME2", 12)
        image.ImageOrientationPatient = np.ravel(cosines[::-1] if turned else cosines).tolist()
    result = volume(tmp_path, [series[index] for index in order])
    assert np.array_equal(result.hu, HU)
    assert result.pixel_mm == (2, 3)


@reported("P1")
def test_enhanced_ct_gives_the_same_hounsfield_units(tmp_path):
    assert np.array_equal(volume(tmp_path, [samples.enhanced(small())]).hu, HU)


@reported("G4")
def test_a_scout_and_a_repeated_slice_fall_out_of_their_series(tmp_path):
    series = small()
    scout, repeat = small(SeriesInstanceUID=series[0].SeriesInstanceUID, InstanceNumber=99)[2:4]
    scout.ImageOrientationPatient, repeat.RescaleIntercept = [1, 0, 0, 0, 0, -1], 0
    assert np.array_equal(volume(tmp_path, [scout, repeat, *series]).hu, HU)


@reported("G2")
def test_two_acquisitions_in_one_series_are_not_interleaved(tmp_path):
    first = small(AcquisitionNumber=1)
    second = small(AcquisitionNumber=2, SeriesInstanceUID=first[0].SeriesInstanceUID)
    for image in second:
        image.ImagePositionPatient[2] += 1
    assert [len(stack.frames) for stack in axial_stacks(samples.instances(tmp_path, *first, *second))] == [8, 8]


def test_a_sequential_scan_is_one_stack(tmp_path):
    series = [samples.edited(image, AcquisitionNumber=index // 2) for index, image in enumerate(small())]
    assert np.array_equal(volume(tmp_path, series).hu, HU)


@reported("G3")
def test_gantry_tilt_takes_the_step_along_the_normal(tmp_path):
    series = small(ImageOrientationPatient=[1, 0, 0, 0, 0.96, -0.28])
    assert volume(tmp_path, series).stack.step_mm == pytest.approx(37.5 * 0.96)


@pytest.mark.parametrize(
    "worse",
    [
        {"SeriesDescription": "Chest expiration"},
        {"SeriesDescription": "Chest MIP"},
        {"SeriesDescription": "Neck", "StudyDescription": "CT neck and chest"},
        {"ImageType": ["DERIVED", "SECONDARY"]},
        {"RescaleType": "MGML"},
        {"ContrastBolusAgent": "Iodine"},
        {"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]},
    ],
    ids=str,
)
def test_the_plain_axial_series_is_preferred(tmp_path, worse):
    wanted = uid.generate_uid()
    series = small(SeriesNumber=1, **worse) + small(SeriesNumber=2, SeriesInstanceUID=wanted)
    assert volume(tmp_path, series).stack.header.SeriesInstanceUID == wanted


@given(steps=st.lists(st.floats(0.4, 9), min_size=5, max_size=40), seed=st.integers(0, 99))
def test_the_grid_keeps_the_amount_of_tissue(steps, seed):
    positions = np.cumsum(steps)
    slices = np.random.default_rng(seed).random((len(steps), 8, 8), np.float32)
    true_ml = slices.sum((1, 2)) @ np.diff(slab_edges_mm(positions))
    half_a_slice = 64 * STEP_MM / 2
    assert to_grid(slices, positions, (1, 1)).sum() * 4 * STEP_MM == pytest.approx(true_ml, abs=half_a_slice)


@given(value=st.sampled_from([-2000, -32768, 1024, 4095, 63536]), declared=st.booleans())
def test_padding_is_air_and_anatomy_of_the_same_value_stays(tmp_path, value, declared):
    expected = HU | 1
    expected[:, 6, 6] = 0
    series = padded(phantom_series(Phantom(expected, None, None)), value, declared=declared)
    outside = series[0].pixel_array == value
    outside[6, 6] = False
    expected[:, outside] = -1024
    assert np.array_equal(volume(tmp_path, series).hu, expected)


def test_two_kernels_in_one_series_are_not_interleaved(tmp_path):
    soft = small(ConvolutionKernel="B30f")
    sharp = small(ConvolutionKernel="B70f", SeriesInstanceUID=soft[0].SeriesInstanceUID)
    stacks = axial_stacks(samples.instances(tmp_path, *soft, *sharp))
    assert sorted(*zip(*({i.header.ConvolutionKernel for i in s.instances} for s in stacks), strict=True)) == [
        "B30f",
        "B70f",
    ]


def test_the_choice_among_like_series_does_not_depend_on_their_order(tmp_path):
    alike = [small(ConvolutionKernel=kernel, SeriesNumber=None) for kernel in ("B30f", "B50f", "B70f")]
    instances = samples.instances(tmp_path, *(image for series in alike for image in series))
    orders = (np.random.default_rng(seed).permutation(instances).tolist() for seed in range(10))
    assert len({axial_stacks(order)[0].header.ConvolutionKernel for order in orders}) == 1


def long(levels=range(40), offset_mm=0, **attributes):
    series = phantom_series(Phantom(HU.repeat(5, 0), None, None))
    for level, image in enumerate(series):
        image.ImagePositionPatient[2] += offset_mm
        samples.edited(
            image, **{"SeriesInstanceUID": "1.2", "StudyDate": "20240305", "InstanceNumber": level + 1} | attributes
        )
    return [series[level] for level in levels]


def sizes(tmp_path, series):
    return [len(stack.frames) for stack in axial_stacks(samples.instances(tmp_path, *series))]


@pytest.mark.parametrize("told_by", ["numbers", "times", "frames"])
def test_two_phases_without_acquisition_numbers_are_not_interleaved(tmp_path, told_by):
    first, second = (
        long(AcquisitionTime="1000"),
        long(offset_mm=1.7, AcquisitionTime="1001" if told_by == "times" else "1000"),
    )
    for image in second if told_by == "numbers" else ():
        image.InstanceNumber += 40
    assert sizes(tmp_path, [samples.enhanced(first + second)] if told_by == "frames" else first + second) == [40, 40]


def test_acquisitions_that_overlap_in_part_or_come_by_the_rotation_are_joined(tmp_path):
    assert sizes(tmp_path, long(range(24), AcquisitionNumber=1) + long(range(16, 40), AcquisitionNumber=2)) == [
        24,
        24,
        40,
    ]
    twice = [samples.edited(i, AcquisitionNumber=n // 4, InstanceNumber=n) for n, i in enumerate(long() + long())]
    assert sizes(tmp_path, twice) == [40, 40]


def test_neither_rounding_nor_the_words_of_an_original_lose_a_series(tmp_path):
    series = long(SeriesDescription="Chest, maximum inspiration, iodine")
    for image in series:
        image.PixelSpacing = [1.875 - 1e-6 * (image.InstanceNumber % 2)] * 2
    assert sizes(tmp_path, series) == [40]
