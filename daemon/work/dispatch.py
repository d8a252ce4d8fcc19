"""Takes complete studies to a worker, and their results to the outbox."""

import errno
import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import structlog
from sqlalchemy.exc import OperationalError

from chestnode.daemon import metrics
from chestnode.daemon.config import Live
from chestnode.daemon.logs import describe
from chestnode.daemon.reports.names import SR_FILE
from chestnode.daemon.store.history import KnownStudy
from chestnode.daemon.store.spool import Spool
from chestnode.daemon.store.studies import ATTEMPTS, ATTEMPTS_IF_LOST, Claim, Outcome, Studies
from chestnode.daemon.work.bell import Bell
from chestnode.daemon.work.messages import JobRequest, JobResult, Prior
from chestnode.daemon.work.past import Past
from chestnode.daemon.work.pool import JobFailed, Worker, WorkerLost
from chestnode.daemon.work.routing import Way, way_of
from chestnode.daemon.work.searches import AHEAD, Searches
from chestnode.pipelines.imaging.instances import Kind
from chestnode.weights.selection import Selection

log = structlog.get_logger()

LULL_SECONDS = 0.5
"""Of the quiet time pass before a study is anticipated, since some senders open an association for each image."""
EARLY_SECONDS = 120
"""For how long after its study was due an anticipated result is kept in memory."""


@dataclass
class _Early:
    expires_at: float
    request: JobRequest | None = None
    result: JobResult | None = None


