import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_file_meta_info
from pydicom.tag import Tag

from chestnode.pipelines.imaging.decoding import TRANSFER_SYNTAXES
from chestnode.pipelines.imaging.instances import Instance, Kind, acquired, kind_of
from chestnode.pipelines.imaging.radiograph import read_radiograph
from chestnode.pipelines.imaging.scope import age_years
from tests import encodings, samples
from tests.field_reports import reported
from tests.variants import HANGINGS


def read(tmp_path, dataset):
    return read_radiograph(samples.instances(tmp_path, dataset)[0])


@reported("P3")
@pytest.mark.parametrize("syntax", TRANSFER_SYNTAXES, ids=lambda syntax: syntax.keyword)
def test_every_accepted_syntax_really_decodes(tmp_path, syntax):
    (path,) = encodings.save(tmp_path, syntax, samples.film())
    assert read_file_meta_info(path).TransferSyntaxUID == syntax
    difference = np.abs(read_radiograph(Instance.read(path)).pixels - read(tmp_path, samples.film()).pixels)
    assert difference.mean() < (0.01 if syntax in encodings.LOSSY else 1e-6)


@given(bits=st.integers(8, 16), inverted=st.booleans(), inverse_shape=st.booleans(), signed=st.booleans())
@reported("P2")
def test_polarity_depth_and_sign_do_not_matter(tmp_path, bits, inverted, inverse_shape, signed):
    shown = samples.chest_pixels() / 4095
    stored = np.rint((1 - shown if inverted else shown) * (2**bits - 1)) - signed * 2 ** (bits - 1)
    film = samples.film(
        stored.astype(np.int16 if signed else np.uint16),
        photometric="MONOCHROME1" if inverted else "MONOCHROME2",
        bits=bits,
        PresentationLUTShape="INVERSE" if inverted and inverse_shape else None,
    )
    assert np.abs(read(tmp_path, film).pixels - read(tmp_path, samples.film()).pixels).max() < 0.01


def test_a_window_is_applied_unless_it_hides_part_of_the_chest(tmp_path):
    stored = samples.chest_pixels()
    top = int(np.percentile(stored[122:366, 115:345], 98))
    mild = read(tmp_path, samples.film(WindowCenter=[top / 2, 5], WindowWidth=[top, 5])).pixels
    assert (np.abs(mild - (stored / top).clip(0, 1)).max() < 0.01, np.mean(mild == 1) > 0.02) == (True, True)
    for centre, width in ((2048, 2048), (128, 256)):
        harsh = samples.film(WindowCenter=centre, WindowWidth=width)
        assert np.array_equal(read(tmp_path, harsh).pixels, read(tmp_path, samples.film()).pixels)


def with_an_overlay_bit(pixels):
    return pixels | (np.indices(pixels.shape)[1] % 40 == 0).astype(np.uint16) << 14


def negative_table():
    lut = Dataset()
    lut.add_new("LUTDescriptor", "US", [4096, 65536 - 1024, 16])
    lut.add_new("LUTData", "OW", np.arange(4096, dtype="<u2").tobytes())
    return [lut]


SHUTTER = {"ShutterUpperHorizontalEdge": 61, "ShutterLowerHorizontalEdge": 548, "ShutterShape": "RECTANGULAR"}
SHUTTER |= {"ShutterLeftVerticalEdge": 61, "ShutterRightVerticalEdge": 520}
ODD_HEADERS = {
    "values above Bits Stored": (lambda pixels: pixels + 600, {"BitsStored": 12, "HighBit": 11}),
    "bits at the top of the word": (lambda pixels: pixels << 4, {"BitsStored": 12, "HighBit": 15}),
    "an overlay in an unused bit": (with_an_overlay_bit, {"BitsStored": 12, "HighBit": 11}),
    "no Bits Stored or Samples per Pixel": (np.copy, {"BitsStored": None, "SamplesPerPixel": None}),
    "a table from below zero": (np.copy, {"RescaleIntercept": -1024, "VOILUTSequence": negative_table()}),
    "a shutter": (lambda pixels: np.pad(pixels, 60, "reflect"), SHUTTER),
}


@pytest.mark.parametrize("oddity", ODD_HEADERS)
def test_an_odd_header_gives_the_plain_film(tmp_path, oddity):
    stored, attributes = ODD_HEADERS[oddity]
    film = samples.film(stored(samples.chest_pixels()), bits=16, **attributes)
    assert np.abs(read(tmp_path, film).pixels - read(tmp_path, samples.film()).pixels).max() < 1e-5


def test_a_sequence_that_is_none_or_is_damaged_and_not_needed_is_passed_over(analysed):
    film = samples.film()
    film.add_new("IssuerOfPatientIDQualifiersSequence", "LO", "SITE")
    film.add_new("VOILUTSequence", "OB", b"\0\0")
    tag = Tag("RequestAttributesSequence")
    film[tag] = RawDataElement(tag, "SQ", 6, b"\xfe\xff\0\xe0\1\2", 0, False, True)
    film.set_original_encoding(False, True, film._character_set)
    assert analysed(film).findings.status == "analysed"


