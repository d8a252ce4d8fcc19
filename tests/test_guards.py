"""TLS, and the limits on callers."""

import socket
import time

import numpy as np
import pytest
from pydicom import uid

from chestnode.daemon.demo.harness import LOOPBACK, is_listening, wait_for
from tests import certificates, samples
from tests.programs import Node, Orthanc, background, free_port, run
from tests.test_node import associate


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return certificates.issue(tmp_path_factory.mktemp("site"), "node", "pacs")


@pytest.fixture(scope="module")
def secure(tmp_path_factory, keys):
    port, tls = free_port(), certificates.setting("tls", keys, "node")
    options = {"listener": f"tls_port = {port}", "peer_extra": "tls = true\npriors = true"}
    with Node(tmp_path_factory.mktemp("secure"), extra=tls, **options) as node:
        node.tls_port = port
        yield node


def as_dcmtk(own, trusted):
    return "+tls", own / "pacs.key", own / "pacs.pem", "+cf", trusted / "trusted.pem"


def test_only_a_caller_with_a_trusted_certificate_gets_in_and_a_silent_one_holds_up_nobody(secure, keys, tmp_path):
    def echo(port, *options):
        return run("echoscu", "-aet", "ORTHANC", "-ta", 5, *options, LOOPBACK, port, check=False).returncode == 0

    strangers = certificates.issue(tmp_path / "strangers", "pacs")
    with socket.create_connection((LOOPBACK, secure.tls_port)):
        assert echo(secure.tls_port, *as_dcmtk(keys, keys))
    assert not echo(secure.tls_port, *as_dcmtk(strangers, keys))
    assert not echo(secure.tls_port, "+tla", "+cf", keys / "trusted.pem")
    assert not echo(secure.tls_port)
    assert not echo(secure.port)
    assert 'event="TLS failed" address=127.0.0.1' in secure.log.read_text()


def orthanc_with(folder, node, own, trusted):
    files = {
        "Certificate": own / "pacs.pem",
        "PrivateKey": own / "pacs.key",
        "TrustedCertificates": trusted / "trusted.pem",
    }
    modality = {"AET": "CHESTNODE", "Host": LOOPBACK, "Port": node.tls_port, "UseDicomTls": True}
    tls = {f"DicomTls{name}": str(path) for name, path in files.items()}
    return Orthanc(folder, node.peer_port, DicomTlsEnabled=True, DicomModalities={"chestnode": modality}, **tls)


def test_a_study_its_prior_and_its_results_travel_over_tls_and_never_to_an_impostor(secure, keys, tmp_path):
    prior, film = samples.course(None, None)
    with orthanc_with(tmp_path / "orthanc", secure, keys, keys) as orthanc:
        orthanc.store(prior, film)
        orthanc.forward(film)
        assert secure.course(film) == samples.study_uids(prior, film)
        assert len(orthanc.results(film.StudyInstanceUID)) == 3
    with orthanc_with(tmp_path / "impostor", secure, certificates.issue(tmp_path / "other", "pacs"), keys) as impostor:
        secure.command("resend", film.StudyInstanceUID)
        assert "each end trusts the other" in wait_for(lambda: secure.study(film.StudyInstanceUID)["problem"], "a try")
        assert impostor.find("Instance") == []


def test_dcmtk_sends_and_receives_over_tls(secure, keys, tmp_path):
    film = samples.film(PatientID="")
    with background("storescp", *as_dcmtk(keys, keys), "-od", tmp_path, secure.peer_port):
        sent = samples.save(tmp_path / "in", film)
        run("storescu", "-aet", "ORTHANC", "-R", *as_dcmtk(keys, keys), LOOPBACK, secure.tls_port, *sent)
        secure.findings(film)
    assert len(list(tmp_path.glob("SR*"))) >= 1


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    limits = "max_associations = 2\nidle_seconds = 1.5\nmax_object_mb = 5"
    with Node(tmp_path_factory.mktemp("strict"), listener=limits) as node:
        yield node


def test_one_association_too_many_is_rejected_and_silent_ones_are_ended(strict):
    assert all(is_listening(strict.port) for _ in range(5))
    time.sleep(0.5)
    first, second, third = (associate(strict, uid.CTImageStorage) for _ in range(3))
    assert (first.is_established, second.is_established, third.is_rejected) == (True, True, True)
    wait_for(lambda: not (first.is_established or second.is_established), "the idle time", 10)
    with socket.create_connection((LOOPBACK, strict.port), timeout=10) as stalled:
        stalled.sendall(b"\x01\x00\x00\x00\x10\x00 half a request")
        assert stalled.recv(1) in (b"", b"\x07")
    time.sleep(0.5)


@pytest.mark.parametrize("side", [1600, 4000])
def test_an_object_over_the_limit_is_refused_and_the_next_is_taken(strict, side):
    huge, film = samples.film(np.zeros((side, side), np.uint16)), samples.film()
    association = associate(strict, film.SOPClassUID)
    assert [association.send_c_store(image).Status for image in (huge, film)] == [0xC001, 0]
    association.release()
    assert (strict.study(huge.StudyInstanceUID), strict.study(film.StudyInstanceUID)["images"]) == ({}, 1)


def test_below_the_watermark_the_sender_is_told_to_try_later(tmp_path):
    film = samples.film()
    with Node(tmp_path, storage="least_free_gb = 1e6") as node:
        association = associate(node, film.SOPClassUID)
        assert association.send_c_store(film).Status == 0xA700
        association.release()
        assert (node.studies(), node.metrics()["chestnode_stores_total", "A700"]) == ([], 1)
        assert "so images are refused" in node.command("check", status=1)
