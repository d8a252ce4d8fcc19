"""The one job function. It touches no socket and no ledger."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, lru_cache
from io import BytesIO
from pathlib import Path

import pydicom
import structlog
from pydicom import Dataset

from chestnode.daemon.logs import describe
from chestnode.daemon.reports.identity import read_identity
from chestnode.daemon.reports.results import result_files
from chestnode.daemon.work.messages import UNREADABLE, JobRequest, JobResult, Remembered
from chestnode.pipelines.analysis import Analysis, NoAnalysis, analyse, report
from chestnode.pipelines.ct.record import ScanRecord
from chestnode.pipelines.findings import Findings
from chestnode.pipelines.imaging.instances import Instance, Kind, text
from chestnode.pipelines.imaging.stacks import axial_frames
from chestnode.pipelines.imaging.timeline import Earlier
from chestnode.pipelines.memory import Records, remember
from chestnode.pipelines.networks.models import Models
from chestnode.weights.registry import MANIFEST, Registry
from chestnode.weights.selection import Chosen

log = structlog.get_logger()


@cache
def released_models() -> Models:
    return Models(Registry())


@lru_cache(maxsize=1)
def _site_models(*chosen: tuple[str, Path, int]) -> Models:
    return released_models().with_chosen({name: folder for name, folder, _ in chosen})


def models_in_use(chosen: Chosen) -> Models:
    """A notebook may train again into the same folder, so a new manifest means new models."""
    stamped = [(name, folder, (folder / MANIFEST).stat().st_mtime_ns) for name, folder in chosen.items()]
    return _site_models(*stamped) if chosen else released_models()


def run_job(request: JobRequest) -> JobResult:
    models = models_in_use(request.models)
    instances = [] if request.record else _read(request.instances)
    if request.history_only:
        uid, kept = text(instances[0].header, "StudyInstanceUID"), remember(instances, models)
        unreported = Findings(study_instance_uid=uid, status="not_analysed")
        return JobResult(unreported, {}, "", {uid: _remembered(kept) if kept else None})
    priors, new, problem = _priors(request, models)
    merged = frozenset(prior.study_uid for prior in request.priors if prior.merged)
    earlier = Earlier([record for records in priors.values() for record in records], problem, merged)
    analysis, own, patient = _analyse(request, instances, models, earlier)
    new[analysis.findings.study_instance_uid] = own
    fingerprint = _fingerprint(analysis.findings, patient, instances)
    analysis = replace(analysis, findings=analysis.findings.model_copy(update={"revision": request.revision}))
    predecessor = pydicom.dcmread(BytesIO(request.predecessor)) if request.predecessor else None
    used = [] if isinstance(analysis, NoAnalysis) else [prior.study_uid for prior in analysis.priors]
    return JobResult(
        analysis.findings,
        {}
        if request.findings_only
        else result_files(
            analysis,
            patient,
            request.series_number,
            predecessor,
            forecast=request.forecast,
            empty_frames=request.empty_frames,
        ),
        fingerprint,
        records={uid: _remembered(records) if records else None for uid, records in new.items()},
        compared={uid: records.digest for uid, records in priors.items() if uid in used},
    )


def _analyse(
    request: JobRequest, instances: list[Instance], models: Models, earlier: Earlier
) -> tuple[Analysis, Records, Dataset]:
    """Also returns the study's records and its identity."""
    analysis: Analysis
    if request.record:
        own = Records.from_bytes(request.record.read_bytes()).under(models)
        analysis = report(own if Kind.CT in request.kinds or not own.film else Records(film=own.film), models, earlier)
    else:
        analysis = analyse([i for i in instances if i.kind in request.kinds] or instances, models, earlier)
        if isinstance(analysis, NoAnalysis):
            return analysis, Records(), read_identity(instances[0].header_bytes())
        record = analysis.record
        own = remember(instances, models, record) if isinstance(record, ScanRecord) else Records(film=record)
    return analysis, own, read_identity(analysis.record.header_bytes)


def _fingerprint(findings: Findings, patient: Dataset, instances: list[Instance]) -> str:
    """A further film or axial image changes it, even if it was not used. A scout or a reformat does not."""
    identity = BytesIO()
    patient.save_as(identity, implicit_vr=True)
    used = set(findings.source_sop_instance_uids)
    rest = [instance for instance in instances if instance.uid not in used]
    others = sorted({i.uid for i in rest if i.kind is Kind.FILM or (i.kind is Kind.CT and any(axial_frames(i)))})
    found = findings.model_dump_json(exclude={"source"}) + " ".join(others)
    return hashlib.sha256(found.encode() + identity.getvalue()).hexdigest()


def _read(paths: Iterable[Path]) -> list[Instance]:
    return sorted(map(Instance.read, paths), key=lambda instance: (instance.kind is Kind.OTHER, instance.uid))


def _priors(request: JobRequest, models: Models) -> tuple[dict[str, Records], dict[str, Records], str | None]:
    """The priors' records under today's models, those of them that are new, and why there may be more."""
    priors, new, problem = {}, {}, request.priors_problem
    for prior in request.priors:
        try:
            stored = Records.from_bytes(prior.record.read_bytes()) if prior.record else None
            priors[prior.study_uid] = records = (
                stored.under(models) if stored else remember(_read(prior.instances), models)
            )
        except Exception as error:  # Whatever is wrong with a prior, this study still gets its report.
            log.warning("a prior could not be read", reason=describe(error))
            problem = problem or UNREADABLE
            continue
        if records != stored:
            new[prior.study_uid] = records
    return priors, new, problem


def _remembered(records: Records) -> Remembered:
    """An archive is asked whether it still has one image. A film is likelier to be misfiled than a slice."""
    *_, last = records
    return Remembered(records.to_bytes(), records.digest, text(last.header, "SeriesInstanceUID"), last.sop_uid)
