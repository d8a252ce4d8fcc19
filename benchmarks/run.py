"""Times chestnode through DICOM, the command line and Python, beside its peers. Prints a Markdown table."""

import os
import re
import shutil
import statistics
import tempfile
import time
from dataclasses import replace
from datetime import date, timedelta
from functools import cache
from pathlib import Path

import numpy as np
import torch
from lungmask.resunet import UNet
from PIL import Image

from chestnode.daemon.demo.harness import LOOPBACK
from chestnode.daemon.demo.phantom import make_phantom, phantom_series
from chestnode.daemon.work.job import released_models, run_job
from chestnode.daemon.work.messages import JobRequest
from tests import samples
from tests.programs import Node, Orthanc, chestnode, run

REPEATS = 3


def timed(action, *arguments):
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def row(work, ours, peer=""):
    print(f"| {work} | {ours} | {peer} |", flush=True)


def seconds(timings):
    return f"{statistics.median(timings):.2f} s"


def peak_mb(pid):
    kilobytes = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
    return f"{int(kilobytes) / 1024:.0f} MB"


def film(small=None):
    small = samples.chest_pixels() if small is None else small
    pixels = Image.fromarray(small.astype(np.float32)).resize((2500, 3000), Image.Resampling.BILINEAR)
    return [samples.film(np.asarray(pixels).astype(np.uint16))]


@cache
def full_size_phantom():
    return make_phantom(300, 512)


def ct(slices):
    phantom = full_size_phantom()
    phantom = replace(phantom, hu=phantom.hu.repeat(slices // 300, 0))
    return lambda: phantom_series(phantom)


def lungmask_seconds(slices):
    """Its network alone, with random weights, which are as fast as trained ones. Scaled up from 20 slices."""
    network = UNet(n_classes=3, padding=True, depth=5, up_mode="upsample", batch_norm=True, residual=False).eval()
    with torch.inference_mode():
        network(torch.rand(1, 1, 256, 256))
        return timed(network, torch.rand(20, 1, 256, 256)) * slices / 20


def through_dicom(folder, node, orthanc, name, make, repeats):
    ours, theirs, results = [], [], []
    for _ in range(repeats):
        study = make()
        samples.save(folder / "timed", *study)
        os.sync()  # Or the first receiver's fsync would pay for writing the samples.
        options = "-aet", "ORTHANC", "+sd", LOOPBACK
        theirs.append(timed(run, "storescu", *options, orthanc.port, folder / "timed"))
        ours.append(timed(run, "storescu", *options, node.port, folder / "timed"))
        results.append(timed(node.reaches, study[0].StudyInstanceUID, "delivered"))
        assert len(orthanc.results(study[0].StudyInstanceUID)) > 1, "the study was not analysed"
        shutil.rmtree(folder / "timed")
    row(f"{name}: receive durably", seconds(ours), f"Orthanc: {seconds(theirs)}")
    row(f"{name}: from the last image to all results in Orthanc", seconds(results))
    row(f"{name}: the worker's peak memory", peak_mb(node.workers()[0]))


def follow_ups(count):
    """One new patient's films at full size, a day apart. The last has a new opacity."""
    patient = samples.course(None)[0].PatientID
    days = (date(2024, 1, 1) + timedelta(day) for day in range(count))
    opacities = [None] * (count - 1) + [samples.consolidated(samples.LEFT_MIDDLE)]
    return [
        samples.edited(film(o)[0], PatientID=patient, StudyDate=f"{d:%Y%m%d}")
        for o, d in zip(opacities, days, strict=True)
    ]


def with_priors(folder, node, orthanc, count, *, known):
    """`known` priors have been forwarded before. The others are only in Orthanc."""
    ours, theirs = [], []
    for _ in range(REPEATS if count < 10 else 1):
        *priors, newest = follow_ups(count + 1)
        orthanc.store(*priors, newest)
        for prior in priors if known else ():
            node.store(prior)
            node.findings(prior)
        node.store(newest)
        ours.append(timed(node.findings, newest))
        assert len(node.course(newest)) == count + 1, "a prior was missed"
        if not known:
            query = (
                "-S",
                "-k",
                "QueryRetrieveLevel=STUDY",
                "-k",
                f"StudyInstanceUID={chr(92).join(samples.study_uids(*priors))}",
            )
            theirs.append(timed(run, "getscu", "-aet", "CHESTNODE", "-od", folder, *query, LOOPBACK, orthanc.port))
    name = f"Film with {count} {'remembered' if known else 'fetched'} prior{'s' * (count > 1)}"
    peer = f"`getscu`, the fetch alone: {seconds(theirs)}" if theirs else ""
    row(f"{name}: from the last image to all results in Orthanc", seconds(ours), peer)


def with_a_prior_ct(node, orthanc):
    """The second scan fetches the first, and the third finds both remembered."""
    first, second, third = (
        [samples.edited(image, PatientID="COURSE", StudyDate=f"2024030{day}") for image in ct(300)()]
        for day in (1, 4, 7)
    )
    orthanc.store(*first, *second)
    for name, scan, count in (("1 fetched prior", second, 2), ("2 remembered priors", third, 3)):
        node.store(*scan)
        row(
            f"CT, 300 slices, with {name}: from the last image to all results in Orthanc",
            seconds([timed(node.findings, scan[0])]),
        )
        assert len(node.findings(scan[0])["ct"]["course"]) == count, "a prior was missed"


def main(folder):
    print("| Work | chestnode | Peer |\n|---|---|---|")
    usual = {"Film, 2,500 x 3,000": film, "CT, 300 slices": ct(300)}
    node = Node(folder, quiet_seconds=0, peer_extra="priors = true")
    with Orthanc(folder / "orthanc", node.peer_port, node.port) as orthanc:
        started = time.perf_counter()
        with node:
            row("From start to listening", seconds([time.perf_counter() - started]))
            node.wait_until_ready()
            row("From start to ready", seconds([time.perf_counter() - started]))
            row("The idle listener's memory", peak_mb(node.process.pid))
            for name, make in usual.items():
                through_dicom(folder, node, orthanc, name, make, REPEATS)
            for count, known in ((1, True), (5, True), (50, True), (5, False)):
                with_priors(folder, node, orthanc, count, known=known)
            with_a_prior_ct(node, orthanc)
            for slices in (600, 3000):
                through_dicom(folder, node, orthanc, f"CT, {slices:,} slices", ct(slices), 1)
    released_models()
    for name, make in usual.items():
        paths = samples.save(folder / name, *make())
        row(
            f"{name}: `run_job` in Python, warm",
            seconds([timed(run_job, JobRequest(paths, 1)) for _ in range(REPEATS)]),
        )
        row(f"{name}: `analyze`, cold", seconds([timed(chestnode, "analyze", folder / name, "--out", folder / "out")]))
    paths = samples.save(folder / "course", *follow_ups(10))
    row(
        "Ten films of one patient: `analyze`, cold",
        seconds([timed(chestnode, "analyze", *paths, "--out", folder / "out")]),
    )
    row("CT, 300 slices: lungmask's network, lungs only", "", seconds([lungmask_seconds(300)]))
    row("`--help`", seconds([timed(chestnode, "--help") for _ in range(REPEATS)]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
