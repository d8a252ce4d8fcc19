"""Times the pages, the metrics and the commands of a node whose ledger is large. Prints a Markdown table."""

import json
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

import psutil

from chestnode.daemon.store import schema
from tests.programs import Node, http

SIZES = 20_000, 200_000
A_WEEK = 2000
"""Studies, of patients who have four each."""


def fill(ledger, count):
    now, brief = time.time(), json.dumps({"headline": "Lung opacity suspected", "verdict": "worse", "change": 0.1})
    studies, history, outbox = [], [], []
    for number in range(1, count + 1):
        at = now - (count - number) / A_WEEK * 7 * 86_400
        patient = {"patient_id": f"P{number // 4}", "issuer": "", "birth_date": "", "sex": "", "patient_name": "A^B"}
        times = {"received_at": at, "touched_at": at, **dict.fromkeys(("has_images", "has_results"), now - at < 2e6)}
        done = {"state": "delivered", "revision": 1, "forwarded": True, "stands": True, "brief": brief}
        studies.append(
            {
                "id": number,
                "uid": f"1.{number}",
                "accession": f"A{number}",
                "modality": "CR",
                **patient,
                **times,
                **done,
            }
        )
        taken = dict.fromkeys(("earliest", "latest"), datetime(2020, 1, 1) + timedelta(minutes=number))
        history.append({"study_id": number, "whole": True, "examined": True, "has_film": True, **taken})
        sent = {"study_id": number, "revision": 1, "peer": "pacs", "state": "sent", "commitment": "committed"}
        outbox += [{"file": file, **sent} for file in ("sc-01.dcm", "sc-02.dcm", "sc-03.dcm", "sr.dcm")]
    ledger.path.parent.mkdir()
    ledger.migrate()
    with ledger.transaction() as connection:
        for table, rows in ((schema.studies, studies), (schema.history, history), (schema.outbox, outbox)):
            connection.execute(table.insert(), rows)


def timings(folder, count):
    node = Node(folder)
    node.config.write_text(node.config.read_text().replace("[web]", "[web]\nlogin = false"))
    fill(node.ledger, count)
    with node:
        node.wait_until_ready()
        process = psutil.Process(node.process.pid)
        yield "The idle node, share of a core", f"{process.cpu_percent(5):.0f}%"
        actions = {f"`{path}`": (http, node.web_port, path) for path in ("/metrics", "/", "/ward", "/studies")}
        actions |= {"`show`": (node.command, "show", "A77"), "`purge`": (node.command, "purge", "P7", "--yes")}
        for name, (action, *arguments) in actions.items():
            started = time.perf_counter()
            action(*arguments)
            yield name, f"{time.perf_counter() - started:.2f} s"


if __name__ == "__main__":
    columns = []
    for size in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            columns.append(dict(timings(Path(scratch), size)))
    print("| Work |", *(f"{size:,} studies |" for size in SIZES), "\n|---|---|---|")
    for name in columns[0]:
        print(f"| {name} |", *(f"{column[name]} |" for column in columns))
