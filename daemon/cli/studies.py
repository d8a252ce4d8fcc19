"""`chestnode studies`"""

import json
from datetime import datetime
from typing import Any

from chestnode.daemon.cli.console import printable

_ROW = "{:>6}  {:16}  {:9}  {:8}  {:>6}  {}"


def print_studies(studies: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print(json.dumps(studies))
        return
    if not studies:
        print("No studies.")
        return
    print(_ROW.format("Study", "Received", "State", "Modality", "Images", "Study Instance UID"))
    for study in studies:
        received = f"{datetime.fromisoformat(study['received_at']).astimezone():%Y-%m-%d %H:%M}"
        cells = study["state"], printable(study["modality"]), study["images"], study["study_instance_uid"]
        print(_ROW.format(study["id"], received, *cells))
        for note in filter(None, (study["reason"], study["problem"])):
            print(f"{'':8}{note}")