class Dispatcher:
    def __init__(self, live: Live, studies: Studies, spool: Spool, past: Past, searches: Searches, bell: Bell) -> None:
        self._bell = bell
        self._live = live
        self._studies = studies
        self._spool = spool
        self._past = past
        self._selection = Selection(live.settings.data_dir)
        self._searches = searches
        self._claims: dict[Worker, Claim] = {}
        """A claim outlives an error in its sweep, such as a full disk, so that its study is not left analysing."""
        self._priors_in_use: dict[Worker, set[str]] = {}
        self._anticipated: dict[Worker, str] = {}
        self._early: dict[str, _Early] = {}
        self._unexaminable: set[str] = set()
        self._lock = threading.Lock()
        self.draining = False

    def sweep(self, worker: Worker) -> None:
        """Analyse studies until none is due. If the node stops meanwhile, the next start takes the study up again."""
        with suppress(CancelledError):
            while claim := self._next(worker):
                try:
                    (self._examine if claim.history_only else self._attempt)(worker, claim)
                except Exception as error:
                    self._failed(claim, error)
                with self._lock:
                    del self._claims[worker]
                    self._priors_in_use.pop(worker, None)
            self._anticipate(worker)

    def _anticipate(self, worker: Worker) -> None:
        """An idle worker runs a study's job during its quiet time. Nothing is stored, or sent, until that has passed.

        The result serves only if the request then comes out the same: the same images, priors, revision and models.
        """
        settings = self._live.settings
        with self._lock:
            for uid in [uid for uid, early in self._early.items() if early.expires_at < time.time()]:
                del self._early[uid]
            if self.draining or (within_seconds := min(settings.listener.quiet_seconds - LULL_SECONDS, 10)) <= 0:
                return
            held = self._taken() | self._early.keys()
            claim = self._studies.settling(held, within_seconds) if len(held) < AHEAD else None
            if not claim or claim.uid in self._searches.sweep():
                return
            self._anticipated[worker] = claim.uid
            self._early[claim.uid] = early = _Early(claim.due_at + EARLY_SECONDS)
        try:
            if (way := self._way(claim)).kinds:
                request = self._request(worker, claim, way, early=True)[0]
                early.request, early.result = request, self._run(worker, request)
        except JobFailed:
            pass  # The real attempt will meet it again, and count it.
        finally:
            with self._lock:
                # Its study fell due meanwhile, so this was a running analysis like any other.
                if self.draining and (due := self._studies.claim(only=claim.uid)):
                    self._claims[worker] = due
                del self._anticipated[worker]
                self._priors_in_use.pop(worker, None)

    @property
    def is_busy(self) -> bool:
        return bool(self._claims or self._anticipated)

    def _files(self, claim: Claim) -> list[Path]:
        return [self._spool.instance(claim.uid, digest) for digest in claim.digests]

    def _taken(self) -> set[str]:
        return {claim.uid for claim in self._claims.values()} | set(self._anticipated.values())

    @contextmanager
    def holding(self) -> Iterator[set[str]]:
        """No study is taken up meanwhile. Yields the UIDs of those that workers have."""
        with self._lock:
            yield self._taken().union(*self._priors_in_use.values())

    def _next(self, worker: Worker) -> Claim | None:
        if not worker.warm and not self.draining:
            with self._lock:
                if worker in self._claims:
                    self._studies.release(self._claims[worker])
                    del self._claims[worker]
            log.info("worker ready", device=worker.warm_up())
        with self._lock:
            if worker not in self._claims and not self.draining:
                held = self._searches.sweep() | self._taken()
                if claim := self._studies.claim(held, AHEAD) or self._studies.unexamined(held | self._unexaminable):
                    self._claims[worker] = claim
            return self._claims.get(worker)

    def _way(self, claim: Claim) -> Way:
        if claim.known:
            return way_of(claim.known, self._live.settings, claim.served)
        return Way(None, frozenset(Kind), self._live.settings.destinations)

    def _run(self, worker: Worker, request: JobRequest) -> JobResult:
        with metrics.STAGE_SECONDS.labels("ct" if Kind.CT in request.kinds else "film").time():
            return worker.run(request, self._live.settings.analysis.deadline_seconds)

    def _attempt(self, worker: Worker, claim: Claim) -> None:
        way, started = self._way(claim), time.monotonic()
        with self._lock:
            early = self._early.pop(claim.uid, None)
        if not way.kinds:
            self._searches.abandon(claim.uid)
            self._studies.pass_over(claim, f"Route {way.number} gives it no pipeline.")
            metrics.OUTCOMES.labels("skipped", "route").inc()
            return
        metrics.STAGE_SECONDS.labels("queue").observe(max(time.time() - claim.due_at, 0))
        with metrics.STAGE_SECONDS.labels("priors").time():
            request, priors = self._request(worker, claim, way)
        ready = early.result if early and early.request == request else None
        result = ready or self._run(worker, request)
        memories = self._past.store(result, [*priors, claim.known] if claim.known else [])
        folder = self._spool.write_results(claim.uid, claim.revision, result.files)
        findings, objects = result.findings, [name for name in result.files if name.endswith(".dcm")]
        compared = {prior: result.compared[prior.uid] for prior in priors if prior.uid in result.compared}
        outcome = Outcome(findings, result.fingerprint, objects, memories, compared)
        state, kept = self._studies.finish(claim, outcome, way.destinations)
        self._bell.ring()
        metrics.OUTCOMES.labels(findings.status if findings.reportable else "skipped", findings.reason_code or "").inc()
        if kept:
            metrics.count_scores(findings)
        else:
            self._spool.remove_results(folder)
        log.info(
            "analysis ended",
            revision=claim.revision if kept else None,
            study=claim.id,
            state=state,
            reason_code=findings.reason_code,
            priors=len(compared),
            anticipated=bool(ready),
            seconds=round(time.monotonic() - started, 2),
        )

    def _examine(self, worker: Worker, claim: Claim) -> None:
        """Make the record of a study that is only history, so that its images may expire."""
        assert claim.known
        request = JobRequest(self._files(claim), 0, history_only=True, models=self._selection.chosen())
        result = worker.run(request, self._live.settings.analysis.deadline_seconds)
        self._studies.remember(self._past.store(result, [claim.known]))

    def _failed(self, claim: Claim, error: Exception) -> None:
        disk_is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        if disk_is_full or isinstance(error, CancelledError | OperationalError):
            raise error  # No fault of this study, which keeps its claim and its tries.
        reason = str(error) if isinstance(error, JobFailed) else describe(error)
        if claim.history_only:
            self._unexaminable.add(claim.uid)
            log.warning("a study of the history could not be examined", study=claim.id, reason=reason)
        else:
            state = self._studies.fail(claim, reason, ATTEMPTS_IF_LOST if isinstance(error, WorkerLost) else ATTEMPTS)
            log.error("analysis failed", study=claim.id, reason=reason, state=state)
            metrics.OUTCOMES.labels("failed", "").inc()

    def _priors(self, claim: Claim, early: bool) -> tuple[dict[KnownStudy, Prior], str | None]:
        """Also why there may be more. A last try leaves out unexamined priors, since one may have ended the others."""
        if claim.known is None:
            return {}, None
        confirmation = self._searches.conclude(claim.known, keep=early)
        return self._past.priors(claim.known, confirmation, examine=not claim.is_last_try)

    def _request(
        self, worker: Worker, claim: Claim, way: Way, *, early: bool = False
    ) -> tuple[JobRequest, list[KnownStudy]]:
        """Also returns the studies that it offers as priors."""
        priors, priors_problem = self._priors(claim, early)
        with self._lock:
            self._priors_in_use[worker] = {prior.uid for prior in priors}
        earlier = (self._spool.results(claim.uid, revision) / SR_FILE for revision in range(claim.revision - 1, 0, -1))
        files, results = self._files(claim), self._live.settings.results
        expired = not all(file.exists() for file in files)
        record = self._past.record(claim.known) if expired and claim.known and claim.known.examined else None
        if expired and not record:
            raise JobFailed("Its earlier images are no longer here. Send the whole study again, or purge it.")
        request = JobRequest(
            instances=[] if record else files,
            series_number=results.series_number + 10 * (claim.revision - 1),
            revision=claim.revision,
            predecessor=next((path.read_bytes() for path in earlier if path.exists()), None),
            priors=list(priors.values()),
            priors_problem=priors_problem,
            record=record,
            forecast=results.forecast,
            empty_frames=results.empty_frames,
            kinds=way.kinds,
            models=self._selection.chosen(),
        )
        return request, list(priors)
