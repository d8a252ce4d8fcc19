"""Uses the installed service as its admin would. `tests/sandbox` runs it."""

import os
import signal
import tempfile
from pathlib import Path

from chestnode.daemon.demo.harness import LOOPBACK, wait_for
from tests import certificates, samples
from tests.programs import Orthanc, http, run


def shown(name):
    return run("systemctl", "show", "--value", "--property", name, "chestnode").stdout.strip()


def main(folder):
    with Path("/etc/chestnode/chestnode.toml").open("a") as settings:
        settings.write('\n[peers.pacs]\nhost = "localhost"\nresults = true\npriors = true\n')
    run("systemctl", "reload", "chestnode")
    status = Path(f"/proc/{shown('MainPID')}/status").read_text()
    assert all(line in status for line in ("Seccomp:\t2", "NoNewPrivs:\t1", "CapEff:\t0000000000000000")), status
    (prior, film), series = samples.course(None, samples.consolidated(samples.RIGHT_UPPER)), samples.ct()
    with Orthanc(folder, 4242, 11112) as pacs:
        pacs.store(prior, film, *series)
        pacs.forward(film, series[0])
        wait_for(lambda: [len(pacs.results(one.StudyInstanceUID)) for one in (film, series[0])] == [5, 6], "results")
        print(run("chestnode", "check").stdout, run("chestnode", "show", film.StudyInstanceUID).stdout)
    assert b"chestnode_workers_ready 1" in http(8112, "/metrics")
    print(run("systemd-analyze", "security", "chestnode").stdout.splitlines()[-1], shown("StatusText"))

    run("systemctl", "stop", "chestnode")
    assert shown("Result") == "success"
    run("chestnode", "pause")
    assert run("find", "/var/lib/chestnode", "-not", "-user", "chestnode", "-o", "-perm", "/077").stdout == ""

    drop_in = Path("/etc/systemd/system/chestnode.service.d/impatient.conf")
    drop_in.parent.mkdir()
    drop_in.write_text("[Service]\nWatchdogSec=4\nWatchdogSignal=SIGKILL\nRestartSec=0\n")
    run("systemctl", "daemon-reload")
    run("systemctl", "start", "chestnode")
    os.kill(int(shown("MainPID")), signal.SIGSTOP)
    wait_for(lambda: (shown("NRestarts"), shown("ActiveState")) == ("1", "active"), "the watchdog")
    run("echoscu", "-aet", "ORTHANC", LOOPBACK, 11112)


def with_a_cluster(folder):
    keys = certificates.issue(Path("/etc/chestnode/cluster"), "certificate")
    (keys / "certificate.key").rename(keys / "key.pem")
    run("chmod", "g+r", keys / "key.pem")
    run("chgrp", "chestnode", keys / "key.pem")
    (keys / "worker.env").write_text(f"SCHEDULER=tls://{LOOPBACK}:8786\n")
    settings = Path("/etc/chestnode/chestnode.toml")
    settings.write_text(settings.read_text().replace('scheduler = ""', f'scheduler = "tls://{LOOPBACK}:8786"'))
    Path("/etc/systemd/system/chestnode.service.d/impatient.conf").unlink()
    run("systemctl", "daemon-reload")
    run("systemctl", "restart", "chestnode-scheduler", "chestnode-worker", "chestnode")
    run("chestnode", "resume")
    with Orthanc(folder, 4242, 11112) as pacs:
        film = samples.film()
        pacs.store(film)
        pacs.forward(film)
        wait_for(lambda: len(pacs.results(film.StudyInstanceUID)) == 2, "results from the cluster", 90)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
        with_a_cluster(Path(scratch))
    print("Passed.")
