"""What we rely on inside pynetdicom, against its own server."""

import threading
import time
from contextlib import contextmanager

from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pynetdicom import AE, evt
from pynetdicom.dimse_messages import C_STORE_RSP
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import encode
from pynetdicom.dul import DULServiceProvider

from chestnode.daemon.config import Listener
from chestnode.daemon.demo.harness import LOOPBACK, wait_for
from chestnode.daemon.dimse.entity import application_entity
from chestnode.daemon.dimse.storing import as_file
from chestnode.daemon.dimse.tuning import HASTENING, RESPONSE_BYTES, TUNING, store_response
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


def test_an_object_is_filed_as_pynetdicom_would_file_it():
    filed = []
    with associated(lambda event: filed.append(as_file(event) == event.encoded_dataset()) or 0) as association:
        for length in (1, 2, 61, 62):
            assert association.send_c_store(samples.film(SOPInstanceUID="1." + "7" * length)).Status == 0
    assert filed == [True] * 4


@given(st.integers(0, 0xFFFF), st.integers(1, 62), st.integers(1, 62))
def test_a_response_is_the_one_that_pynetdicom_would_send(message_id, class_digits, instance_digits):
    answer, message = C_STORE(), C_STORE_RSP()
    answer.MessageID = answer.MessageIDBeingRespondedTo = message_id
    answer.AffectedSOPClassUID, answer.AffectedSOPInstanceUID = "1." + "2" * class_digits, "2." + "5" * instance_digits
    answer.Status = 0
    message.primitive_to_message(answer)
    assert store_response(answer) == encode(message.command_set, True, True)
    assert len(store_response(answer)) + 6 <= RESPONSE_BYTES
