"""Wakes the sweeps when there is work, so that a study does not wait for their next turn at each of its steps."""

import threading
from collections.abc import Callable


class Bell:
    def __init__(self) -> None:
        self._rung = threading.Condition()
        self._rings = 0

    def ring(self) -> None:
        with self._rung:
            self._rings += 1
            self._rung.notify_all()

    def attend(self, sweep: Callable[[], object], seconds: float, stopped: Callable[[], bool]) -> None:
        """Run a sweep after each ring, and after so many seconds without one. A ring during the sweep counts."""
        while not stopped():
            rings = self._rings
            sweep()
            with self._rung:
                if rings == self._rings:
                    self._rung.wait(seconds)
