"""`chestnode audit`"""

import json
from datetime import datetime

from chestnode.daemon.cli.console import printable
from chestnode.daemon.config import Settings
from chestnode.daemon.store.events import Events
from chestnode.daemon.store.ledger import Ledger


def print_audit(settings: Settings, since: datetime | None, as_json: bool) -> None:
    ledger = Ledger(settings.data_dir)
    for event in Events(ledger).since(since) if ledger.path.exists() else ():
        study = f"study {event['study']}" if event["study"] else ""
        line = f"{event['at']}  {event['action']:9}  {event['actor']:16}  {study:12}  {event['detail']}"
        print(json.dumps(event) if as_json else printable(line.rstrip()))
