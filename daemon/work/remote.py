"""What runs on a Dask worker: it unpacks a job, and gives it to a worker process as the node would."""

import hashlib
import multiprocessing
import os
from collections.abc import Container
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import chestnode.daemon
import chestnode.pipelines
from chestnode.daemon.logs import describe
from chestnode.daemon.work.messages import JobRequest, JobResult
from chestnode.daemon.work.pool import JobFailed, LocalWorker
from chestnode.weights.registry import MANIFEST, SHIPPED

OTHER_BUILD = "The cluster's worker has other code or weights than the node."


class WorkerUnfit(JobFailed):
    """The fault is the machine's, and it would fail every study."""


def build() -> str:
    """Differs between installations with other code or weights. The weights are held to their manifest when loaded."""
    folders = [Path(package.__file__ or "").parent for package in (chestnode.daemon, chestnode.pipelines)]
    files = [path for folder in (*folders, SHIPPED) for path in sorted(folder.rglob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in (*files, SHIPPED / MANIFEST))).hexdigest()[:16]


BUILD = build()
"""As it was when this process loaded its code."""


@dataclass(frozen=True, repr=False)
class Packed:
    """A request with its files. It has no repr, which Dask would write to its log."""

    request: JobRequest
    contents: dict[Path, bytes]
    models: dict[Path, bytes]
    """The files of a site's models that the worker has not got yet, by their place in its store."""

    @classmethod
    def of(cls, request: JobRequest, held: Container[str] = ()) -> "Packed":
        """A file that is gone is left out, and the job meets it as it would on the node."""
        lacking = [folder for folder in request.models.values() if folder.name not in held]
        models = {f.relative_to(folder.parent): f.read_bytes() for folder in lacking for f in folder.rglob("*.*")}
        paths = [*request.instances, request.record]
        paths += [path for prior in request.priors for path in (*prior.instances, prior.record)]
        return cls(request, {path: path.read_bytes() for path in paths if path and path.exists()}, models)

    def unpacked(self, folder: Path) -> JobRequest:
        def local(path: Path) -> Path:
            copy = folder / hashlib.sha256(bytes(path)).hexdigest()
            if path in self.contents:
                copy.write_bytes(self.contents[path])
            return copy

        priors = [
            replace(prior, instances=[*map(local, prior.instances)], record=prior.record and local(prior.record))
            for prior in self.request.priors
        ]
        instances, record = [*map(local, self.request.instances)], self.request.record
        store = Path(_model_store().name)
        # The manifest goes last, since it marks a model as whole.
        for path in sorted(self.models, key=lambda path: path.name == MANIFEST):
            (store / path).parent.mkdir(parents=True, exist_ok=True)
            (store / path).write_bytes(self.models[path])
        models = {name: store / folder.name for name, folder in self.request.models.items()}
        return replace(self.request, instances=instances, record=record and local(record), priors=priors, models=models)


@cache
def _model_store() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="models-")


def held_models() -> list[str]:
    return [manifest.parent.name for manifest in Path(_model_store().name).glob(f"*/{MANIFEST}")]


def own_build() -> str:
    """Empty if the installation has changed under this process, whose next worker process would run other code."""
    return BUILD * (build() == BUILD)


@cache
def _worker() -> LocalWorker:
    multiprocessing.current_process().daemon = False  # Dask's nanny would forbid a child process.
    return LocalWorker(len(os.sched_getaffinity(0)))


def work(expected_build: str, job: Packed | None, deadline_seconds: float) -> JobResult | JobFailed | str:
    """With no job it loads the models, and names its device. A failure is returned, since Dask logs what is raised."""
    if own_build() != expected_build:
        return WorkerUnfit(OTHER_BUILD)
    try:
        device = "" if job and _worker().warm else _worker().warm_up()
        with TemporaryDirectory(prefix="chestnode-") as folder:
            return _worker().run(job.unpacked(Path(folder)), deadline_seconds) if job else device
    except JobFailed as error:
        return type(error)(str(error))
    except Exception as error:
        return WorkerUnfit(f"The cluster's worker cannot work: {describe(error)}.")
