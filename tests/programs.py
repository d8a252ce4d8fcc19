"""Real programs on loopback: the node, Orthanc and DCMTK."""

import itertools
import json
import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from chestnode.daemon.demo.harness import LOOPBACK, is_listening, start_node, wait_for
from chestnode.daemon.store.events import Events
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.listing import as_dicts, list_studies
from tests import needs, samples

NO_DELAY = os.environ | {"TCP_NODELAY": "1"}
DICOMWEB = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
_FIRST_PORT = 20000 + 1000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw11")[2:]) % 12)
_PORTS = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 1000))


def free_port():
    """Below the ports that the system hands out, and apart from those of the tests that run beside these."""
    return next(port for port in _PORTS if not is_listening(port))


def run(name, *arguments, check=True, env=NO_DELAY):
    command = [needs.program(name), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=env, timeout=300)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


@contextmanager
def background(name, *arguments):
    """A server whose last argument is its port."""
    command = [needs.program(name), *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, env=NO_DELAY) as process:
        try:
            wait_for(lambda: is_listening(arguments[-1]), name)
            yield
        finally:
            process.kill()


def chestnode(*arguments, typed=None):
    command = [sys.executable, "-m", "chestnode.daemon.cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, input=typed)


def http(port, path, body=None, method=None):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    request = urllib.request.Request(f"http://{LOOPBACK}:{port}{path}", body, method=method)
    with opener.open(request, timeout=120) as response:
        return response.read()


class Node:
    """Its one peer is called ORTHANC, whichever program plays it."""

    def __init__(self, folder, *, peer=True, quiet_seconds=0.3, extra="", peer_extra="", listener="", storage=""):
        self.port, self.web_port, self.peer_port = free_port(), free_port(), free_port()
        self.config, self.log, self.data_dir = folder / "node.toml", folder / "node.log", folder / "data"
        self.config.write_text(
            f'data_dir = "data"\n{extra}\n[listener]\nport = {self.port}\nquiet_seconds = {quiet_seconds}\n'
            f"{listener}\n[storage]\n{storage or 'least_free_gb = 0'}\n"
            f"[web]\nport = {self.web_port}\n"
            + peer
            * f"[peers.pacs]\nport = {self.peer_port}\nresults = true\n{peer_extra}\n"
        )
        self.ledger = Ledger(self.data_dir)

    def start(self):
        self.process = start_node(self.config, self.log, self.port)
        return self

    __enter__ = start

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __exit__(self, *_):
        self.kill()

    def health(self):
        try:
            http(self.web_port, "/healthz")
        except urllib.error.HTTPError as error:
            return error.code
        return 200

    def wait_until_ready(self):
        wait_for(lambda: self.health() == 200, "/healthz")

    def command(self, *arguments, status=0, typed=None):
        done = chestnode(*arguments, "--config", self.config, typed=typed)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def reload(self, text):
        """With this added to the settings."""
        count = self.log.read_text().count("reloaded")
        self.config.write_text(self.config.read_text() + text)
        self.process.send_signal(signal.SIGHUP)
        wait_for(lambda: self.log.read_text().count("reloaded") > count, "the reload")

    def metrics(self):
        """By name and label values."""
        families = text_string_to_metric_families(http(self.web_port, "/metrics").decode())
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

    def audit(self):
        return list(Events(self.ledger).since(None))

    def workers(self):
        found = run("pgrep", "--parent", self.process.pid, "--full", "spawn_main", check=False)
        return [int(pid) for pid in found.stdout.split()]

    def send(self, paths, *options, check=True):
        return run("storescu", "-aet", "ORTHANC", "-R", *options, LOOPBACK, self.port, *paths, check=check)

    def store(self, *datasets):
        self.send(samples.save(self.config.parent / "sent", *datasets))

    def findings(self, film, revision=1):
        """Once this revision has been delivered."""
        uid, wanted = film.StudyInstanceUID, {"state": "delivered", "revision": revision}
        try:
            wait_for(lambda: wanted.items() <= self.study(uid).items(), wanted, 60)
        except TimeoutError:
            raise AssertionError((self.study(uid), self.log.read_text())) from None
        return json.loads((self.data_dir / "results" / uid / str(revision) / "findings.json").read_text())

    def course(self, film, revision=1):
        return [point["study_instance_uid"] for point in self.findings(film, revision)["cxr"]["course"]]

    def studies(self):
        return as_dicts(list_studies(self.ledger))

    def study(self, uid):
        return next((study for study in self.studies() if study["study_instance_uid"] == uid), {})

    def reaches(self, uid, *states):
        wait_for(lambda: self.study(uid).get("state") in (*states, "delivered", "skipped", "failed"), states)
        study = self.study(uid)
        assert study["state"] in states, (study, self.log.read_text())
        return study


class Orthanc:
    def __init__(self, folder, port, node_port=None, *, forward_everything=False, dicomweb=False, **more):
        self.port, self.http_port, self.folder = port, free_port(), folder
        folder.mkdir(exist_ok=True)
        settings = {
            "StorageDirectory": str(folder / "storage"),
            "IndexDirectory": str(folder / "storage"),
            "DicomPort": port,
            "HttpPort": self.http_port,
            "DicomModalities": {"chestnode": ["CHESTNODE", LOOPBACK, node_port]} if node_port else {},
        }
        if forward_everything:
            settings |= {"LuaScripts": [str(needs.ROOT / "conf" / "orthanc-forward.lua")], "StableAge": 1}
        if dicomweb:
            settings["Plugins"] = [str(DICOMWEB if DICOMWEB.exists() else needs.missing("Orthanc's DICOMweb plugin"))]
        (folder / "orthanc.json").write_text(json.dumps(settings | more))

    def __enter__(self):
        with (self.folder / "log").open("ab") as log:
            command = [needs.program("Orthanc"), self.folder / "orthanc.json"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=NO_DELAY)
        wait_for(lambda: is_listening(self.http_port), "Orthanc")
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    def upload(self, paths):
        for path in paths:
            http(self.http_port, "/instances", path.read_bytes())

    def store(self, *datasets):
        self.upload(samples.save(self.folder / "sent", *datasets))

    def post(self, path, **body):
        return json.loads(http(self.http_port, path, json.dumps(body).encode()))

    def forward(self, *films):
        studies = [study for film in films for study in self.find("Study", StudyInstanceUID=film.StudyInstanceUID)]
        self.post("/modalities/chestnode/store", Resources=studies)

    def refile(self, film, patient_id):
        """Move a study to another patient, with its UIDs."""
        (study,) = self.find("Study", StudyInstanceUID=film.StudyInstanceUID)
        uids = ["StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"]
        for instance in json.loads(http(self.http_port, f"/studies/{study}/instances")):
            change = {"Replace": {"PatientID": patient_id}, "Keep": uids, "Force": True}
            http(
                self.http_port,
                "/instances",
                http(self.http_port, f"/instances/{instance['ID']}/modify", json.dumps(change).encode()),
            )
        http(self.http_port, f"/studies/{study}", method="DELETE")

    def delete(self, level, film):
        path, key = {"Study": ("studies", "StudyInstanceUID"), "Instance": ("instances", "SOPInstanceUID")}[level]
        (found,) = self.find(level, **{key: film.get(key)})
        http(self.http_port, f"/{path}/{found}", method="DELETE")

    def find(self, level, **query):
        return self.post("/tools/find", Level=level, Query=query)

    def results(self, study_uid):
        """The files of the study's AI series."""
        found = self.find("Instance", StudyInstanceUID=study_uid, SeriesDescription="AI *")
        return [http(self.http_port, f"/instances/{instance}/file") for instance in found]
