"""From a site's table and studies to a collection and its audit."""

import nibabel
import numpy as np
import pytest
from PIL import Image, ImageDraw
from pydicom import Dataset

from chestnode.daemon.work.job import released_models
from chestnode.pipelines.arrays import LEFT, RIGHT
from chestnode.pipelines.cxr.lungs import segment_lungs
from chestnode.pipelines.imaging.instances import Kind
from chestnode.pipelines.training.figures import dice
from chestnode.pipelines.training.films import read_films
from chestnode.pipelines.training.scans import read_scans
from chestnode.pipelines.training.site import masks
from chestnode.pipelines.training.site.audit import Audit, Entry
from chestnode.pipelines.training.site.labels import read_labels
from chestnode.pipelines.training.site.studies import Study
from tests import samples, sites
from tests.programs import Node, Orthanc
from tests.sites import command, write_table


def imported(tmp_path, rows, *source, status=0):
    source = source or ("--images", tmp_path / "images")
    return command(
        "dataset", "--table", write_table(tmp_path / "t.csv", rows), *source, "--out", tmp_path, status=status
    )


def three_films():
    pixels = [None, samples.consolidated(samples.RIGHT_UPPER), samples.consolidated(samples.LEFT_MIDDLE)]
    return [samples.film(own, AccessionNumber=f"00{n}", PatientID=f"P{n // 2}") for n, own in enumerate(pixels, 1)]


def test_the_audit_names_each_row_that_is_left_out_and_no_patient(tmp_path):
    films = three_films()
    others = [
        samples.film(AccessionNumber="4", PatientID="P7"),
        samples.film(samples.with_opacity(300, 100), AccessionNumber="5", ViewPosition="LL"),
        samples.film(samples.with_opacity(300, 300), AccessionNumber="6"),
    ]
    samples.save(tmp_path / "images", *films, *others)
    rows = [{"accession": n, "pneumonia": "no" if n == 1 else "yes", "ward": "3"} for n in (1, 2, 3, 4, 5, 6, 9, 2)]
    rows[5]["patient"], rows[1]["extent"], rows[7]["extent"] = "somebody else", 80, 80
    audit = imported(tmp_path, rows)
    for line in (
        "4 of 8 rows are used: 4 films and 0 CTs",
        "Columns that are not read: 'ward'",
        "Implausible extent, taken as missing: rows 3, 9.",
        "Its image is that of an earlier row: row 5.",
        "Used for the gate alone: The header names a lateral",
        "Patient ID is not the row's: row 7.",
        "No such study: row 8.",
        "It repeats an earlier row: row 9.",
        "pneumonia: 4 known, 0 missing. 75% yes",
    ):
        assert line in audit
    first, second, third, _ = read = read_films(tmp_path / "data")
    assert [(film.finding, film.in_scope) for film in read[::3]] == [("normal", True), ("pneumonia", False)]
    assert first.patient != second.patient == third.patient and second.split == third.split
    assert samples.PATIENT_ID not in audit + (tmp_path / "data/cxr/index.csv").read_text()
    assert (tmp_path / "data").stat().st_mode & 0o077 == 0

    assert "Rows 2 and 3 are of one study, and differ" in imported(
        tmp_path, [rows[1], rows[1] | {"pneumonia": "no"}], status=1
    )
    crossing = [rows[1] | {"split": "train"}, rows[2] | {"split": "Test"}]
    assert "Rows 2 and 3 are of one patient, in the splits train and test" in imported(tmp_path, crossing, status=1)
    imported(tmp_path, rows[:1])
    assert len(list((tmp_path / "data/cxr/images").iterdir())) == 1


def test_the_audit_notices_a_scanner_that_gives_the_label_away(tmp_path):
    random = np.random.default_rng(0)
    table = read_labels(write_table(tmp_path / "t.csv", [{"accession": n, "pneumonia": n % 2} for n in range(200)]))
    entries = []
    for n, row in enumerate(table.rows):
        cells = {"scanner": "AB"[(n + (n % 10 < 2)) % 2], "view": random.choice(["AP", "PA"])}
        entries.append(Entry(row, Study(id="", kind=Kind.FILM, patient="", pixels="", taken=None, cells=cells), f"{n}"))
    scanner, view = Audit(table).text(entries).splitlines()[-2:]
    assert "Caution" in scanner and float(scanner.split("AUC ")[1][:4]) == pytest.approx(0.8, abs=0.05)
    assert "view" in view and "Caution" not in view


