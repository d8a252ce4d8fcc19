"""One study in, one analysis out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from chestnode.pipelines.ct.pipeline import CtAnalysis, analyse_ct, report_ct
from chestnode.pipelines.cxr.pipeline import CxrAnalysis, analyse_films, report_film
from chestnode.pipelines.findings import Findings
from chestnode.pipelines.imaging.instances import Instance, Kind, text
from chestnode.pipelines.imaging.scope import check_one_patient, says_other_part
from chestnode.pipelines.imaging.timeline import Earlier
from chestnode.pipelines.memory import Records
from chestnode.pipelines.networks.models import Models
from chestnode.pipelines.refusal import NO_CHEST_MODALITY, Reason, Refusal, first_admitted


@dataclass(frozen=True)
class NoAnalysis:
    findings: Findings


Analysis = CxrAnalysis | CtAnalysis | NoAnalysis
Pipeline = Callable[[Sequence[Instance], Models, Earlier], Analysis]
_NO_PRIORS = Earlier()


def analyse(instances: Sequence[Instance], models: Models, earlier: Earlier = _NO_PRIORS) -> Analysis:
    """Route a study's instances by modality. A study with both a chest CT and films is reported on its CT."""
    scans, films = ([instance for instance in instances if instance.kind is kind] for kind in (Kind.CT, Kind.FILM))
    headers = [instance.header for instance in scans + films]
    try:
        if not headers:
            raise Refusal(Reason.NO_CHEST_MODALITY, NO_CHEST_MODALITY)
        check_one_patient(headers)
        routes: list[tuple[Pipeline, list[Instance]]]
        routes = [(analyse_ct, scans), (analyse_films, films)]
        return first_admitted(partial(pipeline, images, models, earlier) for pipeline, images in routes if images)
    except Refusal as refusal:
        reason, why = refusal.reason, refusal.text
    if headers and all(map(says_other_part, headers)):
        reason, why = Reason.NOT_CHEST, "The header names another part of the body."
    study_uid = text(instances[0].header, "StudyInstanceUID")
    return NoAnalysis(Findings(study_instance_uid=study_uid, status="not_analysed", reason=why, reason_code=reason))


def report(records: Records, models: Models, earlier: Earlier) -> CxrAnalysis | CtAnalysis:
    """On a study whose images are gone."""
    if records.scan:
        return report_ct(records.scan, models, earlier)
    assert records.film
    return report_film(records.film, models, earlier)
