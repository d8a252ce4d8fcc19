"""A CT's label maps as DICOM segmentations, on the scanner's own grid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import highdicom as hd
import numpy as np
from PIL import Image
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes as standard
from pydicom.sr.coding import Code
from pydicom.valuerep import format_number_as_ds

from chestnode.daemon import VERSION
from chestnode.daemon.reports import codes, wording
from chestnode.daemon.reports.drawing import LESION_COLOURS, PART_COLOURS, Colour
from chestnode.daemon.reports.header import Series, reference, tracking_uid
from chestnode.daemon.reports.outgoing import citation
from chestnode.pipelines.arrays import LESIONS, Labels
from chestnode.pipelines.ct.layout import Layout
from chestnode.pipelines.ct.record import ScanRecord
from chestnode.pipelines.imaging.instances import MANUFACTURER, is_uid, text


@dataclass(frozen=True)
class Segment:
    label: int
    """In the label map, and its number in the segmentation."""
    category: Code
    kind: Code
    side: Code | None
    colour: Colour


@dataclass(frozen=True, eq=False)
class Layer:
    """Segments that never overlap, by their names in the findings."""

    name: str
    labels: Labels
    segments: Mapping[str, Segment]


def layers(record: ScanRecord) -> list[Layer]:
    """None if the source has no frame of reference, since a viewer could not place them."""
    if not is_uid(text(record.header, "FrameOfReferenceUID")):
        return []
    anatomy, names = record.anatomy
    parts = {
        name: Segment(label, codes.ANATOMY, *codes.site(name), PART_COLOURS[name]) for name, label in names.items()
    }
    lesions = {
        name: Segment(label, codes.ABNORMAL, codes.LESIONS[name], None, LESION_COLOURS[name])
        for name, label in LESIONS.items()
    }
    return [Layer("anatomy", anatomy, parts), Layer("lesions", record.maps.lesions, lesions)]


def build_seg(series: Series, record: ScanRecord, layer: Layer, *, empty_frames: bool) -> Dataset:
    """Only slices with a label get frames, unless `empty_frames`. A segmentation needs one, even if it is empty."""
    layout = record.about.layout
    labels = layout.as_scanned(layer.labels)
    enlarged = cache(lambda span: _enlarged(labels[span.start : span.stop], layout))
    planes = {index: enlarged(span) for index, span in enumerate(layout.grid_spans())}
    labelled = [index for index, plane in planes.items() if plane.any()]
    shown = list(planes) if empty_frames else labelled or [len(planes) // 2]
    segmentation = hd.seg.Segmentation(
        source_images=_sources(record, shown),
        pixel_array=np.stack([planes[index] for index in shown]),
        segmentation_type=hd.seg.SegmentationTypeValues.BINARY,
        segment_descriptions=[_description(record, *named) for named in layer.segments.items()],
        device_serial_number=MANUFACTURER,
        content_label=layer.name.upper(),
        content_description=wording.STATUS,
        omit_empty_frames=bool(labelled) and not empty_frames,
        **series.arguments(1),
    )
    if layout.slices[0].frame_number:
        _point_to_frames(segmentation, record)
    return series.adopt(segmentation)


def _enlarged(labels: Labels, layout: Layout) -> Labels:
    """One slice from several of the grid. Each pixel takes the label that covers most of it."""
    shape = layout.orientation.stored_shape
    enlarged, best = np.zeros(shape, np.uint8), np.zeros(shape, np.uint8)
    for label in np.unique(labels) if labels.any() else ():
        stored = layout.orientation.stored(255 * (labels == label).mean(0)).astype(np.uint8, order="C")
        cover = Image.fromarray(stored).resize(shape[::-1], Image.Resampling.BILINEAR)
        np.copyto(enlarged, label, where=(share := np.asarray(cover)) > best)
        np.maximum(best, share, out=best)
    return enlarged


def _sources(record: ScanRecord, shown: Sequence[int]) -> list[Dataset]:
    """Clean headers, one per slice. Each frame of an Enhanced CT stands in as an image whose UID is its index."""
    layout, sources = record.about.layout, []
    common = reference(record.header)
    common.Modality, common.FrameOfReferenceUID = "CT", text(record.header, "FrameOfReferenceUID")
    common.PositionReferenceIndicator = ""
    common.Rows, common.Columns = layout.orientation.stored_shape
    common.ImageOrientationPatient, common.PixelSpacing = _decimals(layout.cosines), _decimals(layout.pixel_mm)
    # Left to itself, highdicom would take the spacing from the labelled slices, however far apart they are.
    common.SpacingBetweenSlices = common.SliceThickness = format_number_as_ds(round(layout.step_mm, 4))
    common.SOPClassUID = uid.CTImageStorage
    del common.SOPInstanceUID
    for index in shown:
        place, source = layout.slices[index], Dataset(dict(common.items()))
        source.SOPInstanceUID = f"2.25.{index}" if place.frame_number else place.sop_instance_uid
        source.ImagePositionPatient = _decimals(place.origin_mm)
        sources.append(source)
    return sources


def _decimals(values: Sequence[float]) -> list[str]:
    return [format_number_as_ds(float(value)) for value in values]


def _point_to_frames(segmentation: Dataset, record: ScanRecord) -> None:
    layout, sop_class_uid = record.about.layout, text(record.header, "SOPClassUID")
    frames = segmentation.PerFrameFunctionalGroupsSequence
    items = [groups.DerivationImageSequence[0].SourceImageSequence[0] for groups in frames]
    # All are read before any is changed, because the frames of one slice share their item.
    places = [layout.slices[int(item.ReferencedSOPInstanceUID.rpartition(".")[2])] for item in items]
    for item, place in zip(items, places, strict=True):
        item.update(citation(sop_class_uid, place.sop_instance_uid))
        item.ReferencedFrameNumber = place.frame_number
    cited = [citation(sop_class_uid, sop_instance_uid) for sop_instance_uid in layout.sop_instance_uids]
    segmentation.ReferencedSeriesSequence[0].ReferencedInstanceSequence = segmentation.SourceImageSequence = cited


def _description(record: ScanRecord, name: str, segment: Segment) -> hd.seg.SegmentDescription:
    title, kind = wording.title(name), hd.sr.CodedConcept.from_code(segment.kind)
    if segment.side:
        kind.SegmentedPropertyTypeModifierCodeSequence = [hd.sr.CodedConcept.from_code(segment.side)]
    return hd.seg.SegmentDescription(
        segment_number=segment.label,
        segment_label=title,
        segmented_property_category=segment.category,
        segmented_property_type=kind,
        algorithm_type=hd.seg.SegmentAlgorithmTypeValues.AUTOMATIC,
        algorithm_identification=hd.AlgorithmIdentificationSequence(
            MANUFACTURER, standard.DCM.ArtificialIntelligence, VERSION
        ),
        tracking_uid=tracking_uid(record.header, title),
        tracking_id=title,
        display_color=hd.color.CIELabColor.from_rgb(*segment.colour),
    )
