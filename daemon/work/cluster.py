"""Workers on other machines, reached through a Dask scheduler."""

import threading
import time
from concurrent.futures import CancelledError, Future, InvalidStateError, wait
from contextlib import suppress
from typing import Any

import structlog
from distributed import Client, Security

from chestnode.daemon.config import Settings
from chestnode.daemon.dimse.tls import context
from chestnode.daemon.logs import describe
from chestnode.daemon.work import remote
from chestnode.daemon.work.messages import JobRequest, JobResult
from chestnode.daemon.work.pool import JobFailed, WorkerLost

log = structlog.get_logger()

MOST_WORKERS = 32
TRANSFERS = 3
"""At once. Each holds a study and its priors in the node's memory."""
WATCH_SECONDS = 0.5
ANSWER_SECONDS = 30
GRACE_SECONDS = 120
"""Beyond the deadline, which the worker keeps itself: for the transfer, and for a machine that has frozen."""


class Cluster:
    """Keeps in touch with the scheduler, and lends out each of its workers that runs our build."""

    def __init__(self, settings: Settings) -> None:
        files = settings.cluster_tls
        context(files, server_side=False)
        self._address = settings.analysis.scheduler
        self._security = Security(
            require_encryption=True,
            tls_ca_file=str(files.trusted),
            tls_client_cert=str(files.certificate),
            tls_client_key=str(files.key),
        )
        self.client: Any = None
        self.admitted: frozenset[str] = frozenset()
        self.closed = threading.Event()
        self._refused: set[str] = set()
        self._silent: set[str] = set()
        self.transfers = threading.Semaphore(TRANSFERS)
        self._lent: dict[object, str] = {}
        self._lock = threading.Lock()
        threading.Thread(target=self._watch, name="cluster", daemon=True).start()

    def lend(self, borrower: object) -> str:
        """The address of a worker that nobody else has. Waits for one."""
        while True:
            with self._lock:
                self._lent.pop(borrower, None)
                if free := sorted(self.admitted - set(self._lent.values())):
                    self._lent[borrower] = free[0]
                    return free[0]
            if self.closed.wait(WATCH_SECONDS):
                raise CancelledError

    def _watch(self) -> None:
        away = False
        while not self.closed.wait(WATCH_SECONDS):
            try:
                if not self.client:
                    self.client = Client(self._address, security=self._security, timeout=5, set_as_default=False)
                self._admit(set(self.client.nthreads(callback_timeout=ANSWER_SECONDS)))
                away = False
            except Exception as error:
                if not away:
                    log.warning("the Dask scheduler is away, or refuses our certificate", reason=describe(error))
                away, self.admitted, lost, self.client = True, frozenset(), self.client, None
                with suppress(Exception):
                    lost.close(timeout=1)

    def _admit(self, present: set[str]) -> None:
        """No study goes to a worker before it has shown its build."""
        self.admitted &= present
        self._refused &= present
        self._silent &= present
        for address in present - self.admitted - self._refused:
            try:
                asking = {"workers": [address], "on_error": "return", "callback_timeout": ANSWER_SECONDS}
                answer = self.client.run(remote.own_build, **asking)[address]
            except OSError as error:
                answer = error
            if answer == remote.BUILD:
                self.admitted |= {address}
            elif not isinstance(answer, OSError):
                self.refuse(address, remote.OTHER_BUILD)
            elif address not in self._silent:
                self._silent.add(address)
                log.warning("the scheduler cannot reach a Dask worker", worker=address)

    def refuse(self, address: str, reason: str) -> None:
        """Until it is restarted."""
        self._refused.add(address)
        self.admitted -= {address}
        log.error("a Dask worker is refused", worker=address, reason=reason)


class RemoteWorker:
    """Stands for whichever of the cluster's workers it has been lent."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._address: str | None = None

    @property
    def warm(self) -> bool:
        return self._address in self._cluster.admitted

    def warm_up(self) -> str:
        self._address = None
        address = self._cluster.lend(self)
        device = self._call(address, None, GRACE_SECONDS)
        self._address = address
        return f"{device} at {address}"

    def run(self, request: JobRequest, deadline_seconds: float) -> JobResult:
        result: JobResult = self._call(self._address or "", request, deadline_seconds)
        return result

    def close(self) -> None:
        self._cluster.closed.set()

    def _call(self, address: str, request: JobRequest | None, deadline_seconds: float) -> Any:
        """Dask's own calls wait for as long as a frozen worker is listed, so they are made in another thread."""
        cluster, give_up_at = self._cluster, time.monotonic() + deadline_seconds + GRACE_SECONDS
        outcome: Future[Any] = Future()
        threading.Thread(target=self._ask, args=[outcome, address, request, deadline_seconds], daemon=True).start()
        while not wait([outcome], 0.2).done:
            if cluster.closed.is_set():
                raise CancelledError
            if address not in cluster.admitted or time.monotonic() > give_up_at:
                break
        if outcome.cancel() or outcome.exception():
            self._address = None
            raise WorkerLost("The cluster's worker went away or did not answer.")
        if isinstance(result := outcome.result(), remote.WorkerUnfit):
            cluster.refuse(address, str(result))
        if isinstance(result, JobFailed):
            raise result
        return result

    def _ask(self, outcome: Future[Any], address: str, request: JobRequest | None, deadline_seconds: float) -> None:
        client, there = self._cluster.client, {"workers": [address]}
        with suppress(InvalidStateError):  # Nobody waits any longer.
            try:
                with self._cluster.transfers:
                    held = client.run(remote.held_models, **there)[address] if request and request.models else ()
                    job = request and client.scatter(remote.Packed.of(request, held), direct=False, hash=False, **there)
                future = client.submit(remote.work, remote.BUILD, job, deadline_seconds, pure=False, **there)
                while not outcome.cancelled():
                    with suppress(TimeoutError):
                        outcome.set_result(future.result(5))
                        return
            except Exception as error:
                outcome.set_exception(error)


def cluster_workers(settings: Settings) -> list[RemoteWorker]:
    cluster = Cluster(settings)
    return [RemoteWorker(cluster) for _ in range(MOST_WORKERS)]
