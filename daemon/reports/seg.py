"""A CT's label maps as DICOM segmentations, on the scanner's own grid."""

import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import starmap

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
from chestnode.daemon.reports.encoding import cited, coded, element, sequence, set_sequence
from chestnode.daemon.reports.header import Series, reference, tracking_uid
from chestnode.pipelines.arrays import LESIONS, Labels
from chestnode.pipelines.ct.layout import Layout
from chestnode.pipelines.ct.record import ScanRecord
from chestnode.pipelines.imaging.instances import MANUFACTURER, is_uid, text

_AS_SOURCE = element("SpatialLocationsPreserved", "YES") + coded(
    "PurposeOfReferenceCodeSequence", standard.DCM.SourceImageForImageProcessingOperation
)
_DERIVED = coded("DerivationCodeSequence", standard.DCM.Segmentation)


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
    labels, spans = layout.as_scanned(layer.labels), layout.grid_spans()
    planes = {span: _enlarged(labels[span.start : span.stop], layout) for span in set(spans)}
    numbers = [segment.label for segment in layer.segments.values()]
    shown = {(number, span) for span, plane in planes.items() for number in numbers if (plane == number).any()}
    every = [(number, index) for number in numbers for index in reversed(range(len(spans)))]
    frames = every if empty_frames else [(number, index) for number, index in every if (number, spans[index]) in shown]
    frames = frames or [(number, len(spans) // 2) for number in numbers]
    # highdicom makes the header, for one blank slice. The frames are far quicker to make in bulk.
    segmentation = hd.seg.Segmentation(
        source_images=[_source(record)],
        pixel_array=np.zeros((1, *layout.orientation.stored_shape), np.uint8),
        segmentation_type=hd.seg.SegmentationTypeValues.BINARY,
        segment_descriptions=[_description(record, *named) for named in layer.segments.items()],
        device_serial_number=MANUFACTURER,
        content_label=layer.name.upper(),
        content_description=wording.STATUS,
        omit_empty_frames=False,
        **series.arguments(1),
    )
    segmentation.NumberOfFrames = len(frames)
    segmentation.PixelData = _bits([(number, spans[index]) for number, index in frames], planes)
    _place(segmentation, record, frames)
    return series.adopt(segmentation)


def _bits(frames: Sequence[tuple[int, range]], planes: Mapping[range, Labels]) -> bytes:
    """They run on from frame to frame, so frames are packed in groups that end on a whole byte."""

    @cache
    def packed(*group: tuple[int, range]) -> bytes:
        return np.packbits([planes[span] == number for number, span in group], bitorder="little").tobytes()

    step = 8 // math.gcd(planes[frames[0][1]].size, 8)
    bits = b"".join(packed(*frames[start : start + step]) for start in range(0, len(frames), step))
    return bits + bytes(len(bits) % 2)


def _place(segmentation: Dataset, record: ScanRecord, frames: Sequence[tuple[int, int]]) -> None:
    """Each frame is a segment's number and the index of a slice."""
    slices, sop_class_uid = record.about.layout.slices, text(record.header, "SOPClassUID")
    ranks = {index: rank for rank, index in enumerate(sorted({index for _, index in frames}, reverse=True), 1)}

    def groups(number: int, index: int) -> bytes:
        source, indices = slices[index], struct.pack("<II", number, ranks[index])
        image, position = cited(sop_class_uid, source.sop_instance_uid), "\\".join(_decimals(source.origin_mm))
        image += element("ReferencedFrameNumber", f"{source.frame_number}") if source.frame_number else b""
        return (
            sequence("DerivationImageSequence", sequence("SourceImageSequence", image + _AS_SOURCE) + _DERIVED)
            + sequence("FrameContentSequence", element("DimensionIndexValues", indices))
            + sequence("PlanePositionSequence", element("ImagePositionPatient", position))
            + sequence("SegmentIdentificationSequence", element("ReferencedSegmentNumber", struct.pack("<H", number)))
        )

    set_sequence(segmentation, "PerFrameFunctionalGroupsSequence", starmap(groups, frames))
    images = [cited(sop_class_uid, own) for own in dict.fromkeys(slices[index].sop_instance_uid for index in ranks)]
    set_sequence(segmentation, "SourceImageSequence", images)
    set_sequence(segmentation.ReferencedSeriesSequence[0], "ReferencedInstanceSequence", images)


def _enlarged(labels: Labels, layout: Layout) -> Labels:
    """One slice from several of the grid. Each pixel takes the label that covers most of it."""
    shape = layout.orientation.stored_shape
    enlarged, best = np.zeros(shape, np.uint8), np.zeros(shape, np.uint8)
    for label in np.flatnonzero(np.bincount(labels.ravel())).astype(np.uint8) if labels.any() else ():
        stored = layout.orientation.stored(255 * (labels == label).mean(0)).astype(np.uint8, order="C")
        share = np.asarray(Image.fromarray(stored).resize(shape[::-1], Image.Resampling.BILINEAR))
        np.maximum(enlarged, label * (share > best), out=enlarged)  # The labels rise.
        np.maximum(best, share, out=best)
    return enlarged


def _source(record: ScanRecord) -> Dataset:
    """A clean header, with the geometry that all slices share."""
    layout, source = record.about.layout, reference(record.header)
    source.Modality, source.FrameOfReferenceUID = "CT", text(record.header, "FrameOfReferenceUID")
    source.SOPClassUID, source.PositionReferenceIndicator = uid.CTImageStorage, ""
    source.Rows, source.Columns = layout.orientation.stored_shape
    source.ImageOrientationPatient, source.PixelSpacing = _decimals(layout.cosines), _decimals(layout.pixel_mm)
    source.SpacingBetweenSlices = source.SliceThickness = format_number_as_ds(round(layout.step_mm, 4))
    source.ImagePositionPatient = _decimals(layout.slices[0].origin_mm)
    return source


def _decimals(values: Sequence[float]) -> list[str]:
    return [format_number_as_ds(float(value)) for value in values]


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
