"""Times chestnode through DICOM, the command line and Python, beside its peers. Prints a Markdown table."""

import re
import shutil
import statistics
import tempfile
import time
from dataclasses import replace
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


def film():
    pixels = Image.fromarray(samples.chest_pixels().astype(np.float32)).resize((2500, 3000), Image.Resampling.BILINEAR)
    return [samples.film(np.asarray(pixels).astype(np.uint16))]


def ct(slices):
    phantom = make_phantom(300, 512)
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
        samples.save(folder / "sent", *study)
        options = "-aet", "ORTHANC", "+sd", LOOPBACK
        theirs.append(timed(run, "storescu", *options, orthanc.port, folder / "sent"))
        ours.append(timed(run, "storescu", *options, node.port, folder / "sent"))
        results.append(timed(node.reaches, study[0].StudyInstanceUID, "delivered"))
        assert len(orthanc.results(study[0].StudyInstanceUID)) > 1, "the study was not analysed"
        shutil.rmtree(folder / "sent")
    row(f"{name}: receive durably", seconds(ours), f"Orthanc: {seconds(theirs)}")
    row(f"{name}: from the last image to all results in Orthanc", seconds(results))
    row(f"{name}: the worker's peak memory", peak_mb(node.workers()[0]))


def main(folder):
    print("| Work | chestnode | Peer |\n|---|---|---|")
    usual = {"Film, 2,500 x 3,000": film, "CT, 300 slices": ct(300)}
    node = Node(folder, quiet_seconds=0)
    with Orthanc(folder / "orthanc", node.peer_port) as orthanc:
        started = time.perf_counter()
        with node:
            row("From start to listening", seconds([time.perf_counter() - started]))
            node.wait_until_ready()
            row("From start to ready", seconds([time.perf_counter() - started]))
            row("The idle listener's memory", peak_mb(node.process.pid))
            for name, make in usual.items():
                through_dicom(folder, node, orthanc, name, make, REPEATS)
            through_dicom(folder, node, orthanc, "CT, 3,000 slices", ct(3000), 1)
    released_models()
    for name, make in usual.items():
        paths = samples.save(folder / name, *make())
        row(
            f"{name}: `run_job` in Python, warm",
            seconds([timed(run_job, JobRequest(paths, 1)) for _ in range(REPEATS)]),
        )
        row(f"{name}: `analyze`, cold", seconds([timed(chestnode, "analyze", folder / name, "--out", folder / "out")]))
    row("CT, 300 slices: lungmask's network, lungs only", "", seconds([lungmask_seconds(300)]))
    row("`--help`", seconds([timed(chestnode, "--help") for _ in range(REPEATS)]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
