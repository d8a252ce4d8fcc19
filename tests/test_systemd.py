"""The units, and what the node tells its supervisor. `make sandbox` runs it under a real systemd."""

import os
import re
import signal
import socket
import subprocess
import sys

import pytest

from chestnode.daemon.demo.harness import receiver
from tests import needs, programs, samples
from tests.programs import Node

UNITS = sorted(path.name for path in (needs.ROOT / "systemd").glob("*.service"))


@pytest.mark.parametrize("gpu", [False, True], ids=["plain", "with the GPU drop-in"])
@pytest.mark.parametrize("name", UNITS)
def test_a_unit_is_valid_and_its_exposure_is_at_most_two(tmp_path, name, gpu):
    text = "".join((needs.ROOT / "systemd" / file).read_text() for file in (name, *["gpu.conf"] * gpu))
    (tmp_path / name).write_text(re.sub(r"/opt/chestnode/bin/\w+|/usr/bin/nvidia-modprobe", "/bin/true", text))
    assert name not in programs.run("systemd-analyze", "verify", tmp_path / name).stderr
    programs.run("systemd-analyze", "security", "--offline=true", "--threshold=20", tmp_path / name)


def test_the_node_reports_ready_beats_reloads_and_drains_in_the_journals_format(tmp_path):
    node, series = Node(tmp_path), samples.ct()
    address = f"chestnode-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as supervisor, node.log.open("wb") as log:
        supervisor.bind(f"\0{address}")
        supervisor.settimeout(60)
        stream = os.fstat(log.fileno())
        told = {"NOTIFY_SOCKET": f"@{address}", "WATCHDOG_USEC": "4000000"}
        told["JOURNAL_STREAM"] = f"{stream.st_dev}:{stream.st_ino}"
        command = [sys.executable, "-m", "chestnode.daemon.cli", "serve", "--config", node.config]
        node.process = subprocess.Popen(command, stderr=log, env=os.environ | told)

        def hears(start):
            return next(said for said in iter(lambda: supervisor.recv(999).decode(), "") if said.startswith(start))

        try:
            assert supervisor.recv(99) == b"READY=1"
            assert "STATUS=Workers ready" in hears("WATCHDOG=1")
            node.process.send_signal(signal.SIGHUP)
            assert hears("RELOADING=1") and hears("READY=1")
            with receiver("ORTHANC", node.peer_port) as received:
                node.store(*series)
                node.reaches(series[0].StudyInstanceUID, "analysing")
                node.process.terminate()
                assert hears("STOPPING=1")
                assert node.process.wait(60) == 0
        finally:
            node.kill()
    assert (node.study(series[0].StudyInstanceUID)["state"], len(received)) == ("delivered", 6)
    assert all(line.startswith("<6>event=") for line in node.log.read_text().splitlines())