@pytest.mark.parametrize(("orientation", "store"), HANGINGS.items())
def test_patient_orientation_is_undone_and_outlines_find_their_way_back(tmp_path, orientation, store):
    radiograph = read(tmp_path, samples.film(store(samples.chest_pixels()), PatientOrientation=orientation))
    assert np.array_equal(radiograph.pixels, read(tmp_path, samples.film()).pixels)
    mask = np.zeros(radiograph.pixels.shape, bool)
    mask[30:90, 100:140] = True
    rows, columns = np.nonzero(store(mask))
    outline = np.array(radiograph.orientation.outline(mask))
    assert outline.min(0).tolist() == [columns.min(), rows.min()]
    assert outline.max(0).tolist() == [columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize(
    ("attributes", "kind"),
    [
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "DX"}, Kind.FILM),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "CT"}, Kind.OTHER),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage, "Manufacturer": "chestnode"}, Kind.OTHER),
        ({"SOPClassUID": uid.MRImageStorage}, Kind.OTHER),
    ],
)
def test_what_counts_as_a_film(attributes, kind):
    assert kind_of(samples.film(**attributes)) is kind


@pytest.mark.filterwarnings("ignore:Invalid value")
@pytest.mark.parametrize(
    ("attributes", "years"),
    [
        ({"PatientAge": "018M"}, 1.5),
        ({"PatientAge": "62"}, 62),
        ({"PatientAge": "000D"}, 0),
        ({"PatientAge": "000Y", "PatientBirthDate": "20060306", "StudyDate": "20240305"}, 17),
        ({"PatientBirthDate": "2006.03.05", "StudyDate": "2024-03-05"}, 18),
        ({"PatientBirthDate": "00000000", "StudyDate": "20240305"}, None),
    ],
)
@reported("H3")
def test_age(attributes, years):
    assert age_years(samples.edited(Dataset(), **attributes)) == years


def test_acquisition_time_prevails_over_study_time():
    assert str(acquired(samples.film(AcquisitionDateTime="20240306010203+0100"))) == "2024-03-06 01:02:03"


@pytest.mark.filterwarnings("ignore:Invalid value")
@pytest.mark.parametrize(
    "attributes",
    [
        {"RescaleSlope": "", "RescaleIntercept": "", "WindowCenter": "", "WindowWidth": ""},
        {"WindowCenter": 2048, "WindowWidth": 4096, "VOILUTFunction": ""},
        {"VOILUTSequence": [], "ModalityLUTSequence": []},
    ],
    ids=str,
)
def test_empty_display_attributes_change_nothing(tmp_path, attributes):
    assert (
        np.abs(read(tmp_path, samples.film(**attributes)).pixels - read(tmp_path, samples.film()).pixels).max() < 0.01
    )


@given(keyword=st.sampled_from(["VOILUTSequence", "ModalityLUTSequence"]), bits=st.integers(8, 16), words=st.booleans())
def test_a_lookup_table_of_any_depth_is_applied(tmp_path, keyword, bits, words):
    table = np.rint(np.linspace(0, 1, 4096) ** 2 * (2**bits - 1)).astype("<u2")
    lut = Dataset()
    lut.add_new("LUTDescriptor", "US", [4096, 0, bits])
    lut.add_new("LUTData", *(("OW", table.tobytes()) if words else ("US", table.tolist())))
    expected = (samples.chest_pixels() / samples.chest_pixels().max()) ** 2
    assert np.abs(read(tmp_path, samples.film(**{keyword: [lut]})).pixels - expected).max() < 0.01


def test_grey_stored_as_rgb_with_a_window(tmp_path):
    rgb = np.dstack([samples.chest_pixels() // 16] * 3).astype(np.uint8)
    film = samples.film(rgb, photometric="RGB", bits=8, WindowCenter=128, WindowWidth=256)
    assert np.abs(read(tmp_path, film).pixels - read(tmp_path, samples.film()).pixels).max() < 0.02


def test_grey_stored_through_a_palette(tmp_path):
    film = samples.film(255 - (samples.chest_pixels() // 16).astype(np.uint8), photometric="PALETTE COLOR", bits=8)
    for colour in ("Red", "Green", "Blue"):
        film.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        film.add_new(f"{colour}PaletteColorLookupTableData", "OW", (np.arange(256)[::-1] * 257).astype("<u2").tobytes())
    assert np.abs(read(tmp_path, film).pixels - read(tmp_path, samples.film()).pixels).max() < 0.02


@given(widths=st.lists(st.integers(40, 400), min_size=4, max_size=4), grey=st.sampled_from([0, 2000, 4095, 65535]))
def test_padding_of_any_width_and_grey_is_cut_off(tmp_path, widths, grey):
    padded = np.pad(samples.chest_pixels(), [widths[:2], widths[2:]], constant_values=grey)
    radiograph = read(tmp_path, samples.film(padded, bits=16))
    assert np.array_equal(radiograph.pixels, read(tmp_path, samples.film()).pixels)
    assert radiograph.orientation.corner == (widths[0], widths[2])


def test_a_marker_that_is_stored_far_above_the_anatomy_leaves_it_its_greys(tmp_path):
    marked = samples.chest_pixels().copy()
    marked[5:25, 5:25] = 65535
    assert np.ptp(read(tmp_path, samples.film(marked, bits=16)).pixels[30:]) > 0.5
