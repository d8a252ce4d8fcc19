"""The commands that inspect and steer studies. Each yields the lines to print, or its progress."""

import time
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from sqlalchemy import Row

from chestnode.daemon.config import Live, Peer
from chestnode.daemon.dimse.association import Unreachable
from chestnode.daemon.errors import CommandError
from chestnode.daemon.reports import wording
from chestnode.daemon.states import State
from chestnode.daemon.store.events import Action, Events
from chestnode.daemon.store.history import History
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.schema import EVERY_PEER
from chestnode.daemon.store.spool import Spool
from chestnode.daemon.store.steering import Steering
from chestnode.daemon.store.views import Views
from chestnode.daemon.work.control import Output, Step
from chestnode.daemon.work.retention import Retention, Selection
from chestnode.daemon.work.retrieval import Retrieval
from chestnode.daemon.work.routing import way_of
from chestnode.pipelines.imaging.patients import as_stated


def _count(number: int, one: str, many: str) -> str:
    return f"{number} {one if number == 1 else many}"


def _reissued(count: int) -> str:
    return f" {_count(count, 'report rested on it, and is', 'reports rested on it, and are')} reissued." * bool(count)


@dataclass(frozen=True)
class Commands:
    live: Live
    ledger: Ledger
    spool: Spool
    retention: Retention
    retrieval: Retrieval
    running: bool
    actor: str

    def show(self, study: str) -> Output:
        found, events = self._views.study(study), Events(self.ledger)
        timeline = events.of(found.id)
        events.note(Action.VIEWED, found.id, "show", self.actor)
        facts = {
            "Study": f"{found.id}, {found.modality}, {found.uid}",
            "Patient": " ".join(filter(None, (found.patient_id, found.patient_name))),
            "Accession": found.accession,
            "Taken": found.acquired and as_stated(found.acquired),
            "State": found.state + ", excluded from the history" * found.excluded,
            "Reason": found.reason,
            "Problem": found.problem,
            "Revision": found.revision,
        }
        yield from (f"{name:10} {value}" for name, value in facts.items() if value)
        if found.stands and (findings := self.spool.findings(found.uid, found.revision)):
            yield from (f"{'':10} {line}" for line in (*wording.lines(findings), findings.source, found.models) if line)
        for row in self._views.deliveries(found):
            fate = ", ".join(filter(None, (row.state, row.commitment, row.problem)))
            yield f"{'':10} {row.file} to {row.peer}: {fate}"
        yield ""
        for event in timeline:
            at = datetime.fromisoformat(event["at"]).astimezone()
            yield f"{at:%Y-%m-%d %H:%M:%S}  {event['action']:9}  {event['actor']:16}  {event['detail']}".rstrip()

    def retry(self, studies: list[str], failed: bool) -> Output:
        numbers = [self._views.study(name).id for name in studies] + self._views.failed() * failed
        refusals = []
        for number in numbers:
            try:
                self._steering.retry(number)
            except CommandError as error:
                refusals.append(str(error))
        yield f"{_count(len(numbers) - len(refusals), 'study', 'studies')} will be analysed again{self._when}."
        if refusals:
            raise CommandError(" ".join(refusals))

    def resend(self, studies: list[str], peer: str | None) -> Output:
        for study in [self._views.study(name) for name in studies]:
            peers = {peer: self._destination(peer)} if peer else self._routed(study)
            files = [path.name for path in sorted(self.spool.results(study.uid, study.revision).glob("*.dcm"))]
            self._steering.resend(study.id, study.revision, files, peers)
            yield f"Revision {study.revision} of study {study.id} will be sent to {', '.join(peers)}{self._when}."

    def fetch(self, patient_id: str | None, days: list[str], peer: str | None, send: bool) -> Output:
        archives = self.live.settings.archives
        if not archives or (peer and peer not in archives):
            raise CommandError(f"Name a peer with priors = true: {', '.join(archives) or 'there is none'}.")
        archive, found, failed = archives[peer or next(iter(archives))], 0, 0
        first, last = (date.fromisoformat(day) for day in days) if days else (None, None)
        states = Counter[str]()
        uids = yield from self._listed(archive, patient_id, first, last)
        for done, uid in enumerate(uids):
            yield Step("Fetching", done, len(uids))
            try:
                has_chest = self.retrieval.backfill(archive, uid, listening=self.running)
            except Unreachable as error:
                failed += 1
                yield f"{uid} was not fetched. {error}"
                continue
            found += has_chest
            if has_chest and send:
                yield from self._report(uid, Step("Fetching", done, len(uids)))
                states[self._views.study(uid).state] += 1
        yield Step("Fetching", len(uids), len(uids))
        yield f"{_count(found, 'study is', 'studies are')} in the history."
        yield from (f"  {count} {state}" for state, count in states.items())
        if failed:
            raise CommandError(f"{_count(failed, 'study', 'studies')} could not be fetched. The same command goes on.")

    def purge(self, patient_id: str | None, issuer: str | None, study: str | None, really: bool) -> Output:
        def choose() -> Selection:
            if study:
                return [self._views.study(study, bare_number=False)], []
            return self._steering.studies_of(patient_id or "", issuer)

        whole, corrected = self.retention.purge(choose, self.actor, shun=bool(study)) if really else choose()
        what = _count(len(whole), "study", "studies")
        what += f", and the past of {_count(len(corrected), 'corrected study', 'corrected studies')}" * bool(corrected)
        yield (
            f"Purged {what}." if really else f"This deletes {what}, with all images, records and results, sent or not."
        )
        for row in [] if really else whole:
            yield f"  {row.id}: {row.modality} of {row.patient_id}, accession number {row.accession or 'none'}"

    def merge(self, old: tuple[str, str | None], new: tuple[str, str | None], force: bool) -> Output:
        self._steering.merge(old, new, force=force)
        yield "Merged. Later reports compare with the studies of both IDs; `chestnode retry` renews an earlier one."

    def unmerge(self, patient_id: str, issuer: str | None) -> Output:
        yield f"The merge is undone.{_reissued(self._steering.unmerge(patient_id, issuer))}"

    def exclude(self, study: str, excluded: bool) -> Output:
        number = self._views.study(study, bare_number=False).id
        reissued = self._steering.exclude(number, excluded=excluded)
        yield f"Study {number} is {'no longer a prior' if excluded else 'a prior again'}.{_reissued(reissued)}"

    def pause(self, peer: str | None, paused: bool) -> Output:
        if peer and paused:
            self._destination(peer)
        still = self._steering.pause(peer or EVERY_PEER, paused=paused)
        whom = "every peer" if EVERY_PEER in still else ", ".join(sorted(still))
        yield f"Delivery is paused for {whom}. Studies are still analysed." if still else "No delivery is paused."

    def note(self, action: str, detail: str) -> Output:
        """Of what a command has done by itself, since the sandbox keeps the node from the admin's files."""
        Events(self.ledger).note(Action(action), None, detail, self.actor)
        yield from ()

    def obtain(self, peer: str, study_uid: str) -> Output:
        """Fetch a study for a training table. Yields its files, from data_dir."""
        history = History(self.ledger)
        try:
            self.retrieval.backfill(self.live.settings.peers[peer], study_uid, listening=self.running, anew=True)
        except Unreachable as error:
            raise CommandError(f"{peer}: {error}") from None
        for digest in history.digests(known) if (known := history.study(study_uid)) else ():
            if (path := self.spool.instance(study_uid, digest)).exists():
                yield str(path.relative_to(self.live.settings.data_dir))

    def user(self, name: str, password_hash: str | None) -> Output:
        self._steering.set_user(name, password_hash)
        yield f"{name} may log in." if password_hash else f"{name} is removed."

    @property
    def _views(self) -> Views:
        return Views(self.ledger)

    @property
    def _steering(self) -> Steering:
        return Steering(self.ledger, self.actor)

    @property
    def _when(self) -> str:
        return "" if self.running else " when the node starts"

    def _destination(self, name: str) -> Peer:
        destinations = self.live.settings.destinations
        if name not in destinations:
            raise CommandError(f"Name a peer with results = true: {', '.join(destinations) or 'there is none'}.")
        return destinations[name]

    def _routed(self, study: Row[Any]) -> dict[str, Peer]:
        known = History(self.ledger).study(study.uid)
        if not (peers := way_of(known, self.live.settings).destinations if known else {}):
            raise CommandError(f"Study {study.id} has no destination. Name a peer with results = true by --peer.")
        return peers

    def _listed(
        self, archive: Peer, patient_id: str | None, first: date | None, last: date | None
    ) -> Generator[Step, None, list[str]]:
        """Oldest first. A range is asked for day by day, because archives cut long answers short."""
        ordinals = range(first.toordinal(), last.toordinal() + 1) if first and last else range(0)
        dates = [f"{date.fromordinal(day):%Y%m%d}" for day in ordinals]
        queries = ["-".join(dates[:1] + dates[-1:])] if patient_id else dates
        uids = []
        for done, dated in enumerate(queries):
            yield Step("Asking", done, len(queries))
            try:
                uids += self.retrieval.chest_studies(archive, patient_id or "", dated)
            except Unreachable as error:
                raise CommandError(f"The archive could not be asked. {error}") from None
        return list(dict.fromkeys(uids))

    def _report(self, uid: str, step: Step) -> Iterator[Step]:
        """One at a time, so that the studies of the day never queue behind a backfill."""
        if (study := self._views.study(uid)).state == State.SKIPPED:
            with suppress(CommandError):  # Nothing of it is left that could be judged, so it stays skipped.
                self._steering.retry(study.id)
        while self.running and self._views.study(uid).state in (State.RECEIVING, State.ANALYSING):
            yield step
            time.sleep(0.2)
