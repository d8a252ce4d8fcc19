import json
import os
from io import BytesIO

import highdicom as hd
import numpy as np
import pydicom
import pytest
from PIL import Image

from chestnode.daemon.reports.wording import title
from tests import needs, programs, samples
from tests.field_reports import reported
from tests.variants import NAMES, identity

XPATH_LIMITS = " ".join(f"-Djdk.xml.xpath{name}Limit=0" for name in ("TotalOp", "ExprOp", "ExprGrp"))


def real_ct():
    return [pydicom.dcmread(path) for path in needs.data("ct", "dicom", "petctdx_A0002").iterdir()]


STUDIES = {
    "film": lambda: [samples.public("RG1_UNCR.dcm")],
    "film with priors": lambda: samples.course(
        None, samples.consolidated(samples.LEFT_MIDDLE), samples.consolidated(samples.RIGHT_UPPER)
    ),
    "real CT": real_ct,
    "enhanced CT": lambda: [samples.enhanced(samples.ct())],
    "not analysed": lambda: [samples.film(ViewPosition="LL")],
}


def objects(result):
    return {name: samples.parsed(content) for name, content in result.files.items() if name.endswith(".dcm")}


def written(folder, result):
    for name, content in result.files.items():
        (folder / name).write_bytes(content)
    return sorted(folder.glob("*.dcm"))


def errors(done):
    return [line for line in (done.stdout + done.stderr).splitlines() if line.startswith("Error")]


def mistaken_groups(path):
    """Once one group refers to a segment, DicomSRValidator holds all to TID 1411, and misses a region in TID 1501."""
    *before, measurements = pydicom.dcmread(path).ContentSequence
    templates = [group.ContentTemplateSequence[0].TemplateIdentifier for group in measurements.ContentSequence]
    places = [f"1.{len(before) + 1}.{n}" for n, template in enumerate(templates, 1) if template == "1501"]
    regions = "Image Region", "Referenced Segment", "Volume Surface"
    return [f'"{region}"): within {place}:' for place in places for region in regions if "1411" in templates]


def validate(paths, *, templates=True):
    """The check of the templates is slow, and adds nothing where only the class differs."""
    for path in paths:
        done = programs.run("dciodvfy", path, check=False)
        assert {"SCImage", "ComprehensiveSR", "Comprehensive3DSR", "EnhancedSR", "Segmentation"} & set(
            done.stderr.split()
        )
        assert errors(done) == []
        if path.name == "sr.dcm" and templates:
            done = programs.run("DicomSRValidator", path, env=os.environ | {"JAVA_TOOL_OPTIONS": XPATH_LIMITS})
            assert "Found Root Template TID_1500" in done.stdout
            assert [line for line in errors(done) if not any(map(line.__contains__, mistaken_groups(path)))] == []
        for reader in [("dsrdump", "+Pl"), ("dsr2html",)] * (path.name == "sr.dcm"):
            done = programs.run(*reader, path)
            assert ("not a medical device" in done.stdout, done.stderr) == (True, "")


@pytest.mark.parametrize("study", STUDIES)
def test_validators_find_no_error(analysed, compared, tmp_path, study):
    paths = written(tmp_path, (compared if "priors" in study else analysed)(*STUDIES[study]()))
    assert (tmp_path / "sr.dcm" in paths) == (study != "not analysed")
    validate(paths)
    assert errors(programs.run("dcentvfy", *(tmp_path / "in").iterdir(), *paths, check=False)) == []


def numbers(report):
    content = hd.sr.srread(BytesIO(report)).content
    return {
        group.tracking_identifier: {item.name.meaning: item.value for item in group.get_measurements()}
        for group in (*content.get_image_measurement_groups(), *content.get_volumetric_roi_measurement_groups())
    }


def test_a_films_sr_and_json_agree(analysed):
    files = analysed(samples.film()).files
    findings = json.loads(files["findings.json"])
    cxr = findings["cxr"]
    assert (findings["schema"], findings["ct"], cxr["progression"]) == (1, None, None)
    assert findings["withheld"].keys() == {"cxr.progression", "cxr.since_first"}
    assert list(numbers(files["sr.dcm"])["Study summary"].values()) == [
        cxr["pneumonia"]["probability"],
        cxr["pneumonia"]["threshold"],
        cxr["severity"],
    ]
    groups = hd.sr.srread(BytesIO(files["sr.dcm"])).content.get_planar_roi_measurement_groups()
    for group, (name, zone) in zip(groups, cxr["zones"].items(), strict=True):
        assert group.finding_sites[0].laterality.meaning.lower() == name.split("_")[0]
        assert np.allclose(group.roi.value, [*zone["outline"], zone["outline"][0]])


def test_a_cts_sr_and_json_agree(analysed):
    files = analysed(*samples.ct()).files
    ct, reported = json.loads(files["findings.json"])["ct"], numbers(files["sr.dcm"])
    for name, part in (ct["lungs"] | ct["lobes"]).items():
        keys = "involved_percent", "involved_ml", "volume_ml", "mean_hu", "score"
        assert list(reported[title(name)].values()) == [part[key] for key in keys if key in part]
    for name, lesion in ct["lesions"].items():
        values = [lesion[key] for key in ("percent", "volume_ml", "mean_hu")]
        assert list(reported[title(name)].values()) == [value for value in values if value is not None]
    pattern, estimate = ct["pneumonia"], ct["estimates"]["involved_percent"]
    assert list(reported["Study summary"].values()) == [
        *(ct[key] for key in keys),
        *(pattern[key] for key in ("probability", "threshold", "quantity")),
    ]
    assert list(reported["Estimate: Percent involved"].values()) == [estimate[key] for key in ("value", "low", "high")]


