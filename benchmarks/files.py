"""Through the command line and Python, beside lungmask."""

import torch

from benchmarks import inputs
from benchmarks.timing import row, seconds, table, timed
from chestnode.daemon.api import analyze
from chestnode.pipelines.networks.lungmask import Lungmask
from tests import samples
from tests.programs import chestnode

TIMED_SLICES = 20


def lungmask_seconds_a_slice():
    """Its network alone, with random weights, which are as fast as trained ones."""
    network = Lungmask(3).unet.eval()
    with torch.inference_mode():
        network(torch.rand(1, 1, 256, 256))
        return timed(network, torch.rand(TIMED_SLICES, 1, 256, 256)) / TIMED_SLICES


def files(folder):
    table("From files", "Input", "`chestnode analyze`, cold", "Python's `analyze`, warm", "lungmask's network")
    analyze(*samples.save(folder / "warm", *inputs.ct(60)))
    a_slice = lungmask_seconds_a_slice()
    for name, make in {
        "Film, 2,500 x 3,000": lambda: [inputs.film()],
        "Ten such films of one patient": lambda: inputs.follow_ups(10),
        "CT, 60 slices": lambda: inputs.ct(60),
        "CT, 300 slices": lambda: inputs.ct(300),
        "CT, 3,000 slices": lambda: inputs.ct(3000),
    }.items():
        count = len(samples.save(folder / name, *make()))
        cold = timed(lambda path: chestnode("analyze", path, "--out", folder / "out").check_returncode(), folder / name)
        row(
            name,
            seconds(cold),
            seconds(timed(analyze, folder / name)),
            seconds(count * a_slice) * name.startswith("CT"),
        )