def test_masks_from_nifti_and_from_seg_land_on_the_anatomy(tmp_path, analysed):
    phantom, series = samples.phantom(), samples.ct(AccessionNumber="1", StudyDate="20240305")
    other = samples.ct(0.7, AccessionNumber="2")
    film = samples.film(np.rot90(samples.chest_pixels()), AccessionNumber="3")
    samples.save(tmp_path / "images", *series, *other, film)
    result = analysed(*other)
    for name in ("seg-anatomy.dcm", "seg-lesions.dcm"):
        (tmp_path / name).write_bytes(result.files[name])
    outlines = [lung.outline for lung in analysed(film).findings.cxr.lungs.values()]
    nibabel.Nifti1Image(filled(outlines, film).T, np.eye(4)).to_filename(tmp_path / "film.nii")
    rows = [
        {
            "accession": 1,
            "lungs": sites.save_nifti(tmp_path / "lungs.nii.gz", phantom.lungs & ~phantom.lesions, series),
            "spo2": 90,
        },
        {"accession": 2, "lobes": "seg-anatomy.dcm", "lesions": "seg-lesions.dcm"},
        {"accession": 3, "lungs": "film.nii"},
    ]
    rows[0] |= {"lesions": sites.save_nifti(tmp_path / "lesions.nii", phantom.lesions, series), "date": "2024-03-09"}
    assert "Markers left out, as over 2 days from the study: row 2" in imported(tmp_path, rows)
    drawn, ours = read_scans(tmp_path / "data")
    assert drawn.involved_percent == pytest.approx(100 * phantom.lesions.sum() / phantom.lungs.sum(), abs=0.3)
    assert np.mean(drawn.lungs[drawn.lesions] == RIGHT) > 0.7 and drawn.hu[drawn.lesions].mean() > -550
    assert (drawn.lungs_by, drawn.classes.any(), drawn.markers) == ("people", False, {})
    assert ours.involved_percent == pytest.approx(result.findings.ct.involved_percent, abs=0.3)
    volumes_ml = [lobe.volume_ml for lobe in result.findings.ct.lobes.values()]
    assert np.bincount(ours.lobes.ravel())[1:] * 0.012 == pytest.approx(volumes_ml, rel=0.05)
    (upright,) = read_films(tmp_path / "data")
    assert np.nonzero(upright.lungs == RIGHT)[1].mean() < 200 < 300 < np.nonzero(upright.lungs == LEFT)[1].mean()
    assert dice(upright.lungs > 0, segment_lungs(released_models()["cxr-lungs"], upright.canvas) > 0) > 0.97

    shifted = sites.save_nifti(tmp_path / "off.nii", np.roll(phantom.lungs, 90, 1), series)
    audit = imported(
        tmp_path,
        [{"accession": 1, "lungs": shifted}, rows[1] | {"accession": 3, "lungs": "seg-anatomy.dcm"}],
        status=1,
    )
    assert "does not lie on the lungs" in audit and "is of another study" in audit


@pytest.mark.parametrize(
    ("name", "labels"),
    {
        "Lung (COVID study)": (1, 0, 0),
        "Non-infected lung": (1, 0, 0),
        "GGO": (1, 0, 1),
        "Pleural effusion": (0, 0, 3),
        "Pericardial effusion": (0, 0, 0),
        "Liver lesion": (0, 0, 0),
        "lung_upper_lobe_right": (3, 3, 0),
    }.items(),
)
def test_a_segment_is_known_by_its_name(name, labels):
    segment = samples.edited(Dataset(), SegmentLabel=name)
    assert tuple(masks._label(segment, layer) for layer in ("lungs", "lobes", "lesions")) == labels


def filled(outlines, film):
    mask = Image.new("L", (film.Columns, film.Rows))
    for outline in outlines:
        ImageDraw.Draw(mask).polygon(outline, 255)
    return np.array(mask)


@pytest.mark.parametrize("c_get", [True, False], ids=["C-GET", "C-MOVE"])
def test_the_studies_of_a_table_are_pulled_from_the_pacs(tmp_path, c_get):
    node, films = Node(tmp_path, peer_extra=f"c_get = {str(c_get).lower()}"), three_films()
    rows = [{"accession": 1, "pneumonia": 0}, {"study_uid": films[2].StudyInstanceUID}, {"accession": "*"}]
    with Orthanc(tmp_path / "orthanc", node.peer_port, node.port) as pacs, node:
        pacs.store(*films)
        audit = imported(tmp_path / "orthanc", rows, "--peer", "pacs", "--config", node.config)
        assert "2 of 3 rows are used" in audit and "No such study: row 4" in audit
        assert any("training table" in event["detail"] for event in node.audit())
        assert not pacs.results(films[0].StudyInstanceUID)
