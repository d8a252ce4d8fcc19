"""The manual's commands, settings, tables, code and links are real."""

import re
import shlex

import pytest
from typer.main import get_command

from chestnode.daemon.cli.app import app
from chestnode.daemon.config import load_settings
from chestnode.pipelines.training.site.labels import read_labels
from chestnode.pipelines.treatment.medication import read_medication
from chestnode.weights.registry import ALL_MODELS
from tests import needs, samples

PAGES = [needs.ROOT / "README.md", *sorted(needs.ROOT.glob("docs/*.md")), *sorted(needs.ROOT.glob("weights/*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)


def blocks(language):
    found = re.findall(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)
    assert found
    return found


def commands(group):
    for name, command in group.commands.items():
        yield name, command
        yield from ((f"{name} {sub}", each) for sub, each in commands(command)) if hasattr(command, "commands") else ()


COMMANDS = dict(commands(get_command(app)))


def options(command):
    return {option for parameter in command.params for option in parameter.opts}


def test_every_command_line_has_a_command_and_its_options():
    lines = [
        *re.findall(r"^(?:sudo )?chestnode (.*)", "".join(blocks("sh")), re.M),
        *re.findall(r"`(?:sudo )?chestnode ([a-z][^`]*)`", MANUAL),
    ]
    assert len(lines) > 40
    for words in map(shlex.split, lines):
        command = COMMANDS.get(" ".join(words[:2])) or COMMANDS[words[0]]
        assert {word for word in words if word.startswith("--")} <= options(command), words
        assert {word for word in words if re.fullmatch("(ct|cxr)-[a-z]+", word)} <= set(ALL_MODELS), words


def test_every_command_is_in_the_manual_and_every_option_in_it_exists():
    assert [name for name in COMMANDS if not re.search(rf"(`|chestnode |models ){name.split()[-1]}\b", MANUAL)] == []
    named = set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", " ".join(re.findall(r"`[^`\n]+`", MANUAL))))
    assert named - {option for command in COMMANDS.values() for option in options(command)} <= {"--help"}


def test_the_settings_load(tmp_path):
    for number, block in enumerate(blocks("toml")):
        (path := tmp_path / f"{number}.toml").write_text(block + "\n[peers.icu_viewer]\nresults = true\n")
        assert load_settings(path).peers


def test_the_tables_and_the_python_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for block in blocks("csv"):
        (path := tmp_path / "table.csv").write_text(block)
        if "drug" in block:
            assert len(read_medication(path, None)["0073051"]) == 2
        else:
            assert read_labels(path).rows[0].markers["crp"].number == 124
    samples.save(tmp_path / "dicom", film := samples.film())
    exec(*blocks("python"), {})
    assert capsys.readouterr().out.startswith(film.StudyInstanceUID)


@pytest.mark.parametrize("page", PAGES[: -len(list(needs.ROOT.glob("weights/*.md")))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in headings], anchor
