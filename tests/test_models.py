import itertools
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from sklearn.metrics import roc_auc_score

from chestnode.pipelines.networks.architectures import slice_unet
from chestnode.pipelines.networks.runtime import restore
from chestnode.pipelines.networks.storage import serialise
from chestnode.pipelines.training.catalogue import RECIPES
from chestnode.pipelines.training.evaluate import held_out
from chestnode.pipelines.training.figures import auc, measure
from chestnode.pipelines.training.loop import CHECKPOINT_STEPS, Run, optimise
from chestnode.pipelines.training.options import Options
from chestnode.pipelines.training.recipes import ct_lesions, cxr_severity
from chestnode.pipelines.training.scans import read_scans
from chestnode.pipelines.training.train import FOLDS, partition
from chestnode.weights.errors import ModelError
from chestnode.weights.registry import ALL_MODELS, ENSEMBLE, MARKERS, MODELS, SHIPPED, Registry
from tests import needs
from tests.programs import chestnode


def test_the_shipped_weights_are_half_precision_and_fit_the_budget():
    assert sum(path.stat().st_size for path in SHIPPED.glob("*.safetensors")) < 90e6
    assert set(Registry().entries()) | {MARKERS} == set(RECIPES) == set(ALL_MODELS)
    assert MARKERS not in Registry().entries()
    for name in Registry().entries():
        tensors = safetensors.torch.load(Registry().read_proven(name)).values()
        assert {tensor.dtype for tensor in tensors if tensor.is_floating_point()} == {torch.float16}


@pytest.mark.parametrize("name", [*MODELS, ENSEMBLE])
def test_a_card_states_what_the_shipped_weights_do_today(name, monkeypatch):
    # Only the deciding figure is compared, and not its interval.
    monkeypatch.setattr("chestnode.pipelines.training.figures.RESAMPLES", 20)
    monkeypatch.setattr(ct_lesions, "repeat", lambda *_: None)
    monkeypatch.setattr(RECIPES["cxr-progression"], "_retakes", lambda *_: {})
    card = Registry().card(name).read_text()
    assert Registry().entry(name).version in card

    def deciding(cases, _):
        wanted = {"ct-lobes": lambda scan: scan.id == "lidc_0009"}
        wanted |= dict.fromkeys(("cxr-pneumonia", ENSEMBLE), lambda f: f.read_by_radiologist and f.finding != "other")
        wanted |= dict.fromkeys(("cxr-severity", "cxr-progression"), lambda film: film.extent is not None)
        wanted["ct-lungs"] = wanted["ct-effusion"] = lambda scan: not scan.is_slice
        wanted["ct-lesions"] = lambda scan: scan.lesions_by and not scan.is_slice
        chosen = list(filter(wanted.get(name), cases))
        # Outlined films would be spoilt and turned too.
        return [replace(film, has_mask=False) for film in chosen] if name == "cxr-gate" else chosen

    if name == "ct-lobes":  # Its baseline is then the atlas of a few patients.
        scans = RECIPES[name](needs.data(), Registry()).cases()
        few = [scan for scan in scans if scan.has_image] + [scan for scan in scans if not scan.has_image][:4]
        monkeypatch.setattr(RECIPES[name], "cases", lambda _: few)
    figures = held_out(RECIPES[name](needs.data(), Registry()), [None], deciding).figures
    figure = next(figure for figure in figures if not np.isnan(figure.value))
    row = next(line for line in card.splitlines() if line.startswith(f"| {figure.name} |"))
    assert figure.value == pytest.approx(float(row.split("|")[2]), abs=0.1 if name == "ct-regression" else 0.003)
    assert figure.beats_baseline or name == "ct-effusion"  # Its test split has no outlined effusion.


@pytest.mark.parametrize("name", MODELS)
def test_no_patient_crosses_a_split_and_no_restricted_film_is_learnt(name):
    recipe = RECIPES[name](needs.data(), Registry())
    parts = [partition(recipe, fold) for fold in (None, *range(FOLDS))]
    for train, val, test in parts:
        for first, second in itertools.combinations((train, val, test), 2):
            assert not {case.patient for case in first} & {case.patient for case in second}
        assert all(case.trainable for case in train + val)
    assert sorted(case.id for _, _, test in parts[1:] for case in test) == sorted(case.id for case in recipe.cases())


