"""What the node tells systemd. Without systemd, it tells nobody."""

import os
import socket
from contextlib import suppress


class Supervisor:
    def __init__(self) -> None:
        # Taken out of the environment, so that no worker inherits them.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        self.beat_seconds = min(int(os.environ.pop("WATCHDOG_USEC", "0")) / 4e6 or 5, 5)

    def tell(self, *assignments: str) -> None:
        if self._address:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection, suppress(OSError):
                connection.setblocking(False)
                abstract = self._address.startswith("@")
                connection.sendto(
                    "\n".join(assignments).encode(), "\0" + self._address[1:] if abstract else self._address
                )
