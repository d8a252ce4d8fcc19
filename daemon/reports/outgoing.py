"""A stored result in the forms in which a peer may take it."""

from io import BytesIO

from pydicom import Dataset, dcmread, uid

from chestnode.daemon.config import SrClass
from chestnode.daemon.reports.identity import read_identity
from chestnode.daemon.reports.names import Citation

SR_CLASSES: dict[SrClass, uid.UID] = {
    "comprehensive": uid.ComprehensiveSRStorage,
    "comprehensive_3d": uid.Comprehensive3DSRStorage,
    "enhanced": uid.EnhancedSRStorage,
}
"""A report's content is valid in all of them."""


def citation(sop_class_uid: str, sop_instance_uid: str) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = sop_class_uid, sop_instance_uid
    return item


def as_sent(content: bytes) -> Dataset:
    """For a peer that takes only Implicit VR, pydicom would decode all text and encode it again."""
    result = dcmread(BytesIO(content))
    result.update(read_identity(content))
    return result


def recast(content: bytes, sop_class_uid: str, predecessor: Citation | None) -> Dataset:
    """The SR in another class, citing the one that the peer last stored.

    Whatever differs from the stored file is another instance, with the same UID on every try.
    """
    report, changes = as_sent(content), []
    if report.SOPClassUID != sop_class_uid:
        changes.append(sop_class_uid)
    if predecessor and "PredecessorDocumentsSequence" in report:
        series = report.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0]
        cited = series.ReferencedSOPSequence[0]
        if cited.ReferencedSOPInstanceUID != predecessor.sop_uid:
            series.SeriesInstanceUID, cited.ReferencedSOPClassUID, cited.ReferencedSOPInstanceUID = predecessor
            changes.append(predecessor.sop_uid)
    if changes:
        report.SOPInstanceUID = uid.generate_uid(entropy_srcs=[report.SOPInstanceUID, *changes])
        report.SOPClassUID = report.file_meta.MediaStorageSOPClassUID = uid.UID(sop_class_uid)
        report.file_meta.MediaStorageSOPInstanceUID = report.SOPInstanceUID
    return report
