"""Sweeps run when they are rung for."""

import threading

from chestnode.daemon.work.bell import Bell


def test_no_ring_is_lost_whether_it_comes_during_a_sweep_or_after_it():
    bell, sweeps = Bell(), []

    def sweep():
        sweeps.append(None)
        threading.Timer(0.05, bell.ring).start() if len(sweeps) == 2 else bell.ring()

    attending = threading.Thread(target=bell.attend, args=[sweep, 3600, lambda: len(sweeps) == 3], daemon=True)
    attending.start()
    attending.join(30)
    assert len(sweeps) == 3
