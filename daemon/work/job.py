"""The one job function. It touches no socket and no ledger."""

import hashlib
from dataclasses import replace
from functools import cache
from io import BytesIO

import pydicom

from chestnode.daemon.reports.header import identity
from chestnode.daemon.reports.results import result_files
from chestnode.daemon.work.messages import JobRequest, JobResult
from chestnode.pipelines.analysis import analyse
from chestnode.pipelines.imaging.instances import Instance, Kind
from chestnode.pipelines.networks.models import Models
from chestnode.weights.registry import Registry


@cache
def released_models() -> Models:
    return Models(Registry())


def run_job(request: JobRequest) -> JobResult:
    instances = sorted(map(Instance.read, request.instances), key=lambda i: (i.kind is Kind.OTHER, i.uid))
    analysis = analyse(instances, released_models())
    headers = {instance.uid: instance.header for instance in instances}
    sources = [headers[uid] for uid in analysis.findings.source_sop_instance_uids]
    patient = sources[0] if sources else instances[0].header
    fingerprint = hashlib.sha256(f"{analysis.findings!r}{identity(patient)}".encode()).hexdigest()
    analysis = replace(analysis, findings=analysis.findings.model_copy(update={"revision": request.revision}))
    predecessor = pydicom.dcmread(BytesIO(request.predecessor)) if request.predecessor else None
    files = result_files(analysis, patient, sources, request.series_number, predecessor)
    return JobResult(analysis.findings, files, fingerprint)
