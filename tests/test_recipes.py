"""The further ways to train: end to end, a search, and other people's weights."""

import os
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from chestnode.pipelines.arrays import LOBES, SIDES, lobes_of
from chestnode.pipelines.ct.estimates import estimate
from chestnode.pipelines.ct.lobes import segment_lobes
from chestnode.pipelines.ct.lungs import lungmask_labels
from chestnode.pipelines.networks.architectures import FilmPneumonia
from chestnode.pipelines.networks.lungmask import STORED_LOBES, Lungmask
from chestnode.pipelines.networks.regressors import regressor
from chestnode.pipelines.networks.runtime import restore
from chestnode.pipelines.networks.storage import serialise
from chestnode.pipelines.tables.cells import Value
from chestnode.pipelines.training import extras
from chestnode.pipelines.training.catalogue import RECIPES
from chestnode.pipelines.training.loop import Run, optimise
from chestnode.pipelines.training.markers import MARKERS
from chestnode.pipelines.training.options import Options
from chestnode.pipelines.training.recipe import DENSENET
from chestnode.pipelines.training.recipes import ct_markers, cxr_ensemble
from chestnode.pipelines.training.scans import read_scans
from chestnode.pipelines.training.search import search
from chestnode.pipelines.training.train import partition
from chestnode.weights import backbones
from chestnode.weights.registry import ENSEMBLE, Registry
from tests import needs, samples
from tests.sites import command


def run(tmp_path, steps=2, **options):
    return Run(Options(steps, **options), tmp_path / "run.checkpoint", lambda *_: None)


def test_the_ensemble_trains_end_to_end_and_then_stores_its_backbones(tmp_path, monkeypatch):
    monkeypatch.setattr(cxr_ensemble, "BATCH", 2)
    recipe = RECIPES[ENSEMBLE](needs.data(), Registry(tmp_path))
    films = [
        next(f for f in partition(recipe, None)[0] if f.source == "nih" and f.finding == n)
        for n in ("normal", "pneumonia")
    ]
    network = recipe.fit(films, films, run(tmp_path, end_to_end=True))
    assert len(serialise(network)) > 100 * len(Registry().read(ENSEMBLE))
    assert all(colours.bias.any() for colours in network.colours)  # They start at 0, before the backbones.


@pytest.mark.parametrize("variant", ["whole-3d", "whole-blended", "lungs-voting"])
def test_a_marker_network_opens_as_it_was_stored(variant):
    network, phantom = regressor(variant).eval(), samples.phantom()
    network.aim_at([MARKERS["crp"].model_copy(update={"centre": 50, "spread": 40})])
    found = [
        estimate(own, phantom.hu.astype(np.float32), phantom.lungs)["crp"]
        for own in (network.half().float(), restore("ct-markers", serialise(network)))
    ]
    assert found[0][0] == found[1][0] and found[0][1].shape == (8, 16, 16) if network.whole else found[0][1].ndim == 3
    assert network.votes(torch.ones(1, 256 if "3d" in variant else 3584)).shape[1] == 1 + ("voting" in variant)


def test_missing_values_and_met_limits_cost_nothing():
    scan = read_scans(needs.data())[0]
    targets = [MARKERS[name].model_copy(update={"spread": 1}) for name in ("spo2", "crp")]
    scans = [replace(scan, markers={"crp": Value(5, "<")}), replace(scan, markers={"spo2": Value(90)})]
    votes = torch.tensor([[[99.0, 2.0]], [[94.0, 300.0]]], requires_grad=True)
    (error := ct_markers._error(votes, ct_markers._bounds(targets, scans))).backward()
    assert (error.item(), votes.grad.flatten().tolist()) == (2, [0, 0, 0.5, 0])


def test_a_run_stops_early_with_its_best_weights(tmp_path):
    network, seen = torch.nn.Linear(1, 1), []

    def validation_loss():
        seen.append(network.bias.item())
        return abs(len(seen) - 2)

    optimise(network, lambda _: network.bias.sum(), run(tmp_path, 1000), 0.1, validation_loss=validation_loss)
    assert (len(seen), network.bias.item()) == (5, seen[1])


