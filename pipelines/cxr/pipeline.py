"""From a study's films to findings."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, time
from functools import partial

from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from chestnode.pipelines.arrays import SIDES, Floats, Labels
from chestnode.pipelines.cxr.canvas import to_canvas
from chestnode.pipelines.cxr.detection import detect
from chestnode.pipelines.cxr.gate import check_film, check_lungs, check_view
from chestnode.pipelines.cxr.lungs import segment_lungs, split_zones
from chestnode.pipelines.findings import CxrFindings, FilmLung, Findings, Pneumonia, Zone, unmeasured
from chestnode.pipelines.imaging.instances import Instance, acquired, code, number, numbers, text
from chestnode.pipelines.imaging.radiograph import Radiograph, read_radiograph
from chestnode.pipelines.imaging.scope import check_adult, header_warnings, says_chest, says_other_part
from chestnode.pipelines.networks.architectures import FilmPneumonia
from chestnode.pipelines.networks.models import Models
from chestnode.pipelines.refusal import Reason, Refusal, first_admitted

BORDERLINE = 0.05


@dataclass(frozen=True, eq=False)
class CxrAnalysis:
    findings: Findings
    radiograph: Radiograph
    lungs: Labels
    heat: Floats
    """Both on the canvas."""


def analyse_films(films: Sequence[Instance], models: Models) -> CxrAnalysis:
    """Analyse the latest film that passes the gate."""
    latest_first = sorted(films, key=_order, reverse=True)
    candidates = (partial(_analyse, film, len(films), models) for film in latest_first)
    return first_admitted(candidates, chest_expected=any(says_chest(film.header) for film in films))


def _order(film: Instance) -> tuple[object, ...]:
    """An annotated copy or another program's overlay is later than its film, and must not displace it."""
    header, image_type = film.header, code(film.header, "ImageType")
    primary = "SECONDARY" not in image_type and text(header, "SOPClassUID") != SecondaryCaptureImageStorage
    series, image = (number(header, keyword, 0) for keyword in ("SeriesNumber", "InstanceNumber"))
    return primary, acquired(header) or datetime.min, image_type.startswith("ORIGINAL"), series, image, film.uid


def _analyse(film: Instance, film_count: int, models: Models) -> CxrAnalysis:
    if says_other_part(film.header, ["BodyPartExamined"]) and not says_chest(film.header):
        raise Refusal(Reason.NOT_CHEST, "The film's header names another part of the body.")
    radiograph = read_radiograph(film)
    canvas = to_canvas(radiograph.pixels)
    check_film(models["cxr-gate"], canvas)
    check_view(film.header)
    check_adult(film.header)
    lungs = segment_lungs(models["cxr-lungs"], canvas)
    warnings = check_lungs(lungs) + header_warnings(film.header)
    network = models["cxr-pneumonia"]
    assert isinstance(network, FilmPneumonia)
    detection = detect(network, canvas, lungs)
    if round(abs(detection.probability - detection.threshold), 2) <= BORDERLINE:
        warnings.append("The probability is close to the threshold, so the verdict could go either way.")
    outline = radiograph.orientation.outline
    cxr = CxrFindings(
        pneumonia=Pneumonia(
            probability=detection.probability, threshold=detection.threshold, positive=detection.positive
        ),
        lungs={name: FilmLung(outline=outline(lungs == side)) for name, side in SIDES.items()},
        zones={name: Zone(outline=outline(zone)) for name, zone in split_zones(lungs).items()},
    )
    findings = Findings(
        study_instance_uid=text(film.header, "StudyInstanceUID"),
        status="analysed",
        source_sop_instance_uids=[film.uid],
        source=_described(film.header, film_count),
        warnings=warnings,
        models=models.versions("cxr"),
        withheld=unmeasured("cxr", cxr),
        cxr=cxr,
    )
    return CxrAnalysis(findings, radiograph, lungs, detection.heat)


def _described(header: Dataset, film_count: int) -> str:
    view, taken = code(header, "ViewPosition"), acquired(header)
    parts = [f"{view if view in ('AP', 'PA') else 'Frontal'} film"]
    for name, keyword in (("series", "SeriesNumber"), ("image", "InstanceNumber")):
        parts += [f"{name} {value:.0f}" for value in numbers(header, keyword)]
    if taken and taken.time() != time.min:
        parts.append(f"taken at {taken:%H:%M}")
    return ", ".join(parts) + (f": the latest complete frontal of {film_count} images" if film_count > 1 else "")
