"""Takes complete studies to a worker, and their results to the outbox."""

import errno
import threading
import time
from concurrent.futures import CancelledError
from contextlib import suppress

import structlog

from chestnode.daemon.config import Settings
from chestnode.daemon.logs import describe
from chestnode.daemon.reports.names import SR_FILE
from chestnode.daemon.store.history import KnownStudy
from chestnode.daemon.store.spool import Spool
from chestnode.daemon.store.studies import Claim, Outcome, Studies
from chestnode.daemon.work.messages import JobRequest, Prior
from chestnode.daemon.work.past import Past
from chestnode.daemon.work.pool import JobFailed, Worker
from chestnode.daemon.work.searches import Searches

log = structlog.get_logger()


class Dispatcher:
    def __init__(self, settings: Settings, studies: Studies, spool: Spool, past: Past, searches: Searches) -> None:
        self._settings = settings
        self._studies = studies
        self._spool = spool
        self._past = past
        self._searches = searches
        self._claims: dict[Worker, Claim] = {}
        """A claim outlives an error in its sweep, such as a full disk, so that its study is not left analysing."""
        self._lock = threading.Lock()

    def sweep(self, worker: Worker) -> None:
        """Analyse studies until none is due. If the node stops meanwhile, the next start takes the study up again."""
        with suppress(CancelledError):
            while claim := self._next(worker):
                self._attempt(worker, claim)
                with self._lock:
                    del self._claims[worker]

    def _next(self, worker: Worker) -> Claim | None:
        if not worker.warm:
            worker.warm_up()
            log.info("worker ready")
        with self._lock:
            if worker not in self._claims:
                held = self._searches.sweep() | {claim.uid for claim in self._claims.values()}
                if claim := self._studies.claim(held):
                    self._claims[worker] = claim
            return self._claims.get(worker)

    def _attempt(self, worker: Worker, claim: Claim) -> None:
        started = time.monotonic()
        try:
            priors, problem = self._priors(claim)
            request = self._request(claim, list(priors.values()), problem)
            result = worker.run(request, self._settings.analysis.deadline_seconds)
            memories = self._past.store(result, [*priors, claim.known] if claim.known else [])
            folder = self._spool.write_results(claim.uid, claim.revision, result.files)
        except (JobFailed, OSError) as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise  # No fault of this study, which keeps its claim and its tries.
            reason = str(error) if isinstance(error, JobFailed) else describe(error)
            state = self._studies.fail(claim, reason)
            log.error("analysis failed", study=claim.id, reason=reason, state=state)
            return
        objects = [name for name in result.files if name.endswith(".dcm")]
        compared = {prior: result.compared[prior.uid] for prior in priors if prior.uid in result.compared}
        outcome = Outcome(result.findings, result.fingerprint, objects, memories, compared)
        state, kept = self._studies.finish(claim, outcome, self._settings.destinations)
        if not kept:
            self._spool.remove_results(folder)
        log.info(
            "analysis ended",
            revision=claim.revision if kept else None,
            study=claim.id,
            state=state,
            reason_code=result.findings.reason_code,
            priors=len(compared),
            seconds=round(time.monotonic() - started, 2),
        )

    def _priors(self, claim: Claim) -> tuple[dict[KnownStudy, Prior], str | None]:
        """Also why there may be more. A second try leaves out unexamined priors, since one may have ended the first."""
        if claim.known is None:
            return {}, None
        return self._past.priors(claim.known, self._searches.conclude(claim.known), examine=not claim.attempts)

    def _request(self, claim: Claim, priors: list[Prior], priors_problem: str | None) -> JobRequest:
        earlier = (self._spool.results(claim.uid, revision) / SR_FILE for revision in range(claim.revision - 1, 0, -1))
        files = [self._spool.instance(claim.uid, digest) for digest in claim.digests]
        purged = claim.known and claim.known.examined and not any(file.exists() for file in files)
        return JobRequest(
            instances=files,
            series_number=self._settings.results.series_number + 10 * (claim.revision - 1),
            revision=claim.revision,
            predecessor=next((path.read_bytes() for path in earlier if path.exists()), None),
            priors=priors,
            priors_problem=priors_problem,
            record=self._past.record(claim.known) if claim.known and purged else None,
            forecast=self._settings.results.forecast,
            empty_frames=self._settings.results.empty_frames,
        )
