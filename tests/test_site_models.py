"""A site validates, fine-tunes and chooses models."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.markers import outlined_volumes, simulated
from chestnode.daemon.api import analyze
from chestnode.daemon.demo.harness import receiver
from chestnode.pipelines.networks.runtime import restore
from chestnode.pipelines.training.catalogue import RECIPES
from chestnode.pipelines.training.evaluate import judge, unseen
from chestnode.pipelines.training.figures import measure
from chestnode.pipelines.training.films import read_films
from chestnode.pipelines.training.options import Note
from chestnode.pipelines.training.thresholds import Aim, choose_threshold
from chestnode.weights.registry import ENSEMBLE, MARKERS, Registry
from tests import needs, samples, sites
from tests.programs import Node
from tests.sites import command, write_table
from tests.test_results import numbers


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr("chestnode.pipelines.training.figures.RESAMPLES", 400)
    monkeypatch.setattr("chestnode.pipelines.training.page.WORST", 1)


@pytest.fixture(scope="module")
def film_site(tmp_path_factory, held_out_films):
    """The options that name its table and studies."""
    folder, rows = tmp_path_factory.mktemp("site"), []
    read = {film.patient: film for film in held_out_films if film.read_by_radiologist}.values()
    for finding in ("normal", "pneumonia"):
        for number, film in enumerate([film for film in read if film.finding == finding and film.view == "PA"][:9]):
            accession, split = f"{finding[0]}{number}", ("train", "val", *["test"] * 7)[number]
            samples.save(folder / "images", sites.film_study(film, accession, Manufacturer="<b>A</b>"))
            rows.append({"accession": accession, "pneumonia": int(finding == "pneumonia"), "split": split})
    return "--table", write_table(folder / "table.csv", rows), "--images", folder / "images", "--data", folder / "data"


def test_a_local_threshold_reaches_the_running_node_and_is_taken_back(tmp_path, film_site):
    work, released = tmp_path / "work", Registry().entry("cxr-pneumonia").version
    said = command("evaluate", "cxr-pneumonia", *film_site, "--models", work, "--threshold", 0.05)
    version, page = Registry(work).entry("cxr-pneumonia").version, (work / "cxr-pneumonia.html").read_text()
    assert version != released and "clearly beats its baseline" in said and "The released weights" in said
    assert all(
        part in page for part in ("Sex F: AUC", "View PA: sensitivity", "Age 45 to 64", "Scanner &lt;b&gt;A", "Row ")
    )
    assert {source[:22] for source in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:image/png;base64,"}

    with Node(tmp_path) as node, receiver("ORTHANC", node.peer_port) as received:

        def reported():
            node.store(film := samples.film(PatientID=""))
            findings = node.findings(film)
            assert findings["models"]["cxr-pneumonia"] in str(next(r for r in received[::-1] if r.Modality == "SR"))
            return findings["models"]["cxr-pneumonia"], findings["cxr"]["pneumonia"]["threshold"] == 0.05

        command("models", "use", "cxr-pneumonia", "--from", work, "--config", node.config)
        shutil.rmtree(work)
        assert reported() == (version, True)
        assert re.search(f"{version} +yes", command("models", "list", "--config", node.config))
        assert ("chestnode_version", f"cxr-pneumonia:{version}") in node.metrics()
        command("backup", tmp_path / "copy", "--config", node.config)
        assert list((tmp_path / "copy").glob("models/*/cxr-pneumonia.safetensors"))
        command("models", "back", "--config", node.config)
        assert reported() == (released, False)
        assert sum("models: cxr-pneumonia" in event["detail"] for event in node.audit()) == 2
    assert "no earlier choice" in command("models", "back", "--config", node.config, status=1)


def test_patients_that_a_model_has_learnt_from_never_measure_it(tmp_path, film_site, monkeypatch):
    monkeypatch.setattr("chestnode.pipelines.training.recipes.cxr_pneumonia.BATCH", 2)
    arguments = "train", "cxr-pneumonia", *film_site, "--out", tmp_path, "--steps", 10
    command(*arguments)
    assert "already trained" in command(*arguments)
    recipe = RECIPES["cxr-pneumonia"](film_site[-1], Registry(tmp_path))
    assert {film.split for film in unseen(recipe, None)} == {"test"}
    recipe.cases = lambda: [replace(film, split="test") for film in read_films(film_site[-1])]
    assert len(unseen(recipe, None)) == len(recipe.cases()) - 4
    tuned, released = (
        restore("cxr-pneumonia", r.read("cxr-pneumonia")).head.weight for r in (Registry(tmp_path), Registry())
    )
    assert 0.9 < np.corrcoef(tuned.flatten(), released.flatten())[0, 1] < 1
    refusal = command("models", "use", "cxr-pneumonia", "--from", tmp_path, "--config", Node(tmp_path).config, status=1)
    assert "has not beaten its baseline" in refusal


def test_a_new_severity_model_is_refused_without_a_comparison_that_was_proven_on_it(tmp_path):
    registry, config = Registry(tmp_path / "work"), ("--config", Node(tmp_path).config)
    for name, content in (
        ("cxr-severity", samples.nudged("cxr-severity")),
        ("cxr-progression", Registry().read("cxr-progression")),
    ):
        registry.add(name, content)
        registry.card(name).touch()
        rests_on = {"cxr-severity": registry.entry("cxr-severity").version} if name == "cxr-progression" else {}
        registry.judge(name, beats_baseline=True, rests_on=rests_on)
    assert "together" in command("models", "use", "cxr-severity", "--from", registry.folder, *config, status=1)
    command("models", "use", "cxr-severity", "cxr-progression", "--from", registry.folder, *config)
    assert "together" in command("models", "drop", "cxr-progression", *config, status=1)
    next(tmp_path.glob("data/models/cxr-severity-*/*.safetensors")).write_bytes(b"damaged")
    assert "checksum" in command("check", *config, status=1)
    assert "cxr-severity is " + Registry().entry("cxr-severity").version in command("models", "back", *config)


def test_a_planted_marker_reaches_the_report_and_noise_is_withheld(tmp_path, analysed, monkeypatch):
    """From the released convolutions, which know these volumes. benchmarks/markers.py is the test without that help."""
    monkeypatch.setattr("chestnode.pipelines.training.recipes.ct_markers.COPIES", 0)
    data, random, rows = tmp_path / "site", np.random.default_rng(0), []
    for number, scan in enumerate(outlined_volumes()):
        values = simulated(scan.involved_percent, random)
        facts = {"id": scan.id, "patient": scan.patient, "split": scan.split, "source": "site", "finding": "unknown"}
        made = {
            "intensity": "HU",
            "lungs": "model",
            "lobes": "",
            "lesions": scan.lesions_by,
            "kernel": "AB"[number % 2],
        }
        rows.append(facts | made | {"spo2": values["SpO2 (%)"], "potassium": values["Potassium"]})
    (data / "ct").mkdir(parents=True)
    (data / "ct/volumes").symlink_to(needs.data("ct", "volumes"))
    write_table(data / "ct/volumes.csv", rows)
    (data / "ct/slices.csv").write_text("id,file\n")
    (data / "audit.txt").touch()
    work, config = tmp_path / "work", Node(tmp_path).config
    command("train", MARKERS, "--data", data, "--out", work, "--steps", 200)
    card = command("evaluate", MARKERS, "--data", data, "--models", work)
    assert Registry(work).entry(MARKERS).proven_targets == ("spo2",), card
    assert "SpO2, kernel B: MAE/range" in card
    assert float(re.findall(r"SpO2: correlation[^|]*\| (\S+)", card)[-1]) < -0.9
    command("models", "use", MARKERS, "--from", work, "--config", config)
    result = analysed(*samples.ct(), models={MARKERS: work})
    spo2 = result.findings.ct.estimates["spo2"]
    assert spo2.low < spo2.value < spo2.high and "ct.estimates.potassium" in result.findings.withheld
    assert list(numbers(result.files["sr.dcm"])["Estimate: SpO2"].values()) == [spo2.value, spo2.low, spo2.high]
    assert Note.of(Registry(work), MARKERS).patients < {row["patient"] for row in rows}


def test_chance_alone_seldom_proves_a_marker_and_few_patients_never_do(monkeypatch):
    monkeypatch.setattr("chestnode.pipelines.training.figures.RESAMPLES", 200)
    random = np.random.default_rng(0)

    def proven(patients, gain):
        errors, median = ([(n, abs(random.normal(0, scale))) for n in range(patients)] for scale in (1 - gain, 1))
        figure = replace(measure("", errors, baseline=median, lower_is_better=True), proves="spo2")
        return judge([[figure]], surely=True)[0]

    assert sum(proven(30, 0) for _ in range(60)) <= 4
    assert proven(30, 0.7) and not proven(9, 0.99)


def test_a_threshold_gives_the_sensitivity_that_was_asked_for():
    probabilities, truth = [0.1, 0.2, 0.3, 0.35, 0.6, 0.7, 0.8, 0.9], [0, 0, 1, 0, 1, 1, 1, 1]
    assert [choose_threshold(probabilities, truth, Aim(sensitivity=s)) for s in (1, 0.8)] == [0.3, 0.6]
    assert choose_threshold(probabilities, truth, Aim()) == 0.48


def test_the_ensemble_replaces_the_single_network_where_it_is_put_to_use(tmp_path, held_out_films, analysed):
    config, site = Node(tmp_path).config, Registry(tmp_path / "work")
    command("models", "use", ENSEMBLE, "--config", config)
    sick = next(film for film in held_out_films if film.covid and (film.extent or 0) >= 5)
    (findings,) = analyze(*samples.save(tmp_path / "sick", film := sites.film_study(sick, "1")), config=config)
    assert findings.cxr.pneumonia.positive and not findings.cxr.covid and "baseline" in findings.withheld["cxr.covid"]
    assert findings.models.keys() & {ENSEMBLE, "cxr-pneumonia"} == {ENSEMBLE}
    site.add(ENSEMBLE, Registry().read(ENSEMBLE))
    site.judge(ENSEMBLE, beats_baseline=True, proven_targets=("covid",))
    proven = analysed(film, models={ENSEMBLE: site.folder})
    assert proven.findings.cxr.covid.probability in numbers(proven.files["sr.dcm"])["Study summary"].values()
