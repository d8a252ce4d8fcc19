"""Real programs on loopback: the node, Orthanc and DCMTK."""

import json
import os
import subprocess
import sys
import urllib.error
import urllib.request

from chestnode.daemon.demo.harness import LOOPBACK, free_port, is_listening, start_node, wait_for
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.listing import list_studies
from tests import needs

NO_DELAY = os.environ | {"TCP_NODELAY": "1"}


def run(name, *arguments, check=True, env=NO_DELAY):
    command = [needs.program(name), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=env, timeout=300)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def chestnode(*arguments):
    command = [sys.executable, "-m", "chestnode.daemon.cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def http(port, path, body=None):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{LOOPBACK}:{port}{path}", body, timeout=120) as response:
        return response.read()


class Node:
    """Its one peer is called ORTHANC, whichever program plays it."""

    def __init__(self, folder, *, peer=True, quiet_seconds=0.3, extra=""):
        self.port, self.web_port, self.peer_port = free_port(), free_port(), free_port()
        self.config, self.log, self.data_dir = folder / "node.toml", folder / "node.log", folder / "data"
        self.config.write_text(
            f'data_dir = "data"\n{extra}\n[listener]\nport = {self.port}\nquiet_seconds = {quiet_seconds}\n'
            f"[web]\nport = {self.web_port}\n" + peer * f"[peers.pacs]\nport = {self.peer_port}\nresults = true\n"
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

    def workers(self):
        found = run("pgrep", "--parent", self.process.pid, "--full", "spawn_main", check=False)
        return [int(pid) for pid in found.stdout.split()]

    def send(self, paths, *options, check=True):
        return run("storescu", "-aet", "ORTHANC", "-R", *options, LOOPBACK, self.port, *paths, check=check)

    def study(self, uid):
        return next((study for study in list_studies(self.ledger) if study["study_instance_uid"] == uid), {})

    def reaches(self, uid, *states):
        wait_for(lambda: self.study(uid).get("state") in (*states, "delivered", "skipped", "failed"), states)
        study = self.study(uid)
        assert study["state"] in states, (study, self.log.read_text())
        return study


class Orthanc:
    def __init__(self, folder, port, node_port=None, *, forward_everything=False):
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
        (folder / "orthanc.json").write_text(json.dumps(settings))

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

    def find(self, level, **query):
        return json.loads(http(self.http_port, "/tools/find", json.dumps({"Level": level, "Query": query}).encode()))

    def results(self, study_uid):
        """The files of the study's AI series."""
        found = self.find("Instance", StudyInstanceUID=study_uid, SeriesDescription="AI *")
        return [http(self.http_port, f"/instances/{instance}/file") for instance in found]
