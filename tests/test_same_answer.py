"""One scan gives one answer however it is stored, through C-STORE and through `analyze`."""

import json
import warnings

import numpy as np
import pydicom
import pytest
from pynetdicom import AE, build_context

from chestnode.daemon.demo.harness import LOOPBACK
from chestnode.daemon.work.job import run_job
from chestnode.daemon.work.messages import JobRequest
from chestnode.pipelines.imaging.decoding import TRANSFER_SYNTAXES
from tests import samples
from tests.field_reports import reported
from tests.programs import Node, chestnode
from tests.variants import IDENTITY, NAMES, ct_variant, film_variant

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value")

FILM_SEEDS, CT_SEEDS = range(max(len(TRANSFER_SYNTAXES), len(NAMES))), (0, 2, 4)
PROBABILITY, ZONE, SEVERITY = 0.06, 0.3, 0.6
VOLUME_SHARE, PERCENT, LUNG_PERCENT = 0.02, 1.0, 1.5
"""The tolerances that docs/input.md states."""


def send(node, paths):
    """Each file in its own transfer syntax."""
    metas = [pydicom.filereader.read_file_meta_info(path) for path in paths]
    contexts = [build_context(*pair) for pair in {(m.MediaStorageSOPClassUID, m.TransferSyntaxUID) for m in metas}]
    association = AE("ORTHANC").associate(LOOPBACK, node.port, contexts)
    assert [association.send_c_store(path).Status for path in paths] == [0] * len(paths)
    association.release()


@pytest.fixture(scope="module")
def shown():
    return samples.consolidated(samples.RIGHT_UPPER) / 4095


@pytest.fixture(scope="module")
def plain(tmp_path_factory, shown):
    studies = {"cxr": [samples.film(np.rint(shown * 4095).astype(np.uint16))], "ct": samples.ct()}
    paths = {kind: samples.save(tmp_path_factory.mktemp(kind), *study) for kind, study in studies.items()}
    return {kind: run_job(JobRequest(files, 9000)).findings.model_dump()[kind] for kind, files in paths.items()}


@pytest.fixture(scope="module")
def results(tmp_path_factory, shown):
    """By kind and seed: the variant, its files, and its results folders from the node and from `analyze`."""
    folder = tmp_path_factory.mktemp("variants")
    with warnings.catch_warnings(action="ignore"), Node(folder, peer=False) as node:
        variants = {("cxr", seed): film_variant(seed, shown) for seed in FILM_SEEDS}
        variants |= {("ct", seed): ct_variant(100 + seed, samples.ct()) for seed in CT_SEEDS}
        paths = {key: variant.save(folder / "in") for key, variant in variants.items()}
        for files in paths.values():
            send(node, files)
        for variant in variants.values():
            node.reaches(variant.study_uid, "delivered")
    done = chestnode("analyze", folder / "in", "--out", folder / "out")
    assert done.returncode == 0, done.stderr
    return {
        key: (
            variant,
            paths[key],
            [node.data_dir / "results" / variant.study_uid / "1", folder / "out" / variant.study_uid],
        )
        for key, variant in variants.items()
    }


def agreed(folders):
    sent, analysed = (json.loads((folder / "findings.json").read_text()) for folder in folders)
    assert sent == analysed
    assert sent["reason"] is None
    return sent


@reported("P2", "N6", "M4")
@pytest.mark.parametrize("seed", FILM_SEEDS)
def test_a_film(results, plain, seed):
    variant, _, folders = results["cxr", seed]
    print(variant.traits)
    cxr, expected = agreed(folders)["cxr"], plain["cxr"]
    assert cxr["pneumonia"] == pytest.approx(expected["pneumonia"], abs=PROBABILITY)
    assert cxr["severity"] == pytest.approx(expected["severity"], abs=SEVERITY)
    for name, zone in expected["zones"].items():
        assert cxr["zones"][name]["severity"] == pytest.approx(zone["severity"], abs=ZONE + 1e-9)
        columns, rows = np.array(cxr["zones"][name]["outline"], int).T
        outline = variant.places[rows, columns]
        for end in (np.min, np.max):
            assert end(outline, 0) == pytest.approx(end(zone["outline"], 0), abs=0.03 * 460)


@reported("P1", "G1", "G3", "G4", "G5")
@pytest.mark.parametrize("seed", CT_SEEDS)
def test_a_ct(results, plain, seed):
    variant, _, folders = results["ct", seed]
    print(variant.traits)
    ct, expected = agreed(folders)["ct"], plain["ct"]
    assert ct["involved_percent"] == pytest.approx(expected["involved_percent"], abs=PERCENT)
    for side, lung in expected["lungs"].items():
        assert ct["lungs"][side]["volume_ml"] == pytest.approx(lung["volume_ml"], rel=VOLUME_SHARE)
        assert ct["lungs"][side]["involved_percent"] == pytest.approx(lung["involved_percent"], abs=LUNG_PERCENT)


@reported("H1", "H4", "H5", "H6")
def test_every_result_has_its_sources_identity_byte_for_byte(results):
    def identity(path):
        header = pydicom.dcmread(path, stop_before_pixels=True)
        stored = [header.get_item(keyword).value for keyword in IDENTITY]
        return stored, [header.get(keyword) for keyword in IDENTITY]

    for _, paths, folders in results.values():
        objects = [path for folder in folders for path in folder.glob("*.dcm")]
        assert len(objects) >= 6
        assert all(identity(path) == identity(paths[0]) for path in objects), identity(paths[0])