def test_the_search_tries_each_depth_within_the_ranges_and_resumes(tmp_path):
    tried = []

    def loss(setting, _):
        tried.append(setting)
        if len(tried) == 8:
            raise KeyboardInterrupt
        return abs(setting.blocks - 2) + setting.dropout if setting.blocks else float("nan")

    with pytest.raises(KeyboardInterrupt):
        search(loss, 5, run(tmp_path, trials=3))
    best = search(loss, 5, run(tmp_path, trials=3))
    assert len(tried) == 19 and tried[7] == tried[8]
    assert best == min((setting for setting in tried if setting.blocks == 2), key=lambda setting: setting.dropout)
    assert all(0 <= s.dropout <= 0.5 and 1e-5 <= s.learning_rate <= 1e-2 and 0.6 <= s.momentum <= 0.99 for s in tried)


def test_backbones_come_from_a_folder_and_only_with_their_checksum(tmp_path, monkeypatch):
    original = backbones.pull(name := "resnet18.a1_in1k")
    monkeypatch.setattr(backbones, "PINNED", {name: backbones.PINNED[name]})
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    copy = shutil.copy(original, tmp_path)
    command("models", "pull", "--from", tmp_path)
    assert backbones.read(name) == original.read_bytes()
    shutil.rmtree(tmp_path / "cache")
    os.truncate(copy, 1000)
    assert "checksum" in command("models", "pull", "--from", tmp_path, status=1)


def test_lungmasks_weights_mark_what_lungmask_marks_and_are_unproven(tmp_path):
    torch.manual_seed(0)
    unet, hu = Lungmask(3).unet.half().float(), samples.phantom().hu[30:31].astype(np.float32)
    unet.last.bias.data[:] = 0
    unet(torch.rand(1, 1, 32, 32))
    torch.save(unet.half().float().state_dict(), tmp_path / "unet.pth")
    command("models", "pull", "lungmask", "--from", tmp_path / "unet.pth", "--out", tmp_path)
    inferer = extras._imported("lungmask").LMInferer(modelpath=tmp_path / "unet.pth", volume_postprocessing=False)
    theirs, ours = inferer.apply(hu), lungmask_labels(restore("ct-lungs", Registry(tmp_path).read("ct-lungs")), hu)
    assert len(np.unique(theirs)) > 1 and np.mean(theirs == ours) > 0.999
    assert not Registry(tmp_path).entry("ct-lungs").beats_baseline


def test_lungmasks_lobes_are_renumbered_and_fill_the_lungs(monkeypatch):
    scan = next(scan for scan in read_scans(needs.data()) if scan.id == "lidc_0009")
    stored = np.array([0, *(STORED_LOBES[name] for name in LOBES)], np.uint8)[scan.lobes] * (scan.hu < -700)
    monkeypatch.setattr("chestnode.pipelines.ct.lobes.lungmask_labels", lambda *_: stored)
    lobes = segment_lobes(Lungmask.__new__(Lungmask), scan.hu, scan.lungs)
    assert np.mean((lobes == scan.lobes)[scan.lungs > 0]) > 0.97
    assert all(set(np.unique(lobes[scan.lungs == side])) == {*lobes_of(name).values()} for name, side in SIDES.items())


def test_torchxrayvisions_backbone_gives_its_features_and_its_file_runs_no_code(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    theirs, films = extras._imported("torchxrayvision.models").DenseNet().eval(), torch.randn(1, 1, 64, 64)
    torch.save(theirs, tmp_path / "xrv.pt", _use_new_zipfile_serialization=False)
    command("models", "pull", "torchxrayvision", "--from", tmp_path / "xrv.pt")
    recipe = RECIPES["cxr-pneumonia"](tmp_path, Registry(tmp_path))
    ours = recipe.starting(run(tmp_path, start=backbones.XRAY), FilmPneumonia, DENSENET).eval()
    assert torch.allclose(ours(films), theirs.features(extras.XRAY_SPREAD * films).relu(), rtol=1e-3, atol=1e-2)

    class Folder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "xrv.pt").write_bytes(pickle.dumps(Folder()))
    assert "more than a network" in command(
        "models", "pull", "torchxrayvision", "--from", tmp_path / "xrv.pt", status=1
    )
    assert not (tmp_path / "made").exists()
