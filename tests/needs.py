"""What a test may need from the machine. It skips by name without it, except in CI, where it fails."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("CHESTNODE_TEST_DATA", ROOT.parent / "shared" / "data"))


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def data(*parts):
    path = DATA.joinpath(*parts)
    return path if path.exists() else missing(f"{'/'.join(parts) or 'the collections'} in CHESTNODE_TEST_DATA")


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or missing(f"the program {name}")
