"""`chestnode studies`"""

import json
from datetime import datetime

from chestnode.daemon.cli.console import printable
from chestnode.daemon.config import Settings
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.listing import list_studies

_ROW = "{:>6}  {:16}  {:9}  {:8}  {:>6}  {}"


def print_studies(settings: Settings, as_json: bool) -> None:
    studies = list_studies(Ledger(settings.data_dir))
    if as_json:
        print(json.dumps(studies))
        return
    if not studies:
        print(f"No studies in {settings.data_dir}.")
        return
    print(_ROW.format("Study", "Received", "State", "Modality", "Images", "Study Instance UID"))
    for study in studies:
        received = f"{datetime.fromisoformat(study['received_at']).astimezone():%Y-%m-%d %H:%M}"
        cells = study["state"], printable(study["modality"]), study["images"], study["study_instance_uid"]
        print(_ROW.format(study["id"], received, *cells))
        for note in filter(None, (study["reason"], study["problem"])):
            print(f"{'':8}{note}")
