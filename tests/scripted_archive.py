"""An archive with habits that Orthanc lacks: its C-MOVEs name no originator, and end with no counts."""

from contextlib import contextmanager

from pydicom import Dataset
from pynetdicom import AE, evt
from pynetdicom.dimse_primitives import C_MOVE
from pynetdicom.service_class import QueryRetrieveServiceClass

from chestnode.daemon.demo.harness import LOOPBACK, RESULT_CLASSES, wait_for
from chestnode.daemon.dimse.archive import FIND, MOVE


@contextmanager
def scripted_archive(port, films, move, monkeypatch):
    """`films` are what it lists. `move` sends one image, as any modality would. Yields the results that arrive."""
    received = []

    def find(event):
        query = event.identifier
        keys = [element for element in query if element.keyword != "QueryRetrieveLevel"]
        for film in films:
            if all(not key.value or film.get(key.keyword) == key.value for key in keys):
                match = Dataset()
                match.update({key.keyword: film.get(key.keyword) for key in keys if key.keyword in film})
                yield 0xFF00, match

    def answer_move(service, request, context):
        def respond(status, remaining):
            response = C_MOVE()
            response.MessageIDBeingRespondedTo, response.Status = request.MessageID, status
            response.NumberOfRemainingSuboperations = remaining
            service.dimse.send_msg(response, context.context_id)

        respond(0xFF00, 1)
        move()
        respond(0, None)

    monkeypatch.setattr(QueryRetrieveServiceClass, "_move_scp", answer_move)
    entity = AE("ORTHANC")
    for sop_class in (FIND, MOVE, *RESULT_CLASSES):
        entity.add_supported_context(sop_class)
    handlers = [(evt.EVT_C_FIND, find), (evt.EVT_C_STORE, lambda event: received.append(event.dataset) or 0)]
    entity.start_server((LOOPBACK, port), block=False, evt_handlers=handlers)
    try:
        yield received
        wait_for(lambda: not entity.active_associations, "the node to leave")
    finally:
        entity.shutdown()
