"""One SR in each of the storage classes that a peer may take. Its content is valid in all of them."""

from io import BytesIO

from pydicom import Dataset, dcmread, uid

from chestnode.daemon.config import SrClass

SR_CLASSES: dict[SrClass, uid.UID] = {
    "comprehensive": uid.ComprehensiveSRStorage,
    "comprehensive_3d": uid.Comprehensive3DSRStorage,
    "enhanced": uid.EnhancedSRStorage,
}


def recast(content: bytes, sop_class_uid: str, predecessor_class_uid: str | None) -> Dataset:
    """The SR in another class. It cites its predecessor in the class in which the peer stored that."""
    report = dcmread(BytesIO(content))
    report.SOPInstanceUID = _instance_uid(report.SOPInstanceUID, sop_class_uid)
    report.SOPClassUID = uid.UID(sop_class_uid)
    report.file_meta.MediaStorageSOPClassUID = report.SOPClassUID
    report.file_meta.MediaStorageSOPInstanceUID = report.SOPInstanceUID
    if predecessor_class_uid and "PredecessorDocumentsSequence" in report:
        cited = report.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence[0]
        cited.ReferencedSOPInstanceUID = _instance_uid(cited.ReferencedSOPInstanceUID, predecessor_class_uid)
        cited.ReferencedSOPClassUID = predecessor_class_uid
    return report


def _instance_uid(stored_uid: str, sop_class_uid: str) -> uid.UID:
    """Another class makes another instance, with the same UID on every try."""
    if sop_class_uid == uid.ComprehensiveSRStorage:
        return uid.UID(stored_uid)
    return uid.generate_uid(entropy_srcs=[stored_uid, sop_class_uid])