@reported("V4")
def test_results_never_hang_in_place_of_the_source(analysed):
    result = analysed(samples.film(WindowCenter=2000, WindowWidth=4000, ViewPosition="PA"))
    capture, report = objects(result)["sc-01.dcm"], objects(result)["sr.dcm"]
    assert (capture.Modality, capture.SeriesNumber, report.SeriesNumber) == ("OT", 9000, 9001)
    assert not {"WindowCenter", "ViewPosition", "RescaleSlope"} & set(capture.dir())
    assert (report.VerificationFlag, report.PreliminaryFlag) == ("UNVERIFIED", "PRELIMINARY")
    assert np.array_equal(capture.pixel_array, Image.open(BytesIO(result.files["sc-01.png"])))


@reported("H4", "H5", "H6")
@pytest.mark.parametrize("character_set", NAMES)
def test_identity_reads_as_it_was_sent_and_our_own_text_is_ascii(analysed, tmp_path, character_set):
    qualifiers = [samples.edited(pydicom.Dataset(), UniversalEntityID="1.2.3", UniversalEntityIDType="ISO")]
    sent = identity(character_set, 7) | {"IssuerOfPatientIDQualifiersSequence": qualifiers}
    film = samples.film(**sent)
    (*captures, report), source = objects(analysed(film)).values(), pydicom.dcmread(*samples.save(tmp_path, film))
    source.SpecificCharacterSet = source.get("SpecificCharacterSet", "ISO_IR 100")
    assert not any("?" in str(source.get(keyword)) for keyword in sent)
    for result in (*captures, report):
        assert [result.get(keyword) for keyword in sent] == [source.get(keyword) for keyword in sent]
    texts = [element.value for element in report.iterall() if element.keyword in ("TextValue", "CodeMeaning")]
    assert all(text.isascii() and "?" not in text for text in texts)


def test_the_sr_reads_as_text(analysed, tmp_path):
    result = analysed(*samples.ct(SeriesDescription="Th\xf3rax <B70f>", ConvolutionKernel=["I70f", "2"]))
    written(tmp_path, result)
    lines = programs.run("dsrdump", "+Pl", tmp_path / "sr.dcm").stdout.splitlines()
    first_page = "\n".join(lines[:60])
    assert f"{result.findings.ct.involved_percent}% of the lungs involved" in first_page
    assert 'Axial series 1, 60 slices every 5 mm, "Thorax B70f", kernel I70f 2' in first_page
    assert not any("CONTINUOUS" in line for line in lines)
    assert "Right lower lobe, percent involved" in programs.run("dsr2html", tmp_path / "sr.dcm").stdout


@pytest.mark.filterwarnings("ignore:Invalid value")
@reported("H1", "H2", "H3")
def test_absent_and_illegal_values_become_empty(analysed):
    film = samples.film(PatientSex="U", PatientBirthDate="00000000", PatientName=None, StudyTime=None)
    for result in objects(analysed(film)).values():
        assert [result.PatientSex, result.PatientBirthDate, result.PatientName, result.StudyTime] == [""] * 4


@pytest.mark.filterwarnings("ignore")
def test_illegal_optional_values_do_not_make_a_result_invalid(analysed, tmp_path):
    film = samples.film(SpecificCharacterSet="UTF-8", QualityControlSubject="no")
    film.add_new("PatientWeight", "LO", "70,5")
    capture = written(tmp_path, analysed(film))[0]
    validate([capture])
    assert pydicom.dcmread(capture).SpecificCharacterSet == "ISO_IR 192"


def test_the_fingerprint_follows_usable_images_and_not_their_encoding(analysed):
    issuer = [samples.edited(pydicom.Dataset(), LocalNamespaceEntityID="RIS")]
    film = samples.film(IssuerOfAccessionNumberSequence=issuer, PatientID="PHANTOM")
    first = analysed(film).fingerprint
    film["IssuerOfAccessionNumberSequence"].is_undefined_length = True
    late = samples.ct(StudyInstanceUID=film.StudyInstanceUID)[0]
    assert analysed(film, late).fingerprint != first
    assert analysed(film, samples.edited(late, ImageOrientationPatient=[1, 0, 0, 0, 0, -1])).fingerprint == first


@pytest.mark.filterwarnings("ignore:Failed to")
@pytest.mark.parametrize(
    ("character_set", "name"),
    [("ISO_IR 13", b"\xd4\xcf\xc0\xde \xc0\xdb\xb3"), ("ISO_IR 192", b"M\xfcller^J\xf6rgen ")],
)
@pytest.mark.parametrize("make", [lambda **header: [samples.film(**header)], samples.ct], ids=["film", "CT"])
def test_a_name_that_does_not_survive_decoding_keeps_its_bytes(analysed, make, character_set, name):
    result = analysed(*make(SpecificCharacterSet=character_set, PatientName=name))
    assert all(name in result.files[file] for file in objects(result))
