"""The one job function. It touches no socket and no ledger."""

import hashlib
from dataclasses import replace
from functools import cache
from io import BytesIO

import pydicom

from chestnode.daemon.reports.header import read_identity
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
    by_uid = {instance.uid: instance for instance in instances}
    sources = [by_uid[uid] for uid in analysis.findings.source_sop_instance_uids]
    patient = read_identity((sources or instances)[0].path)
    # `source` counts the study's other images, and a late lateral view is no reason to report again.
    found, identity = analysis.findings.model_dump_json(exclude={"source"}), BytesIO()
    patient.save_as(identity, implicit_vr=True)
    fingerprint = hashlib.sha256(found.encode() + identity.getvalue()).hexdigest()
    analysis = replace(analysis, findings=analysis.findings.model_copy(update={"revision": request.revision}))
    predecessor = pydicom.dcmread(BytesIO(request.predecessor)) if request.predecessor else None
    files = result_files(analysis, patient, [source.header for source in sources], request.series_number, predecessor)
    return JobResult(analysis.findings, files, fingerprint)
