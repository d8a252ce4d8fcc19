"""Real CTs with simulated values: does ct-markers find what was planted, and withhold the noise? Prints the cards.

python -m benchmarks.markers FOLDER COPIES [VARIANT...]

COPIES of each volume get ground glass painted in, which gives the networks more to learn from.
"""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from chestnode.pipelines.training.scans import read_scans
from tests import needs, samples, sites


def simulated(involved_percent, random):
    """SpO2 and CRP follow the involvement. Potassium and the heart rate are noise. A tenth of those is missing."""
    crp = 2 + 5 * involved_percent * random.lognormal(0, 0.15) + random.exponential(2)
    values = {
        "SpO2 (%)": f"{min(97 - 0.5 * involved_percent + random.normal(0, 1), 100):.0f}",
        "CRP (mg/l)": "<5" if crp < 5 else f"{crp:.1f}",
        "Potassium": f"{random.normal(4.2, 0.4):.1f}",
        "Heart rate": f"{random.normal(85, 12):.0f}",
    }
    return values | {name: "" for name in ("Potassium", "Heart rate") if random.random() < 0.1}


def outlined_volumes():
    return [s for s in read_scans(needs.data()) if not s.is_slice and s.lungs_by and (s.lesions_by or s.is_clear)]


def painted(scan, random):
    """The same patient, with up to half of the lungs hazy too."""
    copy, lung = replace(scan), scan.lungs > 0
    field = ndimage.gaussian_filter(random.standard_normal(lung.shape, np.float32), 6)
    hazy = lung & (field > np.quantile(field[lung], random.uniform(0.5, 1)))
    vars(copy).update(hu=np.where(hazy, np.maximum(scan.hu, 0.4 * scan.hu), scan.hu), lesions=scan.lesions | hazy)
    return copy


def make_site(folder, copies):
    random, rows, scans = np.random.default_rng(0), [], outlined_volumes()
    for number, scan in enumerate([*scans, *(painted(scan, random) for scan in scans * copies)], 1):
        series = sites.scan_study(scan, f"{number:06}", ConvolutionKernel=("SOFT", "SHARP")[number % 2])
        samples.save(folder / "images" / f"{number}", *series)
        rows.append({"Accession number": number, **simulated(scan.involved_percent, random)})
    sites.write_table(folder / "labs.csv", rows)


def chestnode(*arguments):
    subprocess.run([sys.executable, "-m", "chestnode.daemon.cli", *map(str, arguments)], check=False)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    if not (folder / "labs.csv").exists():
        make_site(folder, int(sys.argv[2]))
    chestnode("dataset", "--table", folder / "labs.csv", "--images", folder / "images", "--out", folder)
    for variant in sys.argv[3:] or ["lungs-3d"]:
        # From scratch, because the released ct-regression has learnt from these volumes.
        options = "--variant", variant, "--start", "scratch", "--data", folder / "data"
        chestnode("train", "ct-markers", *options, "--out", folder / variant)
        chestnode("evaluate", "ct-markers", "--data", folder / "data", "--models", folder / variant)
