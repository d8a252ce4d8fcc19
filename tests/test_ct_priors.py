"""A running node that fetches and remembers CTs."""

import json
import shutil

import pytest
from pydicom import uid

from chestnode.daemon.demo.harness import receiver
from tests import samples
from tests.programs import Node, Orthanc
from tests.samples import ct_course, edited


def course(node, scan, revision=1):
    return [point["study_instance_uid"] for point in node.findings(scan[0], revision)["ct"]["course"]]


def study_uids(*scans):
    return [scan[0].StudyInstanceUID for scan in scans]


@pytest.mark.parametrize("service", ["C-GET", "C-MOVE"])
def test_the_latest_chest_ct_is_fetched_without_its_reformats_and_a_misfiled_one_is_dropped(tmp_path, service):
    peer = f"priors = true\nc_get = {json.dumps(service == 'C-GET')}"
    node = Node(tmp_path, extra="priors.ct_count = 1", peer_extra=peer)
    too_many, prior, head, scan = ct_course(1, 1.2, 1, 0.8)
    head = [edited(head[0], StudyDescription="CT HEAD", SeriesDescription=None)]
    film = samples.film(PatientID=scan[0].PatientID, StudyDate=head[0].StudyDate)
    coronal = edited(samples.ct()[0], SeriesDescription="Thorax cor 3mm", SeriesInstanceUID=uid.generate_uid())
    raw = edited(samples.ct()[0], SOPClassUID=uid.RawDataStorage, SeriesInstanceUID=uid.generate_uid())
    for extra in (coronal, raw):
        edited(extra, **{key: prior[0].get(key) for key in ("PatientID", "StudyInstanceUID", "StudyDate")})
    for image in prior:
        edited(image, BodyPartExamined="ABDOMEN", SeriesDescription="Body 3.0")
    with Orthanc(tmp_path / "orthanc", node.peer_port, node.port) as orthanc, node:
        orthanc.store(too_many[0], raw, *prior, coronal, *head, film, *scan)
        orthanc.forward(scan[0])
        assert course(node, scan) == study_uids(prior, scan)
        assert node.findings(scan[0])["ct"]["progression"]["verdict"] == "improved"
        states = {study["study_instance_uid"]: study["state"] for study in node.studies()}
        assert states == dict(zip(study_uids(prior, scan), ("skipped", "delivered"), strict=True))
        assert len(list((node.data_dir / "spool" / prior[0].StudyInstanceUID).iterdir())) == len(prior)
        assert orthanc.results(prior[0].StudyInstanceUID) == []
        if service == "C-GET":
            shutil.rmtree(node.data_dir / "spool" / scan[0].StudyInstanceUID)
            orthanc.delete("Study", too_many[0])
            orthanc.refile(prior[0], "SOMEBODY")
            orthanc.forward(prior[0])
            assert course(node, scan, revision=2) == study_uids(scan)


def test_a_data_folder_of_ledger_version_2_opens_whole_and_its_cts_become_priors(tmp_path, analysed):
    old, scan = ct_course(1, 1)
    old_film, film = samples.course(None, None)
    node, record = Node(tmp_path), analysed(old_film).records[old_film.StudyInstanceUID]
    (node.data_dir / "history" / old_film.StudyInstanceUID).mkdir(parents=True)
    (node.data_dir / "history" / old_film.StudyInstanceUID / "abc.safetensors").write_bytes(record.content)
    paths = samples.save(node.data_dir / "spool" / old[0].StudyInstanceUID, *old)
    node.ledger.migrate("2")
    with node.ledger.transaction() as connection:
        for number, image in enumerate((old[0], old_film), 1):
            row = number, image.StudyInstanceUID, image.Modality, "delivered", 1, 1, 1, 0, 1, "print", None, None, None
            connection.exec_driver_sql(
                f"INSERT INTO studies VALUES ({','.join('?' * 13)}, 1, ?, '', '', '')", (*row, image.PatientID)
            )
        for image, path in zip(old, paths, strict=True):
            connection.exec_driver_sql(
                "INSERT INTO instances VALUES (1, ?, ?, NULL)", (image.SOPInstanceUID, path.stem)
            )
        memory = *["2024-03-01 10:15:00.000000"] * 2, record.image_digest, record.series_uid, record.sop_uid
        connection.exec_driver_sql("INSERT INTO history VALUES (2, ?, ?, 1, 1, 'abc', ?, ?, ?)", memory)
    with receiver("ORTHANC", node.peer_port), node:
        node.store(*scan, film)
        assert node.findings(scan[0])["ct"]["progression"]["verdict"] == "unchanged"
        assert node.course(film) == samples.study_uids(old_film, film)
    assert [(study["state"], study["revision"]) for study in node.studies()] == [("delivered", 1)] * 4
