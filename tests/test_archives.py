"""Archives that take only some of the results."""

import threading
from contextlib import contextmanager

import pytest
from pydicom import uid
from pynetdicom import AE, evt

from chestnode.daemon.demo.harness import LOOPBACK, RESULT_CLASSES, receiver, wait_for
from tests import samples
from tests.field_reports import reported
from tests.programs import Node, Orthanc, free_port
from tests.test_results import validate
from tests.variants import identity

CAPTURE = uid.SecondaryCaptureImageStorage


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Node(tmp_path_factory.mktemp("node")) as node:
        yield node


@contextmanager
def fussy_archive(port, answer):
    """It accepts every class when asked. Yields what it stored, and the associations that were opened."""
    stored, associations = [], []

    def store(event):
        if not (status := answer(event)):
            stored.append(event.dataset)
        return status

    entity = AE("ORTHANC")
    for sop_class in (*RESULT_CLASSES, uid.EnhancedSRStorage):
        entity.add_supported_context(sop_class)
    handlers = [(evt.EVT_C_STORE, store), (evt.EVT_ACCEPTED, lambda event: associations.append(event.assoc))]
    entity.start_server((LOOPBACK, port), block=False, evt_handlers=handlers)
    try:
        yield stored, associations
    finally:
        entity.shutdown()


def revise(node, study_uid, revision):
    film = samples.film(StudyInstanceUID=study_uid, AcquisitionTime=f"{revision:02}00")
    node.store(film)
    node.findings(film, revision)


def predecessor(report):
    cited = report.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence[0]
    return cited.ReferencedSOPClassUID, cited.ReferencedSOPInstanceUID


@reported("N6")
def test_an_archive_without_comprehensive_sr_gets_a_valid_enhanced_one(node, tmp_path):
    series, accepted = samples.ct(), [CAPTURE, uid.EnhancedSRStorage]
    with receiver("ORTHANC", node.peer_port, accepted) as received:
        node.store(*series)
        problem = node.reaches(series[0].StudyInstanceUID, "delivered")["problem"]
    assert ("seg-anatomy.dcm did not reach pacs" in problem, "sr.dcm" in problem) == (True, False)
    (report,) = (result for result in received if result.Modality == "SR")
    stored = samples.parsed((node.data_dir / "results" / report.StudyInstanceUID / "1" / "sr.dcm").read_bytes())
    assert (report.SOPClassUID, report.ContentSequence) == (uid.EnhancedSRStorage, stored.ContentSequence)
    assert report.SOPInstanceUID != stored.SOPInstanceUID
    report.save_as(tmp_path / "sr.dcm", enforce_file_format=True, implicit_vr=True, little_endian=True)
    validate([tmp_path / "sr.dcm"], templates=False)


def test_each_revision_names_the_sr_that_the_archive_holds(node):
    study_uid, reports = uid.generate_uid(), []
    classes = [uid.EnhancedSRStorage, uid.Comprehensive3DSRStorage, uid.ComprehensiveSRStorage, uid.EnhancedSRStorage]
    for revision, sop_class in enumerate(classes, 1):
        with receiver("ORTHANC", node.peer_port, [CAPTURE, sop_class]) as received:
            revise(node, study_uid, revision)
        reports += [result for result in received if result.Modality == "SR"]
    assert [report.SOPClassUID for report in reports] == classes
    assert list(map(predecessor, reports[1:])) == [(r.SOPClassUID, r.SOPInstanceUID) for r in reports[:-1]]


@reported("N7")
def test_a_class_that_is_refused_only_at_c_store_gets_its_fallback_on_the_same_association(node):
    def answer(event):
        return 0x0122 * (event.request.AffectedSOPClassUID == uid.ComprehensiveSRStorage)

    with fussy_archive(node.peer_port, answer) as (stored, associations):
        revise(node, uid.generate_uid(), 1)
    assert [result.SOPClassUID for result in stored] == [CAPTURE, uid.EnhancedSRStorage]
    assert (len(associations), associations[0].requestor.maximum_length) == (1, 4 << 20)


