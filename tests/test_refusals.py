"""Files that cannot be trusted get a reason, and never a number."""

import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from chestnode.daemon.work.job import released_models, run_job
from chestnode.daemon.work.messages import JobRequest
from chestnode.pipelines.analysis import analyse
from chestnode.pipelines.ct import pipeline as ct_pipeline
from chestnode.pipelines.imaging.decoding import TRANSFER_SYNTAXES
from chestnode.pipelines.imaging.files import MAX_NESTING
from chestnode.pipelines.imaging.instances import Instance
from chestnode.pipelines.imaging.radiograph import read_radiograph
from chestnode.pipelines.refusal import Reason, Refusal
from tests import encodings, samples
from tests.field_reports import reported

COMPRESSED = [syntax for syntax in TRANSFER_SYNTAXES if syntax.is_compressed]
PIXEL_DATA = b"\xe0\x7f\x10\x00"


def by_keyword(syntax):
    return syntax.keyword


def findings(tmp_path, *datasets):
    return analyse(samples.instances(tmp_path, *datasets), released_models()).findings


def refusal_and_peak_bytes(path):
    tracemalloc.start()
    try:
        with pytest.raises(Refusal) as refusal:
            read_radiograph(Instance.read(path))
        return refusal.value.reason, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@reported("P4")
@pytest.mark.parametrize("syntax", COMPRESSED, ids=by_keyword)
def test_half_a_compressed_stream_is_refused(tmp_path, syntax):
    (path,) = encodings.save(tmp_path, syntax, samples.film())
    film = encodings.with_stream(path, lambda stream: stream[: len(stream) // 4 * 2])
    assert findings(tmp_path, film).reason_code is Reason.UNDECODABLE


@reported("P4")
@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLosslessSV1, uid.JPEGBaseline8Bit], ids=by_keyword)
def test_damage_that_a_codec_passes_over_never_changes_the_answer(tmp_path, syntax):
    (path,), random = encodings.save(tmp_path, syntax, samples.film()), np.random.default_rng(0)
    expected, refused = findings(tmp_path, samples.film()).cxr.zones, 0

    def damaged(stream):
        at = int(random.integers(200, len(stream) - 600))
        return stream[:at] + (stream[-2:] if random.random() < 0.5 else bytes(512) + stream[at + 512 :])

    for _ in range(10):
        cxr = findings(tmp_path, encodings.with_stream(path, damaged)).cxr
        refused += not cxr
        for name, zone in cxr.zones.items() if cxr else ():
            assert zone.severity == pytest.approx(expected[name].severity, abs=0.35)
    assert refused >= 5


@reported("P4")
@pytest.mark.parametrize(
    "spoil",
    [np.zeros_like, lambda pixels: np.roll(pixels, 30, 0), lambda pixels: pixels * (np.indices(pixels.shape)[0] < 80)],
    ids=["blank", "shifted", "cut short"],
)
def test_one_corrupt_slice_through_the_lungs_is_refused(tmp_path, spoil):
    series = samples.ct()
    encodings.remade([series[30]], spoil)
    assert findings(tmp_path, *series).reason_code is Reason.UNDECODABLE


@pytest.mark.filterwarnings("ignore")
@given(share=st.floats(0, 0.999), syntax=st.sampled_from(TRANSFER_SYNTAXES[:3]), in_header=st.booleans())
def test_a_file_that_ends_anywhere_is_refused(tmp_path, share, syntax, in_header):
    film = samples.film()
    film.file_meta.TransferSyntaxUID = syntax
    (path,) = samples.save(tmp_path, film)
    content = path.read_bytes()
    path.write_bytes(content[: round(share * (900 if in_header else len(content) - 100))])
    with pytest.raises(Refusal) as refusal:
        read_radiograph(Instance.read(path))
    assert refusal.value.reason is Reason.UNDECODABLE


def nested(path, depth, *, defined):
    """Adds a Content Sequence within itself, so many times, to an explicit little-endian file."""
    sequence = b""
    for _ in range(depth):
        lengths = (len(sequence) + 8, len(sequence)) if defined else (0xFFFFFFFF,) * 2
        start = struct.pack("<HH2sxxIHHI", 0x40, 0xA730, b"SQ", lengths[0], 0xFFFE, 0xE000, lengths[1])
        sequence = start + sequence + (b"" if defined else struct.pack("<HHIHHI", 0xFFFE, 0xE00D, 0, 0xFFFE, 0xE0DD, 0))
    path.write_bytes(path.read_bytes().replace(PIXEL_DATA, sequence + PIXEL_DATA, 1))
    return path


