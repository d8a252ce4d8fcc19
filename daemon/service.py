"""Start-up, scheduling, reloading and shutdown of the node."""

import ctypes
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue

import structlog
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from chestnode.daemon import VERSION
from chestnode.daemon.config import RELOADED, Settings, load_settings
from chestnode.daemon.dimse.listener import Listening
from chestnode.daemon.errors import SettingsError, StartError
from chestnode.daemon.logs import describe
from chestnode.daemon.node import Node, open_node
from chestnode.daemon.store.commitments import Commitments
from chestnode.daemon.store.outbox import Outbox
from chestnode.daemon.store.views import Views
from chestnode.daemon.supervisor import Supervisor
from chestnode.daemon.web.app import create_app, serve_in_background
from chestnode.daemon.work import control
from chestnode.daemon.work.delivery import Courier
from chestnode.daemon.work.pool import Worker, start_workers
from chestnode.weights.selection import Selection, verify

log = structlog.get_logger()

SWEEP_SECONDS = 0.25
CONFIRM_SECONDS = 2
PAUSE_AFTER_ERROR_SECONDS = 5
MOST_SWEEPS = 256


def serve(settings: Settings, path: Path | None) -> None:
    """Run until SIGTERM or SIGINT. SIGHUP reads `path` again."""
    signals: SimpleQueue[int] = SimpleQueue()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: signals.put(received))
    supervisor = Supervisor()
    with ExitStack() as stack:
        node = stack.enter_context(open_node(settings, running=True))
        verify(Selection(settings.data_dir).chosen())
        service = _Service(node, stack)
        log.info("listening", version=VERSION, ae_title=settings.listener.ae_title, port=settings.listener.port)
        supervisor.tell("READY=1")
        while True:
            supervisor.tell("WATCHDOG=1", f"STATUS={service.status()}")
            service.follow_the_clock()
            ctypes.CDLL(None).malloc_trim(0)  # Each thread's heap would keep as much as its largest study took.
            with suppress(Empty):
                if signals.get(timeout=supervisor.beat_seconds) != signal.SIGHUP:
                    break
                supervisor.tell("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
                service.reload(path)
                supervisor.tell("READY=1")
        log.info("stopping")
        supervisor.tell("STOPPING=1")
        service.stop_taking_work()
        give_up_at = time.monotonic() + settings.analysis.drain_seconds
        while service.is_busy() and time.monotonic() < give_up_at and signals.empty():
            supervisor.tell("WATCHDOG=1")
            time.sleep(SWEEP_SECONDS)


class _Service:
    def __init__(self, node: Node, stack: ExitStack) -> None:
        settings, self._node = node.live.settings, node
        self._stopped = threading.Event()
        self._outbox = Outbox(node.ledger)
        node.studies.resume(node.intake.broken_seconds)  # Any association that was open has broken off.
        self._workers = _workers(settings)
        with _port("web.port", settings.web.port):
            serve_in_background(create_app(node.live, node.ledger, node.spool, self._ready), settings.web.port)
        with _port("listener.host, port and tls_port", settings.listener.port):
            self._listening = Listening(node.live, node.intake, Commitments(node.ledger).answered)
        stack.enter_context(control.serving(settings.data_dir, node.perform))

        self._scheduler = BackgroundScheduler(executors={"default": ThreadPoolExecutor(MOST_SWEEPS)}, timezone=UTC)
        self._promptly("searches", node.searches.sweep)
        self._every(node.retention.interval_seconds, "retention", partial(node.retention.sweep, self._stopped.is_set))
        for number, worker in enumerate(self._workers):
            self._promptly(f"worker {number}", partial(node.dispatcher.sweep, worker))
        self._follow_peers()
        self._scheduler.start()
        stack.callback(self._scheduler.shutdown)
        for worker in self._workers:
            stack.callback(worker.close)
        stack.callback(self._listening.abort)
        stack.callback(self._stopped.set)

    def status(self) -> str:
        """It takes each of the node's locks in turn, so that the watchdog notices if one is never released."""
        with self._node.dispatcher.holding(), self._node.intake.holding():
            counts = Views(self._node.ledger).counts()
        waiting = ", ".join(f"{counts[state]} {state}" for state in ("receiving", "analysing", "sending", "failed"))
        return f"Workers ready: {self._ready()}. Studies: {waiting}."

    def follow_the_clock(self) -> None:
        """APScheduler goes by the time of day, and would stand still for as long as the clock was put back."""
        for job in self._scheduler.get_jobs():
            if job.next_run_time > (now := datetime.now(UTC)) + 2 * job.trigger.interval:
                job.modify(next_run_time=now)

    def reload(self, path: Path | None) -> None:
        live = self._node.live
        try:
            new = load_settings(path)
        except SettingsError as error:
            log.error("the settings were not reloaded", reason=str(error))
            return
        live.settings = live.settings.model_copy(update={key: getattr(new, key) for key in RELOADED})
        self._follow_peers()
        if others := [key for key, value in new if value != getattr(live.settings, key)]:
            log.warning("some changes take a restart", tables=" ".join(others))
        log.info("reloaded", peers=len(new.peers), routes=len(new.routes))

    def stop_taking_work(self) -> None:
        self._node.dispatcher.draining = True
        self._listening.close()

    def is_busy(self) -> bool:
        with self._node.dispatcher.holding():
            if self._node.dispatcher.is_busy or self._listening.has_callers:
                return True
        return any(map(self._outbox.due, self._node.live.settings.destinations))

    def _ready(self) -> int:
        return sum(worker.warm for worker in self._workers)

    def _follow_peers(self) -> None:
        node = self._node
        for name in self._outbox.resume(node.live.settings.destinations):
            log.warning("results wait for a peer that no longer has results = true", peer=name)
        for name in node.live.settings.destinations:
            if not self._scheduler.get_job(f"delivery {name}"):
                courier = Courier(name, node.live, node.ledger, node.spool)
                self._promptly(f"delivery {name}", partial(courier.deliver, self._stopped.is_set))
                self._every(CONFIRM_SECONDS, f"commitment {name}", courier.confirm)

    def _promptly(self, name: str, sweep: Callable[[], object]) -> None:
        self._every(SWEEP_SECONDS, name, partial(self._node.bell.attend, sweep, SWEEP_SECONDS, self._stopped.is_set))

    def _every(self, seconds: float, name: str, sweep: Callable[[], object]) -> None:
        """APScheduler only runs the sweeps. What is due is in the ledger, so a run that it drops loses nothing."""

        def guarded() -> None:
            try:
                sweep()
            except Exception as error:
                log.error("a sweep failed and will run again", sweep=name, reason=describe(error))
                self._stopped.wait(PAUSE_AFTER_ERROR_SECONDS)

        first = {"next_run_time": datetime.now(UTC), "misfire_grace_time": None}
        self._scheduler.add_job(guarded, "interval", seconds=seconds, id=name, max_instances=1, coalesce=True, **first)


def _workers(settings: Settings) -> Sequence[Worker]:
    if not settings.analysis.scheduler:
        return start_workers(settings.analysis.workers)
    try:
        from chestnode.daemon.work.cluster import cluster_workers
    except ModuleNotFoundError:
        raise SettingsError('analysis.scheduler needs Dask. Run pip install ".[cluster]" in the clone.') from None
    return cluster_workers(settings)


@contextmanager
def _port(keys: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StartError(f"Cannot listen on port {port}: {error.strerror}. Check {keys}.") from None
