"""How far variants of real, held-out films and of real CTs depart from their plain copies. Prints a Markdown table."""

import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import pydicom

from chestnode.daemon.work.job import released_models
from chestnode.pipelines.analysis import analyse
from chestnode.pipelines.imaging.instances import Instance
from chestnode.pipelines.training.films import read_films
from tests import needs, samples
from tests.variants import ct_variant, film_variant

FILMS, SCANS = 120, ("ctmd_P002", "lidc_0006")


def findings(paths):
    return analyse([Instance.read(path) for path in paths], released_models()).findings


def film_departures(folder):
    held_out = [f for f in read_films(needs.data()) if f.split == "test" and f.finding != "out-of-scope"]
    for seed, film in enumerate(np.random.default_rng(0).permutation(held_out)[:FILMS]):
        pixels = samples.collection_pixels(film)
        plain = findings(samples.save(folder, samples.film(pixels))).cxr
        if plain and plain.zones:
            other = findings(film_variant(seed, pixels / 4095).save(folder)).cxr
            yield "Films refused, or without sides", not (other and other.zones)
            if other and other.zones:
                yield "A film's probability", other.pneumonia.probability - plain.pneumonia.probability
                yield (
                    "A zone's severity",
                    max(abs(other.zones[n].severity - z.severity) for n, z in plain.zones.items()),
                )
                yield "The total severity", other.severity - plain.severity


def ct_departures(folder):
    def series(name):
        images = sorted(map(pydicom.dcmread, needs.data("ct", "dicom", name).iterdir()), key=height)
        for image in images:
            image.decompress()
        return images

    def height(image):
        return image.ImagePositionPatient[2]

    for number, name in enumerate(SCANS):
        plain = findings(samples.save(folder, *series(name))).ct
        for seed in range(3 * number, 3 * number + 3):
            other = findings(ct_variant(seed, series(name)).save(folder)).ct
            yield "CTs refused", not other
            for side, lung in plain.lungs.items() if other else ():
                yield "A lung's volume, as a share", other.lungs[side].volume_ml / lung.volume_ml - 1
                yield "Percent involved, of one lung", other.lungs[side].involved_percent - lung.involved_percent
            yield from [("The CT score", other.score - plain.score)] if other and other.lobes else ()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    departures = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        for name, departure in (*film_departures(Path(scratch)), *ct_departures(Path(scratch))):
            departures[name].append(abs(departure))
    print("| Value | Count | Mean | Largest |\n|---|---|---|---|")
    for name, values in departures.items():
        print(f"| {name} | {len(values)} | {np.mean(values):.3f} | {np.max(values):.3f} |")
