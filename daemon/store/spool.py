"""The files under `data_dir`. Whatever a method has written is on disk when it returns."""

import hashlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from chestnode.daemon.reports.names import FINDINGS_FILE, SR_FILE
from chestnode.pipelines.findings import Findings

FOLDERS = ("spool", "history", "results")


class Spool:
    def __init__(self, data_dir: Path) -> None:
        self._data_dir = data_dir
        self._partial = data_dir / "partial"
        self._trash = self._partial / "trash"
        self._hashers = ThreadPoolExecutor(4)

    def prepare(self) -> None:
        """Drop what a crash left half written."""
        shutil.rmtree(self._partial, ignore_errors=True)
        for folder in (self._trash, *(self._data_dir / name for name in FOLDERS)):
            _make_folder(folder)

    def free_gb(self) -> float:
        return shutil.disk_usage(self._data_dir).free / 1e9

    def findings(self, study_uid: str, revision: int) -> Findings | None:
        with suppress(OSError, ValueError):
            return Findings.model_validate_json((self.results(study_uid, revision) / FINDINGS_FILE).read_bytes())
        return None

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

    def write_instance(self, study_uid: str, content: bytes) -> str:
        """Returns its digest, which another core works out meanwhile."""
        hashing = self._hashers.submit(hashlib.sha256, content)
        with self._staged(content) as staged:
            path = self.instance(study_uid, hashing.result().hexdigest()[:32])
            _make_folder(path.parent)
            staged.replace(path)
        _sync(path.parent)
        return path.stem

    def write_results(self, study_uid: str, revision: int, files: dict[str, bytes]) -> Path:
        """Replaces any files of an attempt at this revision that never reached the ledger."""
        folder = self.results(study_uid, revision)
        self.remove_results(folder)
        self._write(folder, files)
        return folder

    @staticmethod
    def remove_results(folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)

    def trash_study(self, study_uid: str) -> None:
        """Moving is quick, so others need to keep off the study only for that long."""
        for name in FOLDERS:
            self._discard(self._data_dir / name / study_uid)

    def trash_images(self, study_uid: str, current_record: str | None) -> None:
        """With the records that later ones have replaced."""
        self._discard(self._data_dir / "spool" / study_uid)
        for record in (self._data_dir / "history" / study_uid).glob("*"):
            if record.stem != current_record:
                self._discard(record)

    def trash_superseded(self, study_uid: str, digests: Collection[str], first_revision: int) -> None:
        """All but these images and records, and the results before this revision."""
        for name in FOLDERS:
            for path in (self._data_dir / name / study_uid).glob("*"):
                if int(path.name) < first_revision if name == "results" else path.stem not in digests:
                    self._discard(path)

    def thin_results(self, study_uid: str) -> None:
        """The findings stay for the curves, and the SR for a later revision to cite."""
        for file in (self._data_dir / "results" / study_uid).glob("*/*"):
            if file.name not in (FINDINGS_FILE, SR_FILE):
                self._discard(file)

    def empty_trash(self) -> None:
        for holder in self._trash.iterdir():
            shutil.rmtree(holder, ignore_errors=True)
            with suppress(OSError):
                holder.unlink()

    def _discard(self, path: Path) -> None:
        with suppress(FileNotFoundError):
            path.rename(self._trash / uuid.uuid4().hex)
            _sync(path.parent)

    def _write(self, folder: Path, files: dict[str, bytes]) -> None:
        _make_folder(folder)
        for name, content in files.items():
            with self._staged(content) as staged:
                staged.replace(folder / name)
        _sync(folder)

    @contextmanager
    def _staged(self, content: bytes) -> Iterator[Path]:
        """On disk, and to be moved into its place."""
        descriptor, name = tempfile.mkstemp(dir=self._partial)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file)
            yield Path(name)
        except OSError:
            Path(name).unlink(missing_ok=True)
            raise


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
