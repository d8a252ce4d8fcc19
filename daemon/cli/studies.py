"""`chestnode studies`"""

import gc
import json
from collections.abc import Collection
from datetime import date
from functools import cache

from chestnode.daemon.cli.console import printable
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.listing import LOCAL, UTC, as_dicts, list_studies

_ROW = "{:>6}  {:16}  {:9}  {:8}  {:>6}  {}"


def print_studies(
    ledger: Ledger, states: Collection[str], since: date | None, until: date | None, model: str, as_json: bool
) -> None:
    gc.disable()  # It would go through all rows again and again, as they grow in number.
    studies = list_studies(ledger, states, since, until, model, UTC if as_json else LOCAL)
    if as_json:
        print(json.dumps(as_dicts(studies)))
        return
    lines = [_ROW.format("Study", "Received", "State", "Modality", "Images", "Study Instance UID")]
    shown = cache(printable)
    for number, uid, state, modality, received, _, _, reason, images, problem in studies:
        lines.append(_ROW.format(number, received, state, shown(modality), images, uid))
        if reason or problem:
            lines += [f"{'':8}{note}" for note in (reason, problem) if note]
    print("\n".join(lines) if studies else "No studies.")
