"""A real Dask scheduler and workers, started as the shipped units start them."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack

from chestnode.daemon.demo.harness import LOOPBACK, receiver, wait_for
from chestnode.weights.registry import Registry
from chestnode.weights.selection import Selection
from tests import certificates, needs, samples
from tests.programs import Node, free_port


def start(stack, role, keys, port, **environment):
    unit = (needs.ROOT / "systemd" / f"chestnode-{role}.service").read_text().replace("\\\n", " ")
    command = re.search("ExecStart=/opt/chestnode/bin/python -m (.*)", unit)[1].replace(
        "/etc/chestnode/cluster", str(keys)
    )
    command = command.replace("${SCHEDULER}", f"tls://{LOOPBACK}:{port}").replace("8786", str(port))
    command = command.replace("8788", str(free_port()))
    command = command.replace("certificate.pem", "dask.pem").replace("key.pem", "dask.key")
    log = stack.enter_context((keys / "dask.log").open("ab"))
    arguments = [sys.executable, "-m", *shlex.split(command), "--host", LOOPBACK]
    process = subprocess.Popen(arguments, stdout=log, stderr=log, cwd=keys, env=os.environ | environment)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def test_two_workers_share_the_studies_one_dies_in_the_middle_and_another_build_is_refused(tmp_path):
    keys, port = certificates.issue(tmp_path / "cluster", "dask", "node"), free_port()
    for name in ("daemon", "pipelines", "weights"):
        shutil.copytree(needs.ROOT / name, tmp_path / "other" / "chestnode" / name, copy_function=os.symlink)
    (tmp_path / "other" / "chestnode" / "pipelines" / "patched.py").write_text("# Not in the node's build.")
    (tmp_path / "other" / "chestnode" / "__init__.py").touch()
    settings = f'analysis.scheduler = "tls://{LOOPBACK}:{port}"\n{certificates.setting("cluster_tls", keys, "node")}'
    with ExitStack() as stack, Node(tmp_path, extra=settings) as node, receiver("ORTHANC", node.peer_port) as received:
        scheduler = start(stack, "scheduler", keys, port)
        start(stack, "worker", keys, port, PYTHONPATH=str(tmp_path / "other"))
        wait_for(lambda: "a Dask worker is refused" in node.log.read_text(), "the refusal")
        assert (node.health(), node.workers()) == (503, [])
        scratch = [tmp_path / f"scratch{number}" for number in range(2)]
        workers = [start(stack, "worker", keys, port, TMPDIR=str(folder.mkdir() or folder)) for folder in scratch]
        wait_for(lambda: node.metrics()["chestnode_workers_ready",] == 2, "two workers")

        site = Registry(tmp_path / "site")
        site.add("cxr-sides", samples.nudged("cxr-sides"))
        site.judge("cxr-sides", beats_baseline=True)
        site.card("cxr-sides").touch()
        Selection(node.data_dir).change({"cxr-sides": site.files("cxr-sides")})
        series, (prior, film) = samples.ct(), samples.course(None, samples.consolidated(samples.RIGHT_UPPER))
        node.store(*series)
        (busy,) = wait_for(
            lambda: [w for w, f in zip(workers, scratch, strict=True) if any(f.glob("chestnode-*"))], "the job"
        )
        busy.kill()
        node.store(prior, film)
        assert node.findings(series[0])["ct"]["involved_percent"] > 5
        assert node.findings(film)["cxr"]["progression"]["verdict"] == "worse"
        assert (
            node.findings(film)["models"]["cxr-sides"]
            == site.entry("cxr-sides").version
            != Registry().entry("cxr-sides").version
        )
        assert "went away" in node.log.read_text()
        assert [result.Modality for result in received].count("SR") == 3

        scheduler.kill()
        wait_for(lambda: node.health() == 503, "the loss to be noticed")
        node.process.terminate()
        assert node.process.wait(30) == 0
    assert not re.search(f"{samples.PATIENT_ID}|Testname|1\\.2\\.826", (keys / "dask.log").read_text())
