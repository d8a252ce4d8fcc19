"""Times the pages, the metrics and the commands of a node whose ledger is large."""

import json
import time
from datetime import datetime, timedelta
from functools import partial

import psutil

from benchmarks.timing import row, seconds, table, timed
from chestnode.daemon.store import schema
from tests.programs import Node, chestnode, http

SIZES = 1000, 10_000, 100_000
A_WEEK = 2000
"""Studies, of patients who have four each. One study in fifty has 300 images."""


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
        for into, rows in ((schema.studies, studies), (schema.history, history), (schema.outbox, outbox)):
            connection.execute(into.insert(), rows)
        images = [(n, f"1.{n}.{i}") for n in range(1, count + 1) for i in range(1 if n % 50 else 300)]
        connection.exec_driver_sql("INSERT INTO instances (study_id, uid, digest) VALUES (?, ?, '')", images)


def timings(folder, count):
    folder.mkdir(parents=True)
    node = Node(folder)
    node.config.write_text(node.config.read_text().replace("[web]", "[web]\nlogin = false"))
    fill(node.ledger, count)
    with node:
        node.wait_until_ready()
        yield "The idle node, share of a core", f"{psutil.Process(node.process.pid).cpu_percent(3):.0f}%"
        pages = "/", "/ward", "/studies", "/studies?state=failed", "/studies/77", "/studies/77/patient", "/metrics"
        commands = "studies", "studies --json", "studies --state failed", "show A77"
        actions = {f"`{path}`": partial(http, node.web_port, path) for path in pages}
        actions["`--help`"] = partial(chestnode, "--help")
        actions |= {f"`{words}`": partial(node.command, *words.split()) for words in commands}
        for name, action in actions.items():
            yield name, seconds(*(timed(action) for _ in range(3)))


def ledger(folder):
    table("With a large ledger", "Page or command", *(f"{size:,} studies" for size in SIZES))
    columns = [dict(timings(folder / f"{size}", size)) for size in SIZES]
    for name in columns[0]:
        row(name, *(column[name] for column in columns))
