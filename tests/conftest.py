import hashlib
from functools import partial

import pytest
from hypothesis import HealthCheck, settings

from tests import needs, samples

settings.register_profile(
    "quick", derandomize=True, max_examples=25, deadline=None, suppress_health_check=list(HealthCheck), database=None
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def remembering_networks():
    """Many tests show the released networks the same film or phantom, which need not be computed again."""
    import torch

    from chestnode.daemon.work.job import released_models
    from chestnode.weights.registry import MODELS

    outputs = {}

    def remembering(name, forward, *inputs):
        key = (
            name,
            torch.is_autocast_enabled("cpu"),
            *((given.shape, hashlib.sha1(given.numpy().tobytes()).digest()) for given in inputs),
        )
        outputs[key] = outputs.pop(key) if key in outputs else forward(*inputs)
        if len(outputs) > 400:
            del outputs[next(iter(outputs))]
        return outputs[key].clone()

    for name in MODELS if released_models().device == "cpu" else ():
        network = released_models()[name]
        network.forward = partial(remembering, name, network.forward)


@pytest.fixture
def analysed(tmp_path):
    """Runs the job function on datasets."""
    from chestnode.daemon.work.job import run_job
    from chestnode.daemon.work.messages import JobRequest

    return lambda *datasets, **request: run_job(JobRequest(samples.save(tmp_path / "in", *datasets), 9000, **request))


@pytest.fixture
def compared(analysed, tmp_path):
    """Runs the job function on the last film, and offers it the others as priors."""
    from chestnode.daemon.work.messages import Prior

    def run(*films):
        priors = [
            Prior(film.StudyInstanceUID, instances=samples.save(tmp_path / "priors", film)) for film in films[:-1]
        ]
        return analysed(films[-1], priors=priors)

    return run


@pytest.fixture(scope="session")
def held_out_films():
    from chestnode.pipelines.training.films import read_films

    return [film for film in read_films(needs.data()) if film.split == "test"]
