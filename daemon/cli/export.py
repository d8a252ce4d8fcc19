"""`chestnode export`"""

import csv
import json
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryFile

from chestnode.daemon.cli.reported import private, reported
from chestnode.daemon.reports.flat import as_row
from chestnode.pipelines.tables.writing import as_text


def export_csv(
    out: Path, since: datetime | None, until: datetime | None, results: Path | None, config: Path | None
) -> None:
    columns = dict.fromkeys(("patient_id", "issuer", "accession", "study_instance_uid", "acquired", "status"))
    first, last, count = f"{since:%F}" if since else "", f"{until:%F}" if until else "9", 0
    # The columns are known only at the end, and the rows of years do not fit in memory.
    with TemporaryFile("w+") as rows:
        for study in reported(results, config, "export"):
            row = {"patient_id": study.patient.id, "issuer": study.patient.issuer, "accession": study.accession}
            row |= ({"acquired": f"{study.taken:%F}"} if study.taken else {}) | as_row(study.findings)
            if first <= row.get("acquired", "")[:10] <= last and ("acquired" in row or not until):
                columns |= dict.fromkeys(row)
                count += 1
                print(json.dumps(row), file=rows)
        rows.seek(0)
        with private(out, "w", encoding="utf-8-sig", newline="") as file:  # Excel knows UTF-8 by its mark.
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows({column: as_text(cell) for column, cell in json.loads(row).items()} for row in rows)
    print(f"{out} holds {count} {'study' if count == 1 else 'studies'}.")