def test_an_archive_that_hangs_up_on_segmentations_still_gets_the_sr(node):
    relents, series = threading.Event(), samples.ct()

    def answer(event):
        if event.request.AffectedSOPClassUID == uid.SegmentationStorage and not relents.is_set():
            event.assoc.abort()
            return 0xC000
        return 0

    with fussy_archive(node.peer_port, answer) as (stored, _):
        node.store(*series)
        wait_for(lambda: "SR" in [result.Modality for result in stored], "the SR")
        assert "SEG" not in [result.Modality for result in stored]
        relents.set()
        assert node.reaches(series[0].StudyInstanceUID, "delivered")["problem"] is None


def test_an_archive_that_takes_only_the_sr_is_served(node):
    with receiver("ORTHANC", node.peer_port, [uid.ComprehensiveSRStorage]) as received:
        revise(node, uid.generate_uid(), 1)
    assert [result.Modality for result in received] == ["SR"]


@reported("V2", "V5")
def test_each_peer_gets_the_kinds_and_the_class_that_it_is_set_to(tmp_path):
    series, ports = samples.ct(), {name: free_port() for name in ("reports", "overlays")}
    peers = {
        "reports": 'send_captures = false\nsend_seg = false\nsr_classes = ["comprehensive_3d"]',
        "overlays": "send_captures = false\nsend_sr = false",
    }
    tables = "".join(f"\n[peers.{name}]\nport = {ports[name]}\nresults = true\n{keys}" for name, keys in peers.items())
    with (
        Node(
            tmp_path, extra="results.empty_frames = true", peer_extra=f"send_sr = false\nsend_seg = false{tables}"
        ) as node,
        receiver("ORTHANC", node.peer_port) as captures,
        receiver("ORTHANC", ports["overlays"]) as overlays,
        Orthanc(tmp_path / "orthanc", ports["reports"]) as orthanc,
    ):
        node.store(*series)
        assert node.reaches(series[0].StudyInstanceUID, "delivered")["problem"] is None
        (report,) = orthanc.results(series[0].StudyInstanceUID)
    assert {result.Modality for result in captures} == {"OT"}
    assert [(result.Modality, result.NumberOfFrames) for result in overlays] == [("SEG", 5 * 60), ("SEG", 3 * 60)]
    assert samples.parsed(report).SOPClassUID == uid.Comprehensive3DSRStorage
    (tmp_path / "sr.dcm").write_bytes(report)
    validate([tmp_path / "sr.dcm"], templates=False)


@reported("H5")
@pytest.mark.filterwarnings("ignore")
def test_identity_arrives_byte_for_byte_at_an_archive_that_takes_only_implicit_vr(node):
    film = samples.film(**identity("ISO_IR 13", 7))
    with fussy_archive(node.peer_port, lambda event: event.context.transfer_syntax != uid.ImplicitVRLittleEndian) as (
        stored,
        _,
    ):
        node.store(film)
        node.findings(film)
    for keyword, sent in list(identity("ISO_IR 13", 7).items())[1:]:
        assert {result.get_item(keyword).value.strip() for result in stored} == {sent}


@pytest.mark.parametrize(
    ("status", "problem"), [(0xB000, None), (0x0111, None), (0x0118, "accept"), (0xA900, "accept")]
)
def test_what_a_status_means(node, status, problem):
    study_uid = uid.generate_uid()
    with fussy_archive(node.peer_port, lambda event: status * (event.dataset.Modality == "SR")):
        revise(node, study_uid, 1)
    assert problem in node.study(study_uid)["problem"] if problem else node.study(study_uid)["problem"] is None


def test_a_capture_that_the_archive_has_no_room_for_waits_behind_the_sr(node):
    roomy, film = threading.Event(), samples.film()
    with fussy_archive(node.peer_port, lambda e: 0xA700 * (e.dataset.Modality == "OT" and not roomy.is_set())) as (
        stored,
        _,
    ):
        node.store(film)
        assert wait_for(lambda: stored, "the SR")[0].Modality == "SR"
        roomy.set()
        assert node.reaches(film.StudyInstanceUID, "delivered")["problem"] is None
