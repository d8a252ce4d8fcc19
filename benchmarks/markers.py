"""Real CTs with simulated values: does ct-markers find what was planted, and withhold the noise? Prints the cards.

python -m benchmarks.markers FOLDER [VARIANT...]
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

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


def make_site(folder):
    random, rows = np.random.default_rng(0), []
    for number, scan in enumerate(outlined_volumes(), 1):
        series = sites.scan_study(scan, f"{number:06}", ConvolutionKernel=("SOFT", "SHARP")[number % 2])
        samples.save(folder / "images" / f"{number}", *series)
        rows.append({"Accession number": number, **simulated(scan.involved_percent, random)})
    sites.write_table(folder / "labs.csv", rows)


def chestnode(*arguments):
    subprocess.run([sys.executable, "-m", "chestnode.daemon.cli", *map(str, arguments)], check=False)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    if not (folder / "labs.csv").exists():
        make_site(folder)
    chestnode("dataset", "--table", folder / "labs.csv", "--images", folder / "images", "--out", folder)
    for variant in sys.argv[2:] or ["lungs-3d"]:
        # From scratch, because the released ct-regression has learnt from these volumes.
        options = "--variant", variant, "--start", "scratch", "--data", folder / "data"
        chestnode("train", "ct-markers", *options, "--out", folder / variant)
        chestnode("evaluate", "ct-markers", "--data", folder / "data", "--models", folder / variant)
