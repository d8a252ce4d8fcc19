import json
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

from tests import needs, samples
from tests.programs import chestnode


def test_analyze_takes_a_folder_of_several_patients_and_strays(tmp_path):
    film, series, knee = samples.film(), samples.ct(), samples.public("RG3_UNCR.dcm")
    samples.save(tmp_path / "in" / "röntgen films", film, film, knee, *series)
    (tmp_path / "in" / "notes.txt").write_text("not DICOM")
    stale = tmp_path / "out" / knee.StudyInstanceUID / "sr.dcm"
    stale.parent.mkdir(parents=True)
    stale.touch()
    done = chestnode("analyze", tmp_path / "in", "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    assert "Analysing studies" in done.stderr
    found = {path.parent.name: json.loads(path.read_text()) for path in tmp_path.glob("out/*/findings.json")}
    assert [found[d.StudyInstanceUID]["reason_code"] for d in (film, series[0], knee)] == [None, None, "not_chest"]
    assert found[film.StudyInstanceUID]["source"] == "Frontal film, taken at 10:15"
    assert {"sr.dcm", "sc-01.dcm", "sc-01.png"} <= {
        p.name for p in (tmp_path / "out" / film.StudyInstanceUID).iterdir()
    }
    assert not stale.exists()


def test_analyze_compares_each_patients_films_in_date_order(tmp_path):
    patients = samples.course(None, samples.consolidated(samples.RIGHT_UPPER), None), samples.course(None, None)
    for index, film in enumerate(patients[0][::-1] + patients[1]):
        samples.save(tmp_path / "in" / str(index), film)
    done = chestnode("analyze", tmp_path / "in", "--out", tmp_path / "out")
    for films, verdicts in zip(patients, ([None, "worse", "improved"], [None, "unchanged"]), strict=True):
        course = json.loads((tmp_path / "out" / films[-1].StudyInstanceUID / "findings.json").read_text())["cxr"][
            "course"
        ]
        assert [point["study_instance_uid"] for point in course] == samples.study_uids(*films)
        assert [point["verdict"] for point in course] == verdicts
    assert "Opacity decreased" in done.stdout


def test_wrong_usage_and_settings_exit_with_2(tmp_path):
    (tmp_path / "c.toml").write_text("[web]\nprot = 1")
    for arguments, expected in [
        (["serve", "--config", tmp_path / "c.toml"], "Did you mean web.port?"),
        (["check", "--config", tmp_path / "absent.toml"], "No such file"),
        (["analyze", tmp_path, "--out", tmp_path / "out"], "Found no DICOM study"),
    ]:
        done = chestnode(*arguments)
        assert (done.returncode, expected in done.stderr) == (2, True)


def test_the_demo_sends_its_studies_and_names_pictures_that_exist(tmp_path):
    command = [sys.executable, "-m", "chestnode.daemon.demo", tmp_path]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert ("probability" in output, "of the lungs involved" in output, output.count("1 x Comprehensive SR")) == (
        True,
        True,
        3,
    )
    follow_up = output.split("\n\n")[2]
    assert ("Opacity increased" in follow_up, "Caution: This image is simulated" in follow_up) == (True, True)
    pictures = [line.partition(": ")[2] for line in output.splitlines() if "Picture" in line]
    assert len(pictures) >= 3
    assert sorted(pictures) == sorted(map(str, tmp_path.rglob("*.png")))


def test_a_wheel_holds_every_file_and_works_outside_the_checkout(tmp_path):
    packages = ("daemon", "pipelines", "weights")
    source = tmp_path / "source"
    for name in packages:
        shutil.copytree(needs.ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(needs.ROOT / name, source)
    expected = {f"chestnode/{p.relative_to(source)}" for name in packages for p in (source / name).rglob("*.*")}
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert {name for name in zipfile.ZipFile(wheel).namelist() if "dist-info" not in name} == expected

    venv.create(tmp_path / "venv")
    subprocess.run([*pip, "--python", tmp_path / "venv/bin/python", "install", "--no-deps", wheel], check=True)
    # The libraries come from here. A folder named in a .pth file has its own .pth files ignored, the checkout's too.
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)
    command = [tmp_path / "venv/bin/chestnode", "analyze", *samples.save(tmp_path, samples.film()), "--out", "out"]
    assert "probability" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    weights = site / "chestnode" / "weights" / "cxr-lungs.safetensors"
    weights.write_bytes(weights.read_bytes()[:-2] + b"\x55\x55")
    damaged = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (damaged.returncode, "does not match its checksum" in damaged.stderr) == (1, True)
