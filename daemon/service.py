"""Start-up, scheduling and shutdown of the node."""

import fcntl
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC
from functools import partial

import structlog
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from chestnode.daemon import VERSION
from chestnode.daemon.config import Settings
from chestnode.daemon.dimse.listener import listen
from chestnode.daemon.errors import StartError
from chestnode.daemon.logs import describe
from chestnode.daemon.store.arrivals import Arrivals
from chestnode.daemon.store.history import History
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.outbox import Outbox
from chestnode.daemon.store.spool import Spool
from chestnode.daemon.store.studies import Studies
from chestnode.daemon.web.app import create_app, serve_in_background
from chestnode.daemon.work.delivery import deliver
from chestnode.daemon.work.dispatch import Dispatcher
from chestnode.daemon.work.intake import Intake
from chestnode.daemon.work.past import Past
from chestnode.daemon.work.pool import start_workers
from chestnode.daemon.work.searches import Searches
from chestnode.weights.registry import MODELS, Registry

log = structlog.get_logger()

Sweep = Callable[[], object]

SWEEP_SECONDS = 0.1
PAUSE_AFTER_ERROR_SECONDS = 5


def serve(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT."""
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    os.umask(0o077)
    for name in MODELS:
        Registry().read_proven(name)
    with ExitStack() as stack:
        stack.enter_context(_sole_owner(settings))
        ledger, spool = Ledger(settings.data_dir), Spool(settings.data_dir)
        stack.callback(ledger.close)
        ledger.migrate()
        spool.prepare()
        studies, outbox = Studies(ledger), Outbox(ledger)
        intake = Intake(Arrivals(ledger, settings.listener.quiet_seconds), spool, settings.listener.quiet_seconds)
        intake.resume()
        studies.resume(intake.broken_seconds)  # Any association that was open has broken off.
        for name in outbox.resume(settings.destinations):
            log.warning("results wait for a peer that no longer has results = true", peer=name)

        workers = start_workers(settings.analysis.workers)
        history = History(ledger)
        past = Past(history, spool)
        searches = Searches(settings, history, past, intake)
        dispatcher = Dispatcher(settings, studies, spool, past, searches)
        sweeps: list[Sweep] = [searches.sweep, *(partial(dispatcher.sweep, worker) for worker in workers)]
        for name, peer in settings.destinations.items():
            sweeps.append(partial(deliver, outbox, spool, settings.listener.ae_title, name, peer, stopping))

        with _port("web.port", settings.web.port):
            serve_in_background(create_app(lambda: any(worker.warm for worker in workers)), settings.web.port)
        with _port("listener.host and listener.port", settings.listener.port):
            listener = listen(settings, intake)
        stack.callback(_schedule(sweeps, stopping).shutdown)
        for worker in workers:
            stack.callback(worker.close)
        stack.callback(listener.ae.shutdown)
        log.info("listening", version=VERSION, ae_title=settings.listener.ae_title, port=settings.listener.port)
        stopping.wait()
        log.info("stopping")


def _schedule(sweeps: list[Sweep], stopping: threading.Event) -> BackgroundScheduler:
    """APScheduler only runs the sweeps. What is due is in the ledger, so a run that it drops loses nothing."""

    def guarded(sweep: Sweep) -> None:
        try:
            sweep()
        except Exception as error:
            log.error("a sweep failed and will run again", reason=describe(error))
            stopping.wait(PAUSE_AFTER_ERROR_SECONDS)

    scheduler = BackgroundScheduler(executors={"default": ThreadPoolExecutor(len(sweeps))}, timezone=UTC)
    for sweep in sweeps:
        scheduler.add_job(guarded, "interval", [sweep], seconds=SWEEP_SECONDS, max_instances=1, coalesce=True)
    scheduler.start()
    return scheduler


@contextmanager
def _sole_owner(settings: Settings) -> Iterator[None]:
    folder = settings.data_dir
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("w")
    except OSError as error:
        raise StartError(
            f"Cannot use {folder}: {error.strerror}. Set data_dir to a folder that you may write."
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StartError(f"Another node is using {folder}. Stop it, or set another data_dir.") from None
        yield


@contextmanager
def _port(keys: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StartError(f"Cannot listen on port {port}: {error.strerror}. Check {keys}.") from None
