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
from chestnode.daemon.store.spool import Spool
from chestnode.daemon.store.studies import Claim, Studies
from chestnode.daemon.work.messages import JobRequest
from chestnode.daemon.work.pool import JobFailed, Worker

log = structlog.get_logger()


class Dispatcher:
    def __init__(self, settings: Settings, studies: Studies, spool: Spool) -> None:
        self._settings = settings
        self._studies = studies
        self._spool = spool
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
            if worker not in self._claims and (claim := self._studies.claim([c.id for c in self._claims.values()])):
                self._claims[worker] = claim
            return self._claims.get(worker)

    def _attempt(self, worker: Worker, claim: Claim) -> None:
        started = time.monotonic()
        try:
            result = worker.run(self._request(claim), self._settings.analysis.deadline_seconds)
            folder = self._spool.write_results(claim.uid, claim.revision, result.files)
        except (JobFailed, OSError) as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise  # No fault of this study, which keeps its claim and its tries.
            reason = str(error) if isinstance(error, JobFailed) else describe(error)
            state = self._studies.fail(claim, reason)
            log.error("analysis failed", study=claim.id, reason=reason, state=state)
            return
        objects = [name for name in result.files if name.endswith(".dcm")]
        state, kept = self._studies.finish(
            claim, result.findings, result.fingerprint, objects, self._settings.destinations
        )
        if not kept:
            self._spool.remove_results(folder)
        log.info(
            "analysis ended",
            revision=claim.revision if kept else None,
            study=claim.id,
            state=state,
            reason_code=result.findings.reason_code,
            seconds=round(time.monotonic() - started, 2),
        )

    def _request(self, claim: Claim) -> JobRequest:
        earlier = (self._spool.results(claim.uid, revision) / SR_FILE for revision in range(claim.revision - 1, 0, -1))
        return JobRequest(
            instances=[self._spool.instance(claim.uid, digest) for digest in claim.digests],
            series_number=self._settings.results.series_number + 10 * (claim.revision - 1),
            revision=claim.revision,
            predecessor=next((path.read_bytes() for path in earlier if path.exists()), None),
        )
