"""Searches the archives for a study's priors while it waits, and sees that no report waits long for them."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from weakref import WeakSet, WeakValueDictionary

import structlog

from chestnode.daemon.config import Live, Peer
from chestnode.daemon.dimse.association import Unreachable
from chestnode.daemon.logs import describe
from chestnode.daemon.store.history import History, KnownStudy
from chestnode.daemon.work.bell import Bell
from chestnode.daemon.work.intake import Intake
from chestnode.daemon.work.past import Confirmation
from chestnode.daemon.work.retrieval import Progress, Retrieval
from chestnode.daemon.work.routing import way_of
from chestnode.pipelines.imaging.instances import Kind

log = structlog.get_logger()

AHEAD = 16
"""How many of the waiting studies are searched for. An answer for one further back would be stale by its turn."""
AT_ONCE = 6
AGAIN_SECONDS = 2
"""For a second search, when a backlog has used up the study's wait."""
SCAN_TIME = timedelta(minutes=10)

SLOW = "The PACS did not deliver the earlier studies in time"
DISPUTED = "The PACS lists this study under another patient"
FAILED = "The PACS could not be asked for the earlier studies, or did not send them"


@dataclass(eq=False)
class _Search:
    study: KnownStudy
    progress: Progress
    began_at: float = field(default_factory=time.time)
    done: threading.Event = field(default_factory=threading.Event)
    wanted: bool = True
    """One that has reached an archive goes on regardless: what it fetches will serve the patient's next study."""

    def wait(self, seconds: float) -> bool:
        finished = self.done.wait(max(seconds, 0))
        self.wanted = False
        return finished


class Searches:
    """Nothing here outlives the process. After a restart, every waiting study is searched for again."""

    def __init__(self, live: Live, history: History, intake: Intake, retrieval: Retrieval, bell: Bell) -> None:
        self._bell = bell
        self._live = live
        self._settings = live.settings.priors
        self._history = history
        self._intake = intake
        self._retrieval = retrieval
        self._searches: dict[str, _Search] = {}
        self._begun: WeakSet[_Search] = WeakSet()
        self._lock = threading.Lock()
        self._slots = {is_ct: threading.Semaphore(AT_ONCE) for is_ct in (False, True)}
        """Apart, because a film has not the time to wait for the fetch of a CT."""
        self._patients: WeakValueDictionary[tuple[str, bool], threading.Semaphore] = WeakValueDictionary()
        """One search per patient and kind at a time, so that a prior is fetched once."""

    @property
    def _archives(self) -> dict[str, Peer]:
        return self._live.settings.archives

    @contextmanager
    def holding(self) -> Iterator[set[str]]:
        """No search starts meanwhile. Yields the UIDs of the studies that one is under way for."""
        with self._lock:
            yield {search.study.uid for search in self._begun if not search.done.is_set()}

    def abandon(self, study_uid: str) -> None:
        with self._lock:
            self._searches.pop(study_uid, None)

    def sweep(self) -> set[str]:
        """Start the searches that are missing. Returns the studies that are not worth a worker's while yet."""
        held = self._history.behind_arrivals(AHEAD, self._intake.being_fetched())
        if not self._archives:
            return held
        with self._lock:
            waiting = filter(_comparable, self._history.waiting(AHEAD))
            for study in (study for study in waiting if way_of(study, self._live.settings).kinds):
                search = self._searches[study.uid] = self._current(study)
                if not search.done.is_set() and self._seconds_left(search, study) > 0:
                    held.add(study.uid)
        return held

    def conclude(self, study: KnownStudy, *, keep: bool = False) -> Confirmation:
        """What the archives have said about a study that a worker has taken. `keep` it, if it will be asked again."""
        with self._lock:
            search = self._current(study) if self._archives and _comparable(study) else None
            if not keep:
                self._searches.pop(study.uid, None)
        if search is None:
            return Confirmation()
        progress = search.progress
        finished = search.wait(self._seconds_left(search, study))
        if len(progress.unsearchable) == len(set(self._archives.values())):
            return Confirmation()
        if finished and self._outdated(progress, study):
            with self._lock:
                again = self._begin(study, progress)
            finished = again.wait(max(self._seconds_left(search, study), min(self._wait_seconds(study), AGAIN_SECONDS)))
        if not finished:
            log.warning("priors did not come in time", study=study.id)
        if study.uid in progress.disputed:
            return Confirmation(frozenset(), DISPUTED, disputed=True)
        problem = SLOW if not finished else FAILED if progress.failed else None
        return Confirmation(frozenset(progress.confirmed - progress.disputed), problem)

    def _outdated(self, progress: Progress, study: KnownStudy) -> bool:
        """Whether an earlier study has arrived that one of the archives was not asked about."""
        earlier = {other.uid for other in self._history.before(study)}
        return any(earlier - considered for considered in progress.considered.values())

    def _seconds_left(self, search: _Search, study: KnownStudy) -> float:
        return max(search.began_at, study.due_at) + self._wait_seconds(study) - time.time()

    def _wait_seconds(self, study: KnownStudy) -> float:
        return self._settings.ct_wait_seconds if Kind.CT in study.kinds else self._settings.wait_seconds

    def _current(self, study: KnownStudy) -> _Search:
        search = self._searches.get(study.uid)
        if search and _same_search(search.study, study):
            return search
        return self._begin(study, Progress())

    def _begin(self, study: KnownStudy, progress: Progress) -> _Search:
        search, turn = (
            _Search(study, progress),
            self._patients.setdefault((study.patient.key, Kind.CT in study.kinds), threading.Semaphore()),
        )
        self._begun.add(search)
        # A daemon thread, so that an archive that hangs cannot keep the node from stopping.
        threading.Thread(target=self._run, args=[search, turn], daemon=True).start()
        return search

    def _run(self, search: _Search, turn: threading.Semaphore) -> None:
        with turn, self._slots[Kind.CT in search.study.kinds]:
            # An image of a C-MOVE looked forwarded until the search that fetched it, which had this turn, was over.
            if not ((now := self._history.study(search.study.uid)) and now.forwarded):
                search.wanted = False
                self.abandon(search.study.uid)
            for name, peer in self._archives.items() if search.wanted else ():
                try:
                    self._retrieval.search(search.study, peer, search.progress)
                except Exception as error:
                    reason = str(error) if isinstance(error, Unreachable) else describe(error)
                    log.warning("the search for priors failed", study=search.study.id, peer=name, reason=reason)
                    search.progress.failed = True
        search.done.set()
        self._bell.ring()


def _same_search(then: KnownStudy, now: KnownStudy) -> bool:
    """Each slice of a CT has a time of its own, which is no reason to search again."""
    assert then.latest and now.latest
    leeway = SCAN_TIME if Kind.CT in now.kinds else timedelta()
    return (then.patient, then.kinds) == (now.patient, now.kinds) and abs(now.latest - then.latest) <= leeway


def _comparable(study: KnownStudy) -> bool:
    return study.patient.identified and study.latest is not None
