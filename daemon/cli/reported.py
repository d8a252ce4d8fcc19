"""The current findings of many studies, from the node or from a folder of `chestnode analyze`."""

import os
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import IO, Any, NamedTuple

from chestnode.daemon.cli.remote_control import as_owner, note
from chestnode.daemon.config import load_settings
from chestnode.daemon.errors import CommandError
from chestnode.daemon.reports.names import FINDINGS_FILE, SR_FILE
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.spool import Spool
from chestnode.daemon.store.views import Views
from chestnode.pipelines.findings import Findings
from chestnode.pipelines.imaging.instances import Instance, parse_date, text
from chestnode.pipelines.imaging.patients import Patient


class Reported(NamedTuple):
    patient: Patient
    accession: str
    findings: Findings
    taken: date | None
    excluded: bool = False
    """From the history, by the admin."""


def reported(
    results: Path | None, config: Path | None, purpose: str, patient_id: str | None = None
) -> Iterator[Reported]:
    """With an ID, the node gives only that patient's studies and those that were merged with them."""
    if results:
        for path in sorted(results.glob(f"*/{FINDINGS_FILE}")):
            try:
                findings = Findings.model_validate_json(path.read_bytes())
            except ValueError:
                raise CommandError(f"{path} is damaged. Analyse that study again.") from None
            sent = next((file for file in (path.with_name(SR_FILE), *path.parent.glob("*.dcm")) if file.exists()), None)
            if sent and (header := Instance.read(sent).header) and patient_id in (None, text(header, "PatientID")):
                taken = parse_date(text(header, "StudyDate"))
                yield Reported(Patient.of(header), text(header, "AccessionNumber"), findings, taken)
        return
    settings = load_settings(config)
    if not (ledger := Ledger(settings.data_dir)).path.exists():
        raise CommandError(f"There is no ledger in {settings.data_dir}. For a folder of analyze, give --results.")
    note(settings, "viewed", purpose)
    with as_owner(settings.data_dir):
        studies = Views(ledger).standing(patient_id)
    spool = Spool(settings.data_dir)
    for study, patient in studies:
        if found := spool.findings(study.uid, study.revision):
            yield Reported(patient, study.accession or "", found, study.latest, study.excluded)


def private(path: Path, mode: str, **options: Any) -> IO[Any]:
    """A file that only its owner may read."""
    if path.is_file():
        path.chmod(0o600)
    return open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600), **options)
