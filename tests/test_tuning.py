"""What we rely on inside pynetdicom, against its own server."""

import threading
import time
from contextlib import contextmanager

from pydicom import uid
from pynetdicom import AE, evt
from pynetdicom.dul import DULServiceProvider

from chestnode.daemon.config import Listener
from chestnode.daemon.demo.harness import LOOPBACK, wait_for
from chestnode.daemon.dimse.entity import application_entity
from chestnode.daemon.dimse.tuning import HASTENING, TUNING
from tests import samples


@contextmanager
def associated(store, **options):
    entity, caller = application_entity(Listener(idle_seconds=0.5)), AE()
    entity.add_supported_context(uid.ComputedRadiographyImageStorage)
    caller.add_requested_context(uid.ComputedRadiographyImageStorage)
    caller.dimse_timeout = 2
    server = entity.start_server((LOOPBACK, 0), False, evt_handlers=[TUNING, HASTENING, (evt.EVT_C_STORE, store)])
    try:
        yield caller.associate(*server.server_address, **options)
    finally:
        caller.shutdown()
        entity.shutdown()


def test_the_reading_thread_stores_and_a_slow_disk_is_no_idle_peer():
    threads = []

    def store(_):
        threads.append(threading.current_thread())
        time.sleep(0.8)
        return 0

    with associated(store) as association:
        assert association.send_c_store(samples.film()).Status == 0
        assert isinstance(*threads, DULServiceProvider)
        wait_for(lambda: association.is_aborted, "the idle association to end", 10)


def test_an_answer_that_cannot_be_sent_leaves_no_thread_behind():
    threads = []
    with associated(lambda _: threads.append(threading.current_thread()) or 0, max_pdu=6) as association:
        assert "Status" not in association.send_c_store(samples.film())
        wait_for(lambda: threads and not threads[0].is_alive(), "the thread to end", 10)
