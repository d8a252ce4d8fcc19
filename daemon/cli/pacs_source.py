"""The studies of a table, fetched from the PACS one at a time."""

import uuid
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from pydicom import Dataset

from chestnode.daemon.cli.remote_control import ACTOR, note
from chestnode.daemon.config import Settings, load_settings
from chestnode.daemon.dimse.archive import Archive, Declined, open_archive
from chestnode.daemon.dimse.association import Unreachable
from chestnode.daemon.dimse.storing import storing
from chestnode.daemon.errors import CommandError, SettingsError
from chestnode.daemon.work import control
from chestnode.daemon.work.retrieval import chest_series, fetch_series
from chestnode.pipelines.imaging.instances import is_uid, text
from chestnode.pipelines.tables.cells import unpadded
from chestnode.pipelines.training.site.sources import LeftOut

LONGEST = 16
"""Of an accession number."""


@dataclass
class _Inbox:
    folder: Path
    paths: list[Path] = field(default_factory=list)

    def receive(self, association: Hashable, header: Dataset, content: bytes, *, fetched: bool, caller: str) -> None:
        self.paths.append(path := self.folder / uuid.uuid4().hex)
        path.write_bytes(content)


@dataclass(frozen=True)
class PacsSource:
    settings: Settings
    peer: str

    def accessions(self, accession: str) -> Mapping[str, str]:
        """A number may have lost its zeros, so all that end in it are asked for. Not every archive takes that."""
        if set(accession) & set("*?\\") or len(accession) > LONGEST:
            return {}
        padded = unpadded(accession).isdigit() and not accession.startswith("0") and len(accession) < LONGEST
        found = self._listed(f"*{unpadded(accession)}") if padded else {}
        return found | self._listed(accession)

    @contextmanager
    def files(self, study_uid: str) -> Iterator[Sequence[Path]]:
        with TemporaryDirectory() as folder:
            inbox = _Inbox(Path(folder))
            with self._open(inbox) as archive:
                try:
                    series = chest_series(archive, study_uid)
                    if archive.gets:
                        fetch_series(archive, study_uid, series, lambda: len(inbox.paths))
                except Declined as error:
                    raise LeftOut(f"The PACS did not send it. {error}".rstrip(".")) from None
            yield inbox.paths if archive.gets or not series else self._through_node(study_uid)

    def _listed(self, accession: str) -> dict[str, str]:
        with self._open() as archive:
            try:
                matches = archive.find("STUDY", AccessionNumber=accession, StudyInstanceUID="")
            except Unreachable:
                if not accession.startswith("*"):
                    raise
                matches = []
        return {uid: text(m, "AccessionNumber") for m in matches if is_uid(uid := text(m, "StudyInstanceUID"))}

    def _through_node(self, study_uid: str) -> list[Path]:
        """An archive without C-GET sends only to the node's own listener."""
        if not (connection := control.connect(self.settings.data_dir)):
            raise CommandError(f"{self.peer} offers no C-GET, and C-MOVE needs the node to be running.")
        names = control.request(connection, ACTOR, "obtain", {"peer": self.peer, "study_uid": study_uid})
        return [self.settings.data_dir / str(name) for name in names]

    @contextmanager
    def _open(self, inbox: _Inbox | None = None) -> Iterator[Archive]:
        handlers = storing(inbox, self.settings.listener) if inbox else ()
        try:
            with open_archive(self.settings, self.settings.peers[self.peer], handlers) as archive:
                yield archive
        except Unreachable as error:
            raise CommandError(f"{self.peer}: {error} The same command goes on where it stopped.") from None


def pacs_source(config: Path | None, peer: str) -> PacsSource:
    settings = load_settings(config)
    if peer not in settings.peers:
        raise SettingsError(f"Name a peer of the settings: {', '.join(settings.peers) or 'there is none'}.")
    note(settings, "fetched", f"studies for a training table, from {peer}")
    return PacsSource(settings, peer)
