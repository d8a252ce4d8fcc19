"""What `analyze` finds in folders as people bring them."""

import json

import pytest
from pydicom import uid

from chestnode.pipelines.imaging.folders import files_under, find_studies
from chestnode.pipelines.imaging.instances import Instance
from tests import encodings, programs, samples
from tests.test_refusals import nested


def found(*paths):
    return find_studies(files_under(paths))


@pytest.mark.parametrize(
    ("syntax", "meta"), [("+ti", False), ("+te", False), ("+tb", False), ("+te", True), ("+td", True)]
)
def test_a_file_without_a_preamble_or_an_extension_is_read(tmp_path, syntax, meta):
    film, path = samples.film(), tmp_path / "in" / "IM0001"
    path.parent.mkdir()
    programs.run("dcmconv", syntax, "+F" if meta else "-F", *samples.save(tmp_path, film), path)
    path.write_bytes(path.read_bytes()[132 * meta :])
    assert found(path.parent).studies[film.StudyInstanceUID].paths == [path]
    assert (Instance.read(path).frames()[0] == samples.chest_pixels()).all()


@pytest.mark.parametrize("rename", [str, str.lower, "{}.;1".format], ids=["as written", "lower case", "ISO 9660"])
def test_a_dicomdir_stands_for_what_it_lists(tmp_path, rename):
    disc, films = (
        tmp_path / "disque d'\xe9t\xe9",
        [samples.film(StudyID="1", SeriesNumber=1, InstanceNumber=1) for _ in range(3)],
    )
    for number, path in enumerate(samples.save(disc / "DICOM", *films)):
        path.rename(path.with_name(f"IM{number}"))
    programs.run("dcmmkdir", "+id", disc, "+D", disc / "DICOMDIR", "DICOM/IM0", "DICOM/IM1")
    (disc / "DICOM" / "IM1").unlink()
    for path in [*(disc / "DICOM").iterdir(), disc / "DICOMDIR"]:
        path.rename(path.with_name(rename(path.name)))
    listed = found(disc / rename("DICOMDIR"))
    assert (list(listed.studies), list(listed.damaged)) == ([films[0].StudyInstanceUID], [disc / "DICOM" / "IM1"])
    assert list(found(disc).studies) == samples.study_uids(films[0], films[2])


def test_links_are_followed_once_and_a_broken_one_is_named(tmp_path):
    film, folder = samples.film(), tmp_path / "in"
    samples.save(tmp_path / "elsewhere", film)
    folder.mkdir()
    for name, target in {"films": tmp_path / "elsewhere", "circle": folder, "broken": tmp_path / "gone"}.items():
        (folder / name).symlink_to(target)
    result = found(folder)
    assert (list(result.studies), list(result.damaged)) == ([film.StudyInstanceUID], [folder / "broken"])


def test_of_two_copies_the_whole_one_counts_and_another_patients_is_not_hidden(tmp_path, tmp_path_factory):
    film = samples.film()
    (tmp_path / "0.part").write_bytes(samples.save(tmp_path_factory.mktemp("plain"), film)[0].read_bytes()[:400_000])
    (whole,) = encodings.save(tmp_path, uid.JPEGLSLossless, film)
    assert found(tmp_path).studies[film.StudyInstanceUID].paths == [whole]
    samples.save(tmp_path, samples.edited(film, PatientID="OTHER"))
    assert len(found(tmp_path).studies[film.StudyInstanceUID].paths) == 2


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_no_bad_file_stops_the_rest_of_a_folder(tmp_path):
    folder = tmp_path / "R\xf6ntgen & CT [2024]"
    good, bare, cut, deep = (samples.film(PatientID=f"P{n}") for n in range(4))
    samples.save(folder, good)[0].rename(folder / "TH\xd3RAX 1.DCM")
    bare.file_meta.clear()
    bare.save_as(folder / "bare", implicit_vr=True)
    (path,) = samples.save(folder, cut)
    path.write_bytes(path.read_bytes()[:50_000])
    nested(*samples.save(folder, deep), 999, defined=False)
    samples.save(folder, samples.film(StudyInstanceUID="../escaped"))[0].rename(folder / "unfit")
    (folder / "garbled").write_bytes(bytes(128) + b"DICM\x02\x00\x10\x00XX" + b"\xff" * 99)
    strays = {"Thumbs.db": b"\xd0\xcf\x11\xe0" * 99, "empty": b"", "._bare": b"\0\5\x16\7", "raw": b"\x08\0" * 999}
    for name, content in strays.items():
        (folder / name).write_bytes(content)
    done = programs.chestnode("analyze", folder, "--out", tmp_path / "out")
    codes = {p.parent.name: json.loads(p.read_text())["reason_code"] for p in tmp_path.glob("out/*/findings.json")}
    assert codes == dict(
        zip(samples.study_uids(good, bare, cut, deep), [None, None, "undecodable", "too_large"], strict=True)
    )
    assert (done.returncode, (tmp_path / "escaped").exists()) == (1, False)
    assert "unfit: Its Study or SOP Instance UID" in done.stderr
    assert "garbled: " in done.stderr
    assert f"not DICOM or of no study: {len(strays)}." in done.stderr


@pytest.mark.filterwarnings("ignore:Invalid value")
@pytest.mark.parametrize("series_uid", [None, "../series"])
@pytest.mark.parametrize("make", [lambda **header: [samples.film(**header)], samples.ct], ids=["film", "CT"])
def test_an_odd_series_uid_does_not_fail_the_job(analysed, make, series_uid):
    result = analysed(*make(SeriesInstanceUID=series_uid, StudyInstanceUID=uid.generate_uid()))
    assert "sr.dcm" in result.files
