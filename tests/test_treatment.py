"""The course beside medication, the export and the Python API."""

import csv
from datetime import date, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chestnode.daemon.api import Findings, analyze, as_row
from chestnode.pipelines.tables.writing import as_text
from chestnode.pipelines.treatment.curves import FILM, Curve, Point
from chestnode.pipelines.treatment.medication import Period, read_medication
from chestnode.pipelines.treatment.slopes import slope_changes
from tests import samples
from tests.programs import Node
from tests.sites import command


def exported(path, *source):
    command("export", "--out", path, *source)
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_the_node_the_command_and_the_notebook_give_one_course(tmp_path):
    strengths = 0.4, 0.7, 0.95, 0.6, 0.3
    films = samples.course(*(samples.consolidated(samples.RIGHT_UPPER, s) for s in strengths), PatientID="00731")
    films[0].AccessionNumber = "=1+1"
    paths = samples.save(tmp_path / "in", *films)
    found = analyze(tmp_path / "in")
    severities = [findings.cxr.severity for findings in found]
    assert [film.severity for film in found[-1].cxr.course] == severities
    (tmp_path / "drugs.csv").write_text("Ward 3\nMRN;Medication;From;To\n731;$dexa$;03.03.2024;\n")
    drugs = "--medication", tmp_path / "drugs.csv"
    with Node(tmp_path, peer=False) as node:
        node.send(paths)
        assert Findings.model_validate(node.findings(films[-1])) == found[-1]
        said = command("course", "00731", *drugs, "--out", tmp_path / "course.svg", "--config", node.config)
        rows = exported(tmp_path / "all.csv", "--config", node.config)
        assert len(exported(tmp_path / "late.csv", "--since", "2024-03-04", "--config", node.config)) == 2
        node.store(other := samples.film(PatientID="731", ViewPosition="LL", StudyDate="20240401"))
        node.findings(other)
        (refused,) = exported(tmp_path / "late.csv", "--since", "2024-04-01", "--config", node.config)
        assert (refused["status"], refused["acquired"]) == ("not_analysed", "2024-04-01")
        mixed = command("course", "00731", *drugs, "--out", tmp_path / "x.png", "--config", node.config, status=1)
        assert "another patient's" in mixed
        command("purge", "731", "--yes", "--config", node.config)
        cohort = command("course", *drugs, "--out", tmp_path / "cohort.png", "--config", node.config)
    assert [float(line.split()[2]) for line in said.splitlines()[1:6]] == severities and "extrapolated" in said
    assert "$dexa$" in (tmp_path / "course.svg").read_text()
    before, under = (severities[2] - severities[0]) / 2, severities[4] - severities[3]
    assert f"{before:+8.2f}{under:+8.2f}" in cohort and "needs 5 patients" in cohort and "not an effect" in cohort
    assert [float(row["cxr.severity"]) for row in rows] == severities
    assert (rows[0]["accession"], rows[0]["cxr.progression.verdict"]) == ("'=1+1", "")
    assert (
        float(rows[-1]["cxr.progression.severity_change"]) == as_row(found[-1])["cxr.progression.severity_change"] < 0
    )
    assert (tmp_path / "all.csv").stat().st_mode & 0o077 == 0
    for film in films:
        (tmp_path / "out").mkdir(exist_ok=True)
        (tmp_path / "out" / film.StudyInstanceUID).symlink_to(node.data_dir / "results" / film.StudyInstanceUID / "1")
    again = exported(tmp_path / "again.csv", "--results", tmp_path / "out")
    assert sorted(again, key=lambda row: row["acquired"]) == rows


def cohort(effect, random, patients=12):
    start = datetime(2024, 3, 10, 12)
    for _ in range(patients):
        slope = random.normal(0.5, 0.3)
        values = {day: 8 + slope * day + effect * max(day, 0) + random.normal(0, 0.7) for day in (-5, -3, 0, 1, 3, 6)}
        points = [Point(start + timedelta(day), value, False, True) for day, value in values.items()]
        yield [Curve(FILM, points, None)], [Period("A", start.date(), None)]


@pytest.mark.parametrize("effect", [0, -0.8])
def test_the_interval_holds_the_planted_change_in_slope(effect):
    random = np.random.default_rng(0)
    intervals = [slope_changes(cohort(effect, random))[0].interval for _ in range(500)]
    assert np.mean([low < effect < high for low, high in intervals]) == pytest.approx(0.95, abs=0.025)
    assert effect == 0 or all(high < 0 for _, high in intervals)


def test_daily_doses_are_one_period(tmp_path):
    rows = (
        "7,Dexa,2024-03-01,2024-03-01\n7,dexa,2024-03-02,2024-03-03\n7,DEXA,2024-03-09,\n7,Dexa,2024-03-11,2024-03-12"
    )
    (tmp_path / "drugs.csv").write_text(f"patient,drug,start,end\n{rows}")
    periods = [Period("Dexa", date(2024, 3, 1), date(2024, 3, 3)), Period("Dexa", date(2024, 3, 9), None)]
    assert read_medication(tmp_path / "drugs.csv", None) == {"7": periods}


@given(st.text('=+-@;" \t\r\na1'))
def test_no_text_starts_a_formula(text):
    assert not any(part.strip(' "').startswith(tuple("=+-@\t\r")) for part in as_text(text).split(";"))
    assert as_text(-1.5) == -1.5
