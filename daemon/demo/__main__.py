"""`make demo`: start a node, send it a film, its follow-up and a CT over DICOM, and show what comes back."""

import sys
import tempfile
from pathlib import Path

import pydicom
from pydicom import Dataset
from pydicom.data import get_testdata_file

from chestnode.daemon.config import Listener, Peer, Settings, load_settings
from chestnode.daemon.demo.follow_up import simulated_follow_up
from chestnode.daemon.demo.harness import free_port, receiver, start_node, wait_for
from chestnode.daemon.demo.phantom import make_phantom, phantom_series
from chestnode.daemon.dimse.sender import store
from chestnode.daemon.reports import wording
from chestnode.daemon.reports.names import FINDINGS_FILE
from chestnode.daemon.states import State
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.listing import list_studies
from chestnode.daemon.store.spool import Spool
from chestnode.pipelines.findings import Findings

SETTINGS = """\
data_dir = "node"
storage = {{ least_free_gb = 0 }}
listener = {{ port = {}, quiet_seconds = 1 }}
web = {{ port = {} }}
peers.receiver = {{ ae_title = "DEMO", port = {}, results = true }}
"""


def main(parent: Path) -> int:
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="run-", dir=parent))
    config = folder / "chestnode.toml"
    config.write_text(SETTINGS.format(free_port(), free_port(), free_port()))
    settings = load_settings(config)
    address = Peer(ae_title=settings.listener.ae_title, port=settings.listener.port)
    print(f"Starting the node and a receiver. The node's log is {folder / 'node.log'}")
    node = start_node(config, folder / "node.log", address.port)
    try:
        with receiver("DEMO", settings.peers["receiver"].port) as received:
            film = pydicom.dcmread(str(get_testdata_file("RG1_UNCR.dcm")))
            studies: dict[str, list[Dataset]] = {
                "A real chest radiograph, from pydicom-data": [film],
                "A simulated follow-up: the same film, with an opacity painted in": [simulated_follow_up(film)],
                "A generated CT phantom, not a patient": phantom_series(make_phantom()),
            }
            for title, images in studies.items():
                print(f"Sending: {title}")
                list(store(Settings(listener=Listener(ae_title="DEMO")), address, [[image] for image in images]))
            ledger = Ledger(settings.data_dir)
            final = {State.DELIVERED, State.SKIPPED, State.FAILED}
            wait_for(lambda: {study.state for study in list_studies(ledger)} <= final, "the results", 600)
    finally:
        node.terminate()
        node.wait()
    if [study.state for study in list_studies(ledger)] != [State.DELIVERED] * len(studies):
        print("Not every study was delivered. See the node's log.", file=sys.stderr)
        return 1
    for title, images in studies.items():
        _report(title, images[0].StudyInstanceUID, Spool(settings.data_dir), received)
    print(f"\n{wording.STATUS}")
    return 0


def _report(title: str, study_uid: str, spool: Spool, received: list[Dataset]) -> None:
    results = spool.results(study_uid, 1)
    findings = Findings.model_validate_json((results / FINDINGS_FILE).read_bytes())
    print(f"\n{title}", *wording.lines(findings), sep="\n  ")
    classes = [result.SOPClassUID.name for result in received if result.StudyInstanceUID == study_uid]
    print(f"  The receiver got: {', '.join(f'{classes.count(name)} x {name}' for name in dict.fromkeys(classes))}")
    for picture in sorted(results.glob("*.png")):
        print(f"  Picture: {picture}")


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
