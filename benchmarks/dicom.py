"""Through DICOM: DCMTK sends, and Orthanc is the PACS and the peer."""

import os
import shutil
import time
from contextlib import contextmanager

from benchmarks import inputs
from benchmarks.timing import peak_mb, row, seconds, table, timed
from chestnode.daemon.demo.harness import LOOPBACK
from chestnode.daemon.store.events import Events
from tests import samples
from tests.programs import Node, Orthanc, run


@contextmanager
def running(folder, quiet_seconds):
    folder.mkdir()
    node = Node(folder, quiet_seconds=quiet_seconds, peer_extra="priors = true")
    with Orthanc(folder / "orthanc", node.peer_port, node.port) as orthanc:
        started = time.perf_counter()
        with node:
            node.listening_seconds = time.perf_counter() - started
            node.wait_until_ready()
            node.ready_seconds = time.perf_counter() - started
            yield node, orthanc
    shutil.rmtree(folder)


@contextmanager
def saved(node, *images):
    samples.save(folder := node.config.with_name("timed"), *images)
    os.sync()  # Or the first receiver's fsync would pay for writing them.
    yield folder
    shutil.rmtree(folder)


def send(port, folder):
    run("storescu", "-aet", "ORTHANC", "-xt", "+sd", LOOPBACK, port, folder)


def until_delivered(node, study):
    """From now until Orthanc has acknowledged the last result."""
    started = time.perf_counter()
    while (state := node.study(study[0].StudyInstanceUID)["state"]) != "delivered":
        assert state not in ("failed", "skipped"), node.log.read_text()
        time.sleep(0.02)
    took = time.perf_counter() - started
    assert node.findings(study[0])["status"] == "analysed"
    return took


def round_trips(node, orthanc, name, make, repeats, priors=0):
    ours, theirs, results = [], [], []
    for repeat in range(repeats):
        study = make()
        earlier, study = study[:priors], study[priors:]
        for prior in earlier:
            orthanc.store(prior)
            with saved(node, prior) as folder:
                send(node.port, folder)
            node.findings(prior)
        with saved(node, *study) as folder:
            # They take turns to go first, which costs more on a virtual machine.
            theirs += [timed(send, orthanc.port, folder)] if repeat % 2 else []
            ours.append(timed(send, node.port, folder))
            results.append(until_delivered(node, study))
            theirs += [] if repeat % 2 else [timed(send, orthanc.port, folder)]
        assert not priors or len(node.course(study[0])) == priors + 1, "a prior was missed"
    row(name, seconds(*ours), seconds(*theirs), seconds(*results), peak_mb(node.workers()[0]))


def heading(title):
    table(title, "Study", "Received", "By Orthanc", "Then, all results in Orthanc", "The worker's peak memory")


def sizes(folder):
    with running(folder, 0) as (node, orthanc):
        table("Starting", "Work", "chestnode")
        row("From start to listening", seconds(node.listening_seconds))
        row("From start to ready", seconds(node.ready_seconds))
        row("The idle listener's memory", peak_mb(node.process.pid))
        heading("Through DICOM, with no quiet time")
        for name, *trial in (
            ("Film, 800 x 960", lambda: [inputs.film((800, 960))], 3),
            ("Film, 2,500 x 3,000", lambda: [inputs.film()], 3),
            ("The same with a known prior", lambda: inputs.follow_ups(2), 5, 1),
            ("The same with ten", lambda: inputs.follow_ups(11), 1, 10),
            ("The same with one, in JPEG-LS", lambda: inputs.compressed(inputs.follow_ups(2)), 1, 1),
            ("Film, 7,900 x 9,500", lambda: [inputs.film((7900, 9500))], 1),
            ("CT, 60 slices", lambda: inputs.ct(60), 1),
            ("CT, 300 slices", lambda: inputs.ct(300), 10),
            ("The same in JPEG-LS", lambda: inputs.compressed(inputs.ct(300)), 1),
            *[("A real CT, 133 slices in JPEG-LS", inputs.real_ct, 1)] * inputs.REAL_CT.exists(),
            ("CT, 3,000 slices", lambda: inputs.ct(3000), 1),
        ):
            round_trips(node, orthanc, name, *trial)


def defaults(folder):
    with running(folder, 5) as (node, orthanc):
        heading("Through DICOM, with the default quiet time of 5 s")
        round_trips(node, orthanc, "Film, 2,500 x 3,000, with a known prior", lambda: inputs.follow_ups(2), 1, 1)
        round_trips(node, orthanc, "CT, 300 slices", lambda: inputs.ct(300), 1)


def load(folder):
    with running(folder, 0) as (node, orthanc):
        table("Under load", "Work", "chestnode", "Peer")
        films = [film for _ in range(20) for film in inputs.follow_ups(2)]
        orthanc.store(*films)
        with saved(node, *films[::2]) as first:
            later = samples.save(folder / "later", *films[1::2])
            took = timed(lambda: (send(node.port, first), node.send(later), [node.findings(film) for film in films]))
        assert sum(event["action"] == "analysed" for event in Events(node.ledger).since(None)) >= len(films)
        row("Films an hour: 40 of 2,500 x 3,000 at once, half with a prior", f"{3600 * len(films) / took:,.0f}", "")

        scan, calls = inputs.ct(300), {"C-ECHO": [], "C-STORE of a film": []}
        with saved(node, *scan) as sent:
            small = samples.save(folder / "small", *(inputs.film() for _ in range(4)))
            send(node.port, sent)
            node.reaches(scan[0].StudyInstanceUID, "analysing")
            for path in small:
                calls["C-ECHO"].append(timed(run, "echoscu", "-aet", "ORTHANC", LOOPBACK, node.port))
                calls["C-STORE of a film"].append(timed(node.send, [path]))
            assert node.study(scan[0].StudyInstanceUID)["state"] == "analysing"
            until_delivered(node, scan)
        for name, timings in calls.items():
            row(f"{name} while a CT is analysed", seconds(*timings), "")

        *priors, newest = inputs.follow_ups(6)
        orthanc.store(*priors, newest)
        node.store(newest)
        took = until_delivered(node, [newest])
        assert len(node.course(newest)) == 6, "a prior was missed"
        query = (
            "-S",
            "-k",
            "QueryRetrieveLevel=STUDY",
            "-k",
            "StudyInstanceUID=" + "\\".join(samples.study_uids(*priors)),
        )
        fetch = timed(run, "getscu", "-aet", "CHESTNODE", "-od", folder, *query, LOOPBACK, orthanc.port)
        row("A film whose five priors are fetched and analysed", seconds(took), f"`getscu` alone: {seconds(fetch)}")

        prior, scan = (inputs.ct(300, PatientID="COURSE", StudyDate=f"2024030{day}") for day in (1, 4))
        orthanc.store(*prior)
        node.store(*scan)
        row("A CT of 300 slices whose prior is fetched and analysed", seconds(until_delivered(node, scan)), "")
        assert node.findings(scan[0])["ct"]["progression"], "the prior was missed"
