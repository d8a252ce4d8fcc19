"""Warm worker processes on this machine. A crash or a hang in one costs only the study that it was working on."""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, CancelledError
from functools import cache
from typing import Any, Protocol, TypeVar

from pebble import ProcessExpired, ProcessPool

from chestnode.daemon.logs import configure_logs, describe
from chestnode.daemon.work.messages import JobRequest, JobResult
from chestnode.weights.errors import ModelError

T = TypeVar("T")


class JobFailed(Exception):
    """Our fault. The text names no patient."""


class WorkerLost(JobFailed):
    """The worker was killed, or its machine went away. The study may have had no part in it."""


class Worker(Protocol):
    """Runs one job at a time, on this machine or another."""

    @property
    def warm(self) -> bool: ...
    def warm_up(self) -> str: ...
    def run(self, request: JobRequest, deadline_seconds: float) -> JobResult: ...
    def close(self) -> None: ...


class LocalWorker:
    """One process. It is spawned, because a fork would inherit the node's threads and sockets."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._pool = self._new_pool()
        self._closed = threading.Event()
        self.warm = False

    def warm_up(self) -> str:
        """Load the libraries and the models, which takes seconds. Returns the device that they run on."""
        device = self._call(_load, [], None)
        self.warm = True
        return device

    def run(self, request: JobRequest, deadline_seconds: float | None = None) -> JobResult:
        try:
            return self._call(_run, [request], deadline_seconds)
        except JobFailed:
            if self.warm:  # The process has survived, and an error on a GPU may have spoilt it for good.
                self.warm = False
                self._pool.stop()
                self._pool.join()
            raise

    def close(self) -> None:
        """Whoever is waiting for a job gets CancelledError."""
        self._closed.set()
        self._pool.stop()
        self._pool.join()

    def _new_pool(self) -> ProcessPool:
        return ProcessPool(
            1, initializer=_start, initargs=[self._threads], context=multiprocessing.get_context("spawn")
        )

    def _call(self, function: Callable[..., T], arguments: list[Any], deadline_seconds: float | None) -> T:
        if self._closed.is_set():
            raise CancelledError
        if not self._pool.active:  # pebble gives up on a pool whose worker was killed while it held a lock.
            self._pool = self._new_pool()
        future = self._pool.schedule(function, arguments, timeout=deadline_seconds)
        done = threading.Event()
        future.add_done_callback(lambda _: done.set())
        # pebble leaves the futures of a stopped pool unfinished, or fails them as if the worker had crashed.
        while not (done.wait(0.2) or self._closed.is_set()):
            pass
        if self._closed.is_set():
            raise CancelledError
        try:
            result: T = future.result()
        except ProcessExpired as error:
            self.warm = False
            failure = WorkerLost if error.exitcode in (-signal.SIGKILL, -signal.SIGTERM) else JobFailed
            raise failure(f"The worker died with exit code {error.exitcode}.") from None
        except BrokenExecutor:
            self.warm = False
            raise WorkerLost("The worker died while it took the study or answered.") from None
        except TimeoutError:
            self.warm = False
            raise JobFailed(f"The analysis took over {deadline_seconds:g} seconds.") from None
        return result


def _start(threads: int) -> None:
    os.environ.setdefault("OMP_NUM_THREADS", str(threads))
    configure_logs()
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


@cache
def _load() -> str:
    """The libraries make a million objects that stay. Looking for garbage among them takes a quarter of a second."""
    gc.disable()
    try:
        from chestnode.daemon.work.job import released_models

        return released_models().device
    finally:
        gc.freeze()
        gc.enable()


def _run(request: JobRequest) -> JobResult:
    try:
        _load()
        from chestnode.daemon.work.job import run_job

        return run_job(request)
    except Exception as error:
        raise JobFailed(str(error) if isinstance(error, ModelError) else describe(error)) from None


def start_workers(count: int) -> list[LocalWorker]:
    """The workers share the cores that this process may use."""
    return [LocalWorker(max(len(os.sched_getaffinity(0)) // count, 1)) for _ in range(count)]
