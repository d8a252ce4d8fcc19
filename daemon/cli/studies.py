"""`chestnode studies`"""

import json
from datetime import datetime
from functools import cache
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
    lines = [_ROW.format("Study", "Received", "State", "Modality", "Images", "Study Instance UID")]
    modality = cache(printable)
    for study in studies:
        received = datetime.fromisoformat(study["received_at"]).astimezone().isoformat(" ")[:16]
        cells = study["state"], modality(study["modality"]), study["images"], study["study_instance_uid"]
        lines.append(_ROW.format(study["id"], received, *cells))
        lines += [f"{'':8}{note}" for note in (study["reason"], study["problem"]) if note]
    print("\n".join(lines))
