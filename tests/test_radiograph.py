import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from chestnode.pipelines.imaging.instances import TRANSFER_SYNTAXES, Instance, Kind, acquired, kind_of
from chestnode.pipelines.imaging.radiograph import read_radiograph
from chestnode.pipelines.imaging.scope import age_years
from chestnode.pipelines.refusal import Reason, Refusal
from tests import programs, samples

BY_DCMTK = {
    uid.ExplicitVRLittleEndian: ("dcmconv", "+te"),
    uid.ImplicitVRLittleEndian: ("dcmconv", "+ti"),
    uid.DeflatedExplicitVRLittleEndian: ("dcmconv", "+td"),
    uid.ExplicitVRBigEndian: ("dcmconv", "+tb"),
    uid.RLELossless: ("dcmcrle",),
    uid.JPEGLSLossless: ("dcmcjpls", "+el"),
    uid.JPEGLSNearLossless: ("dcmcjpls", "+en"),
    uid.JPEGLosslessSV1: ("dcmcjpeg", "+e1"),
    uid.JPEGLossless: ("dcmcjpeg", "+el"),
    uid.JPEGBaseline8Bit: ("dcmcjpeg", "+eb"),
}


def read(tmp_path, dataset):
    return read_radiograph(samples.instances(tmp_path, dataset)[0])


def encoded(tmp_path, syntax):
    film = samples.film()
    if syntax in BY_DCMTK:
        programs.run(*BY_DCMTK[syntax], *samples.save(tmp_path, film), tmp_path / "encoded.dcm")
        return Instance.read(tmp_path / "encoded.dcm")
    if syntax.keyword.startswith("HTJ2K"):
        film.PixelData = encapsulate([imagecodecs.htj2k_encode(film.pixel_array, reversible=True)])
        film.file_meta.TransferSyntaxUID, film.BitsStored, film.HighBit = syntax, 16, 15
    else:
        film.compress(syntax, **({"j2k_cr": [10]} if syntax == uid.JPEG2000 else {}))
    return samples.instances(tmp_path, film)[0]


@pytest.mark.parametrize("syntax", TRANSFER_SYNTAXES, ids=lambda syntax: syntax.keyword)
def test_every_accepted_syntax_really_decodes(tmp_path, syntax):
    instance = encoded(tmp_path, syntax)
    assert instance.header.file_meta.TransferSyntaxUID == syntax
    assert np.abs(read_radiograph(instance).pixels - read(tmp_path, samples.film()).pixels).mean() < 0.01


@pytest.mark.parametrize("syntax", [s for s in TRANSFER_SYNTAXES if s.is_compressed], ids=lambda s: s.keyword)
def test_half_a_compressed_stream_is_refused(tmp_path, syntax):
    from pydicom import dcmread
    from pydicom.encaps import generate_frames

    film = dcmread(encoded(tmp_path, syntax).path)
    stream = next(generate_frames(film.PixelData, number_of_frames=1))
    film.PixelData = encapsulate([stream[: len(stream) // 4 * 2]])
    with pytest.raises(Refusal) as refusal:
        read(tmp_path, film)
    assert refusal.value.reason is Reason.UNDECODABLE


@given(bits=st.integers(8, 16), inverted=st.booleans(), inverse_shape=st.booleans(), signed=st.booleans())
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


def test_the_window_is_applied(tmp_path):
    pixels = read(tmp_path, samples.film(WindowCenter=[2000, 5], WindowWidth=[1000, 5])).pixels
    assert np.abs(pixels - ((samples.chest_pixels() - 1500.0) / 1000).clip(0, 1)).max() < 0.01


@pytest.mark.parametrize(
    ("orientation", "store"),
    [
        ("L\\F", lambda a: a),
        ("R\\F", np.fliplr),
        ("L\\H", np.flipud),
        ("R\\H", lambda a: np.rot90(a, 2)),
        ("F\\L", np.transpose),
        ("F\\R", np.rot90),
        ("H\\L", lambda a: np.rot90(a, -1)),
        ("H\\R", lambda a: np.rot90(a, 2).T),
    ],
)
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
