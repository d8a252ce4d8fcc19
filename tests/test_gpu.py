import pytest
import torch

from chestnode.daemon.work.job import released_models
from chestnode.pipelines.analysis import analyse
from chestnode.pipelines.networks.models import Models
from chestnode.weights.registry import Registry
from tests import samples


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_gpu_is_used_and_gives_the_cpus_answer(tmp_path, monkeypatch):
    film, scan = (samples.instances(tmp_path, *study) for study in ([samples.film()], samples.ct()))
    on_gpu = [analyse(study, released_models()).findings for study in (film, scan)]
    assert torch.cuda.max_memory_allocated() > 0
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    on_cpu = [analyse(study, Models(Registry())).findings for study in (film, scan)]
    assert on_gpu[0].cxr.severity == pytest.approx(on_cpu[0].cxr.severity, abs=0.2)
    assert on_gpu[1].ct.involved_percent == pytest.approx(on_cpu[1].ct.involved_percent, abs=0.1)
