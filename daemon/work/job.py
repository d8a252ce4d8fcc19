"""The one job function. It touches no socket and no ledger."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from io import BytesIO
from pathlib import Path

import pydicom
import structlog

from chestnode.daemon.logs import describe
from chestnode.daemon.reports.header import read_identity
from chestnode.daemon.reports.results import result_files
from chestnode.daemon.work.messages import UNREADABLE, JobRequest, JobResult, Remembered
from chestnode.pipelines.analysis import Analysis, analyse, remember
from chestnode.pipelines.ct.pipeline import CtAnalysis
from chestnode.pipelines.cxr.course import Earlier
from chestnode.pipelines.cxr.pipeline import CxrAnalysis, analyse_record
from chestnode.pipelines.cxr.record import Record
from chestnode.pipelines.imaging.instances import Instance, Kind, text
from chestnode.pipelines.networks.models import Models
from chestnode.weights.registry import Registry

log = structlog.get_logger()


@cache
def released_models() -> Models:
    return Models(Registry())


def run_job(request: JobRequest) -> JobResult:
    models = released_models()
    earlier, records = _earlier(request, models)
    analysis: Analysis
    own: Record | None
    if request.record:
        analysis = analyse_record(Record.from_bytes(request.record.read_bytes()), models, earlier)
        instances = []
    else:
        instances = _read(request.instances)
        analysis = analyse(instances, models, earlier)
    if isinstance(analysis, CxrAnalysis):
        own, priors = analysis.record, analysis.course.priors
        sources, patient = [analysis.record.header], read_identity(BytesIO(analysis.record.header_bytes))
    else:
        own, priors = remember(instances, models) if isinstance(analysis, CtAnalysis) else None, []
        by_uid = {instance.uid: instance for instance in instances}
        used = [by_uid[uid] for uid in analysis.findings.source_sop_instance_uids]
        sources, patient = [instance.header for instance in used], read_identity((used or instances)[0].path)
    records[analysis.findings.study_instance_uid] = own
    # `source` counts the study's other images, and a late lateral view is no reason to report again.
    found, identity = analysis.findings.model_dump_json(exclude={"source"}), BytesIO()
    patient.save_as(identity, implicit_vr=True)
    fingerprint = hashlib.sha256(found.encode() + identity.getvalue()).hexdigest()
    analysis = replace(analysis, findings=analysis.findings.model_copy(update={"revision": request.revision}))
    predecessor = pydicom.dcmread(BytesIO(request.predecessor)) if request.predecessor else None
    return JobResult(
        analysis.findings,
        result_files(analysis, patient, sources, request.series_number, predecessor),
        fingerprint,
        records={uid: _remembered(record) if record else None for uid, record in records.items()},
        compared={prior.study_uid: prior.film_digest for prior in priors},
    )


def _read(paths: Iterable[Path]) -> list[Instance]:
    return sorted(map(Instance.read, paths), key=lambda instance: (instance.kind is Kind.OTHER, instance.uid))


def _earlier(request: JobRequest, models: Models) -> tuple[Earlier, dict[str, Record | None]]:
    """The priors under today's models, and those of their records that are new."""
    records, new, problem = [], {}, request.priors_problem
    for prior in request.priors:
        try:
            stored = Record.from_bytes(prior.record.read_bytes()) if prior.record else None
            record = stored.under(models) if stored else remember(_read(prior.instances), models)
        except Exception as error:  # Whatever is wrong with a prior, this study still gets its report.
            log.warning("a prior could not be read", reason=describe(error))
            problem = problem or UNREADABLE
            continue
        records += [record] if record else []
        if not stored or record is not stored:
            new[prior.study_uid] = record
    return Earlier(records, problem), new


def _remembered(record: Record) -> Remembered:
    return Remembered(record.to_bytes(), record.film_digest, text(record.header, "SeriesInstanceUID"), record.sop_uid)
