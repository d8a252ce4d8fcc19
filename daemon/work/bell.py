"""Wakes the sweeps when there is work, so that a study does not wait for their next turn at each of its steps."""

import threading
import time
from collections.abc import Callable


class Bell:
    def __init__(self) -> None:
        self._rung = threading.Condition()
        self._rings = 0
        self._alarm_at = 0.0

    def ring(self, after_seconds: float = 0) -> None:
        """Of the rings that are for later, only the last one counts."""
        with self._rung:
            if after_seconds:
                self._alarm_at = time.monotonic() + after_seconds
            else:
                self._rings += 1
                self._rung.notify_all()

    def attend(self, sweep: Callable[[], object], seconds: float, stopped: Callable[[], bool]) -> None:
        """Run a sweep after each ring, and after so many seconds without one. A ring during the sweep counts."""
        while not stopped():
            rings, began_at = self._rings, time.monotonic()
            sweep()
            with self._rung:
                if rings == self._rings:
                    until_alarm = self._alarm_at - time.monotonic() if self._alarm_at > began_at else seconds
                    self._rung.wait(min(seconds, until_alarm))