@pytest.mark.parametrize("defined", [True, False])
@pytest.mark.parametrize(("depth", "code"), [(MAX_NESTING, None), (MAX_NESTING + 1, "too_large"), (5000, "too_large")])
def test_deep_nesting_is_refused_in_the_patients_own_study(tmp_path, depth, code, defined):
    film = samples.film()
    result = run_job(JobRequest([nested(*samples.save(tmp_path, film), depth, defined=defined)], 9000))
    capture = samples.parsed(result.files["sc-01.dcm"])
    assert (result.findings.reason_code, capture.PatientID) == (code, film.PatientID)


@pytest.mark.parametrize("claim", [{"Rows": 60000, "Columns": 60000}, {"NumberOfFrames": 2**31 - 1}], ids=str)
def test_a_header_that_claims_a_huge_image_costs_no_memory(tmp_path, claim):
    reason, peak_bytes = refusal_and_peak_bytes(*samples.save(tmp_path, samples.film(**claim)))
    assert (reason, peak_bytes < 1e6) == (Reason.TOO_LARGE, True)


@pytest.mark.parametrize(
    ("syntax", "marker", "offset", "size"),
    [
        (uid.JPEGLSLossless, b"\xff\xf7", 5, struct.pack(">HH", 30000, 30000)),
        (uid.JPEG2000Lossless, b"\xff\x51", 6, struct.pack(">II", 30000, 30000)),
    ],
    ids=["JPEG-LS", "JPEG 2000"],
)
def test_a_stream_that_claims_a_huge_image_never_reaches_its_codec(tmp_path, syntax, marker, offset, size):
    def inflated(stream):
        at = stream.index(marker) + offset
        return stream[:at] + size + stream[at + len(size) :]

    (instance,) = samples.instances(
        tmp_path, encodings.with_stream(*encodings.save(tmp_path, syntax, samples.film()), inflated)
    )
    with pytest.raises(Refusal) as refusal:
        instance.frames()
    assert "larger than the header says" in str(refusal.value.__cause__)


def test_a_deflated_file_is_inflated_no_further_than_its_header_warrants(tmp_path):
    film = samples.film(samples.chest_pixels() * 0)
    film.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    (path,) = samples.save(tmp_path, film)
    content = path.read_bytes()
    start, packer = 144 + int.from_bytes(content[140:144], "little"), zlib.compressobj(1, wbits=-15)
    parts = [zlib.decompress(content[start:], -15), *[bytes(50_000_000)] * 16]
    path.write_bytes(content[:start] + b"".join(map(packer.compress, parts)) + packer.flush())
    assert refusal_and_peak_bytes(path)[1] < 250e6


@pytest.mark.parametrize(
    ("first", "second", "mixed"),
    [
        ({}, {"PatientID": "OTHER"}, True),
        ({}, {"PatientBirthDate": "19800101"}, True),
        ({}, {"PatientSex": "M"}, True),
        ({"IssuerOfPatientID": "NORTH"}, {"IssuerOfPatientID": "SOUTH"}, True),
        ({"PatientID": ""}, {"PatientID": "", "PatientName": "Other^Person"}, True),
        ({"PatientBirthDate": ""}, {"PatientBirthDate": "", "PatientName": "Other^Person"}, True),
        ({}, {"IssuerOfPatientID": "SOUTH", "PatientBirthDate": "", "PatientName": "TESTNAME^G"}, False),
    ],
    ids=str,
)
def test_two_patients_under_one_study_uid_get_no_numbers(tmp_path, first, second, mixed):
    study = {"StudyInstanceUID": uid.generate_uid()}
    found = findings(tmp_path, samples.film(**study, **first), samples.film(**study, **second))
    assert found.reason_code == ("mixed_patients" if mixed else None)


@pytest.mark.parametrize(
    "upside_down", [False, True], ids=["prone entered as supine", "feet first entered as head first"]
)
def test_a_ct_whose_position_was_entered_wrongly_gets_no_sides(tmp_path, upside_down):
    series = samples.ct(ImageOrientationPatient=[-1, 0, 0, 0, 1 if upside_down else -1, 0])
    for image in series if upside_down else ():
        image.ImagePositionPatient[2] *= -1
    assert findings(tmp_path, *series).reason_code is Reason.TURNED


@reported("G6")
def test_a_lung_model_that_swaps_the_sides_of_a_ct_gives_no_numbers(tmp_path, monkeypatch):
    segment = ct_pipeline.segment_lungs
    monkeypatch.setattr(ct_pipeline, "segment_lungs", lambda *given: np.uint8([0, 2, 1])[segment(*given)])
    assert findings(tmp_path, *samples.ct()).reason_code is Reason.LUNGS_NOT_FOUND
