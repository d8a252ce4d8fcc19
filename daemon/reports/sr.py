"""Findings as a TID 1500 measurement report."""

from collections.abc import Iterator, Sequence

import highdicom as hd
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes as standard

from chestnode.daemon.reports import codes
from chestnode.daemon.reports.groups import CONTAINS, Group
from chestnode.daemon.reports.header import Series, device_uid, reference
from chestnode.pipelines.imaging.instances import MANUFACTURER


def build_sr(
    series: Series,
    groups: list[Group],
    sources: Sequence[Dataset],
    others: Sequence[Dataset],
    predecessor: Dataset | None,
) -> Dataset:
    """`sources` come from `reference`. `others` are the segmentations and the priors."""
    findings = series.findings
    observer = sr.DeviceObserverIdentifyingAttributes(device_uid(findings), MANUFACTURER, MANUFACTURER, MANUFACTURER)
    report = sr.MeasurementReport(
        observation_context=sr.ObservationContext(
            observer_device_context=sr.ObserverContext(standard.DCM.Device, observer)
        ),
        procedure_reported=codes.CT_PROCEDURE if findings.ct else codes.FILM_PROCEDURE,
        imaging_measurements=groups,
        title=standard.DCM.ImagingMeasurementReport,
    )
    # Before the measurements. highdicom's own library demands attributes that many films lack.
    shown = {str(item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID) for item in _items(report[0], "IMAGE")}
    report[0].ContentSequence.insert(-1, _image_library([s for s in sources if s.SOPInstanceUID in shown]))
    # Otherwise a viewer runs all items of a container together, as if they were one sentence.
    for container in _items(report[0], "CONTAINER"):
        container.ContinuityOfContent = "SEPARATE"
    measurements = report[0].ContentSequence.pop()  # highdicom would copy and parse them all again.
    document = sr.ComprehensiveSR(
        # The first item decides the study that the report is filed in, so the priors come last.
        evidence=[*sources, *map(reference, others)],
        content=report[0],
        is_complete=True,
        previous_versions=[reference(predecessor)] if predecessor else None,
        coding_schemes=[hd.coding_schemes.CodingSchemeIdentificationItem(codes.PRIVATE_SCHEME, MANUFACTURER)],
        **series.arguments(1),
    )
    document.ContentSequence.append(measurements)
    return series.adopt(document)


def _items(item: Dataset, value_type: str) -> Iterator[Dataset]:
    if item.ValueType == value_type:
        yield item
    for child in item.get("ContentSequence", ()):
        yield from _items(child, value_type)


def _image_library(sources: Sequence[Dataset]) -> sr.ContainerContentItem:
    """Only the images that are drawn on. The evidence lists all, and hundreds here would bury the text."""
    group = sr.ContainerContentItem(standard.DCM.ImageLibraryGroup, relationship_type=CONTAINS)
    group.ContentSequence = sr.ContentSequence(
        [
            sr.ImageContentItem(codes.SOURCE, source.SOPClassUID, source.SOPInstanceUID, relationship_type=CONTAINS)
            for source in sources
        ]
    )
    library = sr.ContainerContentItem(standard.DCM.ImageLibrary, relationship_type=CONTAINS)
    library.ContentSequence = sr.ContentSequence([group])
    return library
