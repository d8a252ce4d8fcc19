"""The files under `data_dir`. Whatever a method has written is on disk when it returns."""

import os
import shutil
import tempfile
from pathlib import Path


class Spool:
    def __init__(self, data_dir: Path) -> None:
        self._data_dir = data_dir
        self._partial = data_dir / "partial"

    def prepare(self) -> None:
        """Drop what a crash left half written."""
        shutil.rmtree(self._partial, ignore_errors=True)
        _make_folder(self._partial)

    def instance(self, study_uid: str, digest: str) -> Path:
        """Named by content, so that a changed resend never alters a file that a worker is reading."""
        return self._data_dir / "spool" / study_uid / f"{digest}.dcm"

    def results(self, study_uid: str, revision: int) -> Path:
        return self._data_dir / "results" / study_uid / str(revision)

    def record(self, study_uid: str, digest: str) -> Path:
        return self._data_dir / "history" / study_uid / f"{digest}.safetensors"

    def write_record(self, study_uid: str, digest: str, content: bytes) -> None:
        path = self.record(study_uid, digest)
        self._write(path.parent, {path.name: content})

    def write_instance(self, study_uid: str, digest: str, content: bytes) -> None:
        path = self.instance(study_uid, digest)
        self._write(path.parent, {path.name: content})

    def write_results(self, study_uid: str, revision: int, files: dict[str, bytes]) -> Path:
        """Replaces any files of an attempt at this revision that never reached the ledger."""
        folder = self.results(study_uid, revision)
        self.remove_results(folder)
        self._write(folder, files)
        return folder

    @staticmethod
    def remove_results(folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)

    def _write(self, folder: Path, files: dict[str, bytes]) -> None:
        _make_folder(folder)
        for name, content in files.items():
            descriptor, partial = tempfile.mkstemp(dir=self._partial)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file)
                Path(partial).replace(folder / name)
            except OSError:
                Path(partial).unlink(missing_ok=True)
                raise
        _sync(folder)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync(folder.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
