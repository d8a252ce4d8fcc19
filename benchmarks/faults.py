"""Studies from four senders, while the node, its worker, the PACS and the connections all fail. Prints a table.

python -m benchmarks.faults [STUDIES [KILLS]]
"""

import json
import os
import random
import signal
import socket
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pydicom
from pynetdicom import AE, build_context, evt

from chestnode.daemon.demo.harness import LOOPBACK, wait_for
from tests import samples
from tests.programs import Node, Orthanc, http

SENDERS, CT_EVERY, DROP_EVERY = 4, 100, 10
AHEAD = 24
"""How many acknowledged studies may be unanalysed. It spreads the sending over the whole run."""
KILLS_END = 0.55
"""The share of the studies after which nothing is killed, so that a leak has time to show."""
IDLE_SECONDS = 5
LOG = Path("build/faults.log")
FINAL = {"delivered", "skipped", "failed"}


class Run:
    def __init__(self, folder, studies, kills):
        self.folder, self.count, self.kills = folder, studies, kills
        self.node = Node(
            folder, listener=f"idle_seconds = {IDLE_SECONDS}", storage="least_free_gb = 0\ncommitment_seconds = 5"
        )
        self.acknowledged, self.happened, self.analysed = {}, Counter(), 0
        self.footprints = []
        self.calm = threading.Event()

    def pacs(self, **settings):
        return Orthanc(self.folder / "orthanc", self.node.peer_port, self.node.port, **settings)

    def send(self, number):
        """As a modality does: an image is offered until it is acknowledged."""
        wait_for(lambda: number < self.analysed + AHEAD, "room in the queue", 900)
        patient, drop = (
            {"PatientID": f"FAULT{number // 2}", "StudyDate": f"2024030{1 + number % 2}"},
            number % DROP_EVERY == 7,
        )
        images = samples.ct(**patient) if number % CT_EVERY == 7 else [samples.film(**patient)]
        study_uid, count = images[0].StudyInstanceUID, len(images)
        while images:
            handlers, drop = [(evt.EVT_CONN_OPEN, self.cut_short)] * drop, False
            entity = AE("ORTHANC")
            entity.acse_timeout = entity.dimse_timeout = 20
            association = entity.associate(
                LOOPBACK, self.node.port, [build_context(images[0].SOPClassUID)], evt_handlers=handlers
            )
            with suppress(RuntimeError):
                while images and association.send_c_store(images[0]).get("Status") == 0:
                    del images[0]
            association.release()
            time.sleep(0.2 * bool(images))
        self.acknowledged[study_uid] = count

    def cut_short(self, event):
        """The connection ends in the middle of the first image."""
        connection, send = event.assoc.dul.socket, event.assoc.dul.socket.send

        def half(data):
            if len(data) < 10_000:
                return send(data)
            send(data[: len(data) // 2])
            self.happened["Connections dropped in an image"] += 1
            with suppress(OSError):
                return connection.socket.shutdown(socket.SHUT_RDWR)

        connection.send = half

    def kill_at_random(self):
        """Each kill comes soon after a random number of studies, so that they span the run however fast it goes."""
        chance = random.Random(0)
        for moment in sorted(chance.uniform(0, KILLS_END * self.count) for _ in range(self.kills)):
            wait_for(lambda moment=moment: self.analysed >= moment, "progress", 900)
            time.sleep(chance.random())
            if chance.random() < 0.5 and (workers := self.node.workers()):
                os.kill(workers[0], signal.SIGKILL)
                self.happened["Workers killed"] += 1
            else:
                self.node.kill()
                self.node.start()
                self.happened["Nodes killed"] += 1

    def upset_the_pacs(self):
        while not self.calm.is_set():
            with self.pacs() as pacs:
                self.calm.wait(self.count / 40 + 2)
                pacs.process.send_signal(signal.SIGSTOP)
                time.sleep(IDLE_SECONDS + 1)
                pacs.process.send_signal(signal.SIGCONT)
                self.calm.wait(self.count / 40 + 2)
                pacs.process.kill()
            time.sleep(2)
            with self.pacs(DicomAet="OTHER", DicomCheckCalledAet=True):
                time.sleep(2)
            self.happened["Rounds of the PACS stalling, dying and refusing"] += 1

    def watch(self, over):
        while not over.wait(1):
            self.analysed = sum(study["state"] not in ("receiving", "analysing") for study in self.node.studies())
            with suppress(psutil.Error, IndexError):
                if self.analysed > (KILLS_END + 0.05) * self.count:
                    main, worker = psutil.Process(self.node.process.pid), psutil.Process(self.node.workers()[0])
                    sizes = (process.memory_info().rss >> 20 for process in (main, worker))
                    self.footprints.append((*sizes, main.num_fds(), main.num_threads()))

    def go(self):
        over = threading.Event()
        with self.node, ThreadPoolExecutor(3) as trouble, ThreadPoolExecutor(SENDERS) as senders:
            try:
                _, upsets = trouble.submit(self.watch, over), trouble.submit(self.upset_the_pacs)
                killer = trouble.submit(self.kill_at_random)
                list(senders.map(self.send, range(self.count)))
                killer.result()
                self.calm.set()
                upsets.result()
                with self.pacs() as pacs:
                    wait_for(lambda: {study["state"] for study in self.node.studies()} <= FINAL, "final states", 300)
                    return self.tally(pacs)
            finally:
                self.calm.set()
                over.set()

    def tally(self, pacs):
        studies = {study["study_instance_uid"]: study for study in self.node.studies()}
        theirs = defaultdict(set)
        for found in pacs.post("/tools/find", Level="Study", Query={}, Expand=True):
            instances = json.loads(http(pacs.http_port, f"/studies/{found['ID']}/instances"))
            theirs[found["MainDicomTags"]["StudyInstanceUID"]] |= {
                i["MainDicomTags"]["SOPInstanceUID"] for i in instances
            }

        def one_set(study_uid):
            files = (self.node.data_dir / "results" / study_uid / str(studies[study_uid]["revision"])).glob("*.dcm")
            ours = {pydicom.dcmread(path, stop_before_pixels=True).SOPInstanceUID for path in files}
            return len(ours) >= 2 and ours == theirs[study_uid]

        whole = [uid for uid, count in self.acknowledged.items() if studies.get(uid, {}).get("images") == count]
        return {
            "Studies acknowledged": len(self.acknowledged),
            "With all their images, and delivered": sum(studies[uid]["state"] == "delivered" for uid in whole),
            "With exactly one set of results in the PACS": sum(map(one_set, whole)),
            **self.happened,
        }


if __name__ == "__main__":
    studies, kills = [*map(int, sys.argv[1:]), *(1000, 100)[len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as scratch:
        started, run = time.monotonic(), Run(Path(scratch), studies, kills)
        rows = run.go() | {"Minutes": round((time.monotonic() - started) / 60, 1)}
        odd = [study for study in run.node.studies() if (study["state"], study["revision"]) != ("delivered", 1)]
        LOG.parent.mkdir(exist_ok=True)
        LOG.write_bytes(run.node.log.read_bytes())
    for index, name in enumerate(("The node's memory, MB", "The worker's memory, MB", "Open files", "Threads")):
        quarters = np.array_split(np.array(run.footprints)[:, index], 4)
        rows[f"{name}: median (most) in each quarter of the time after the last kill"] = ", ".join(
            f"{np.median(quarter):.0f} ({quarter.max()})" for quarter in quarters
        )
    print("| Figure | Value |\n|---|---|", *(f"| {name} | {value} |" for name, value in rows.items()), *odd, sep="\n")
