"""Files that are there whole, or not at all."""

import os
from pathlib import Path


def write_whole(path: Path, content: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.getpid()}-partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file)
    return partial.replace(path)
