"""From a study's films to findings."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from pydicom.uid import SecondaryCaptureImageStorage

from chestnode.pipelines.arrays import SIDES, Floats
from chestnode.pipelines.cxr.canvas import to_canvas
from chestnode.pipelines.cxr.course import Course, follow
from chestnode.pipelines.cxr.detection import covid_score, detect
from chestnode.pipelines.cxr.gate import check_lungs, check_unbroken, check_view, edge_warnings, upright_turns
from chestnode.pipelines.cxr.lungs import segment_lungs, split_zones
from chestnode.pipelines.cxr.record import Record, as_canvas, quantised
from chestnode.pipelines.cxr.technique import view_of
from chestnode.pipelines.findings import UNPROVEN, CxrFindings, FilmLung, Findings, Pneumonia, Zone
from chestnode.pipelines.imaging.instances import Instance, acquired, code, number, numbers, text
from chestnode.pipelines.imaging.patients import has_clock
from chestnode.pipelines.imaging.radiograph import read_radiograph
from chestnode.pipelines.imaging.scope import check_adult, header_warnings, says_chest, says_other_part
from chestnode.pipelines.imaging.timeline import Earlier
from chestnode.pipelines.networks.architectures import FilmPneumonia
from chestnode.pipelines.networks.ensemble import FilmEnsemble
from chestnode.pipelines.networks.models import Models
from chestnode.pipelines.refusal import Reason, Refusal, first_admitted
from chestnode.weights.registry import ENSEMBLE

BORDERLINE = 0.05


@dataclass(frozen=True, eq=False)
class CxrAnalysis:
    findings: Findings
    record: Record
    pixels: Floats
    """The film upright, at the best resolution there is."""
    heat: Floats
    """On the canvas."""
    course: Course

    @property
    def priors(self) -> list[Record]:
        return self.course.priors


def choose_film(films: Sequence[Instance], models: Models) -> tuple[Record, Floats]:
    """Score the latest film that passes the gate. Also returns its pixels."""
    candidates = (partial(_admit, film, models) for film in sorted(films, key=_order, reverse=True))
    return first_admitted(candidates, chest_expected=any(says_chest(film.header) for film in films))


def analyse_films(films: Sequence[Instance], models: Models, earlier: Earlier) -> CxrAnalysis:
    return _report(*choose_film(films, models), len(films), models, earlier)


def report_film(record: Record, models: Models, earlier: Earlier) -> CxrAnalysis:
    """Report on a film whose original is gone."""
    return _report(record.under(models), record.canvas, 1, models, earlier)


def _order(film: Instance) -> tuple[object, ...]:
    """An annotated copy or another program's overlay is later than its film, and must not displace it."""
    header, image_type = film.header, code(film.header, "ImageType")
    primary = "SECONDARY" not in image_type and text(header, "SOPClassUID") != SecondaryCaptureImageStorage
    series, image = (number(header, keyword, 0) for keyword in ("SeriesNumber", "InstanceNumber"))
    return primary, acquired(header) or datetime.min, image_type.startswith("ORIGINAL"), series, image, film.uid


def _admit(film: Instance, models: Models) -> tuple[Record, Floats]:
    if says_other_part(film.header, ["BodyPartExamined"]) and not says_chest(film.header):
        raise Refusal(Reason.NOT_CHEST, "The film's header names another part of the body.")
    radiograph = read_radiograph(film)
    canvas = as_canvas(quantised(to_canvas(radiograph.pixels)))
    if quarters := upright_turns(models["cxr-gate"], canvas):
        radiograph = radiograph.turned(quarters)
        canvas = as_canvas(quantised(to_canvas(radiograph.pixels)))
    check_view(film.header)
    check_adult(film.header)
    lungs = segment_lungs(models["cxr-lungs"], canvas)
    check_lungs(lungs)
    check_unbroken(canvas, lungs)
    return Record.scored(film.header_bytes(), radiograph.orientation, canvas, lungs, models), radiograph.pixels


def _report(record: Record, pixels: Floats, film_count: int, models: Models, earlier: Earlier) -> CxrAnalysis:
    header, lungs, outline = record.header, record.lungs, record.orientation.outline
    warnings = edge_warnings(lungs) + header_warnings(header)
    ensemble = models.get(ENSEMBLE, FilmEnsemble) if ENSEMBLE in models else None
    detection = detect(ensemble or models.get("cxr-pneumonia", FilmPneumonia), record.canvas, lungs)
    typed = bool(ensemble) and models.proves(ENSEMBLE, "covid")
    if round(abs(detection.probability - detection.threshold), 2) <= BORDERLINE:
        warnings.append("The probability is close to the threshold, so the verdict could go either way.")
    course = follow(record, earlier, models)
    doubt, zones = course.doubt_of_sides, zip(split_zones(lungs).items(), record.scores.zones, strict=True)
    cxr = CxrFindings(
        pneumonia=Pneumonia(
            probability=detection.probability, threshold=detection.threshold, positive=detection.positive
        ),
        covid=covid_score(ensemble, detection) if ensemble and typed and detection.positive else None,
        severity=record.scores.total,
        lungs=None if doubt else {name: FilmLung(outline=outline(lungs == side)) for name, side in SIDES.items()},
        zones=None if doubt else {name: Zone(severity=score, outline=outline(zone)) for (name, zone), score in zones},
        progression=course.progression,
        since_first=course.since_first,
        course=course.curve,
    )
    withheld = {"cxr.progression": course.withheld} if course.withheld else {}
    if ensemble and not cxr.covid:
        withheld["cxr.covid"] = "No opacity was found." if typed else UNPROVEN
    if not course.since_first:
        withheld["cxr.since_first"] = "The episode has no film before the prior."
    if doubt:
        compared = [f"cxr.{key}.zones" for key in ("progression", "since_first") if getattr(cxr, key)]
        withheld |= dict.fromkeys(["cxr.lungs", "cxr.zones", *compared], doubt)
        warnings.insert(0, f"{doubt} Nothing is reported per side. Check the side marker.")
    replaced = "cxr-pneumonia" if ensemble else None
    findings = Findings(
        study_instance_uid=record.study_uid,
        status="analysed",
        source_sop_instance_uids=[record.sop_uid],
        source=_described(record, film_count),
        warnings=[*warnings, *course.warnings],
        models={name: version for name, version in models.versions("cxr").items() if name != replaced},
        withheld=withheld,
        cxr=cxr,
    )
    return CxrAnalysis(findings, record, pixels, detection.heat, course)


def _described(record: Record, film_count: int) -> str:
    header = record.header
    taken, parts = acquired(header), [f"{view_of(header) or 'Frontal'} film"]
    for name, keyword in (("series", "SeriesNumber"), ("image", "InstanceNumber")):
        parts += [f"{name} {value:.0f}" for value in numbers(header, keyword)]
    if taken and has_clock(taken):
        parts.append(f"taken at {taken:%H:%M}")
    if record.orientation.mirrors:
        parts.append("mirrored as its header says")
    if record.turned:
        parts.append("turned upright")
    return ", ".join(parts) + (f": the latest complete frontal of {film_count} images" if film_count > 1 else "")
