"""Sweeps run when they are rung for."""

import threading

from chestnode.daemon.work.bell import Bell


def test_no_ring_is_lost_whether_it_comes_during_a_sweep_or_after_it_or_is_set_for_later():
    bell, sweeps = Bell(), []
    rings = iter([bell.ring, threading.Timer(0.05, bell.ring).start, lambda: bell.ring(0.05), bell.ring])

    def sweep():
        sweeps.append(None)
        next(rings)()

    attending = threading.Thread(target=bell.attend, args=[sweep, 3600, lambda: len(sweeps) == 4], daemon=True)
    attending.start()
    attending.join(30)
    assert len(sweeps) == 4