@pytest.mark.parametrize("name", MODELS)
def test_each_recipe_trains(tmp_path, monkeypatch, name):
    recipe, losses = RECIPES[name](needs.data(), Registry(tmp_path)), []
    for fold, stage in itertools.product(range(FOLDS), ("cxr-lungs", "cxr-severity")):
        recipe.registry.fold(fold).add(stage, Registry().read(stage))
    monkeypatch.setattr(cxr_severity, "BATCH", 3)
    steps = 30 if name == "cxr-severity" else 10  # Its first steps overshoot.
    most = 8 if name == "ct-regression" else 24  # It makes many copies of each scan.
    train, val, _ = (cases[:: len(cases) // most + 1] for cases in partition(recipe, None))
    network = recipe.fit(train, val, Run(Options(steps), tmp_path / "checkpoint", lambda _, loss: losses.append(loss)))
    assert min(losses[5:]) < losses[0]
    assert network.state_dict().keys() == restore(name, Registry().read(name)).state_dict().keys()


def test_no_model_learns_from_the_real_test_of_the_lobes():
    real = {scan.patient for scan in read_scans(needs.data()) if scan.has_image and scan.lobes_by == "people"}
    assert len(real) == 20
    for name, fold in itertools.product([name for name in MODELS if name.startswith("ct-")], (None, *range(FOLDS))):
        train, val, _ = partition(RECIPES[name](needs.data(), Registry()), fold)
        assert not real & {scan.patient for scan in train + val}


def test_a_lesion_model_of_one_class_from_version_0_2_opens_and_finds_the_same():
    old, images = slice_unet(6, 1, (32, 48, 64, 96)).half().float().eval(), torch.randn(1, 6, 32, 32)
    found, dense = restore("ct-lesions", serialise(old))(images).split(1, 1)
    assert torch.allclose(found, old(images), atol=1e-4)
    assert (dense < 0).all()


@pytest.mark.parametrize("name", ["cxr-severity", "cxr-progression"])
def test_a_fold_holds_out_what_its_earlier_stages_held_out(tmp_path, name):
    recipe = RECIPES[name](needs.data(), Registry(tmp_path))
    for fold, stage in itertools.product(range(FOLDS), ("cxr-lungs", "cxr-severity")):
        train, val, _ = partition(RECIPES[stage](needs.data(), Registry()), fold)
        assert not {film.patient for film in train + val} & {film.patient for film in partition(recipe, fold)[2]}
    with pytest.raises(ModelError, match="train cxr-lungs --folds"):
        recipe.in_fold(0).earlier_stage("cxr-lungs")


def test_a_model_that_does_not_beat_its_baseline_cannot_be_used(tmp_path):
    assert chestnode("train", "ct-lungs", "--data", needs.data(), "--out", tmp_path, "--steps", 10).returncode == 0
    assert chestnode("evaluate", "ct-lungs", "--data", needs.data(), "--models", tmp_path).returncode == 1
    assert "does not beat its baseline" in (tmp_path / "ct-lungs.md").read_text()
    with pytest.raises(ModelError, match="baseline"):
        Registry(tmp_path).read_proven("ct-lungs")


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    def trained(stop_at=None):
        torch.manual_seed(0)
        network, steps = torch.nn.Linear(3, 1), []

        def on_step(step, _):
            steps.append(step)
            if step == stop_at:
                raise KeyboardInterrupt

        run = Run(Options(CHECKPOINT_STEPS + 20), tmp_path / "checkpoint", on_step)
        optimise(network, lambda generator: (network(torch.randn(4, 3)) - generator.random()).abs().mean(), run, 0.1)
        return network.weight.tolist(), steps[0]

    unbroken, _ = trained()
    with pytest.raises(KeyboardInterrupt):
        trained(stop_at=CHECKPOINT_STEPS + 5)
    assert trained() == (unbroken, CHECKPOINT_STEPS + 1)


def test_auc_agrees_with_scikit_learn_where_scores_tie():
    rows = np.random.default_rng(0).integers(0, (5, 2), (60, 2)).astype(float)
    assert auc(rows) == pytest.approx(roc_auc_score(rows[:, 1], rows[:, 0]))


def test_more_images_of_the_same_patients_do_not_narrow_an_interval():
    observations = [(str(patient), patient % 3) for patient in range(12)]
    assert measure("", observations * 10).interval == pytest.approx(measure("", observations).interval)
