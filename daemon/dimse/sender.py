"""C-ECHO and C-STORE towards a peer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from enum import Enum, auto
from pathlib import Path

from pydicom import Dataset, dcmread, uid
from pynetdicom import build_context
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from chestnode.daemon.config import Peer
from chestnode.daemon.dimse.association import UNCOMPRESSED, Unreachable, associate
from chestnode.daemon.dimse.entity import VERIFICATION


class Answer(Enum):
    STORED = auto()
    ERROR = auto()
    UNSUPPORTED = auto()
    WITHDRAWN = auto()


def echo(own_ae_title: str, peer: Peer) -> None:
    with _association(own_ae_title, peer, [VERIFICATION]) as association:
        if not association.is_established or association.send_c_echo().get("Status") != 0:
            raise Unreachable("It accepts a connection, but does not answer C-ECHO.")


def store(
    own_ae_title: str, peer: Peer, paths: Sequence[Path], still_wanted: Callable[[int], bool] = lambda _: True
) -> Iterator[tuple[Answer, str]]:
    """Send uncompressed files on one association, and yield the answer to each as it comes.

    `still_wanted` is asked about each file, by its index, at the last moment.
    """
    datasets = [_read(path) for path in paths]
    classes = {dataset.SOPClassUID for dataset in datasets if dataset}
    with _association(own_ae_title, peer, {VERIFICATION, *classes}) as association:
        accepted = {context.abstract_syntax for context in association.accepted_contexts}
        for index, dataset in enumerate(datasets):
            if not still_wanted(index):
                yield Answer.WITHDRAWN, ""
            elif dataset is None:
                yield Answer.UNSUPPORTED, "The file under data_dir is gone or damaged."
            elif dataset.SOPClassUID not in accepted:
                yield Answer.UNSUPPORTED, f"It does not accept {dataset.SOPClassUID.name}."
            else:
                yield _store(association, dataset)


def _read(path: Path) -> Dataset | None:
    try:
        dataset = dcmread(path)
        return dataset if dataset.SOPClassUID else None
    except Exception:  # However a file is damaged, it must not hold up those behind it.
        return None


def _store(association: Association, dataset: Dataset) -> tuple[Answer, str]:
    status = association.send_c_store(dataset).get("Status") if association.is_established else None
    if status is None:
        raise Unreachable("The connection broke off.")
    if status >> 8 == 0xA7:
        raise Unreachable(f"It is out of resources (status 0x{status:04X}).")
    # 0x0111 is "duplicate instance": it has the file from a try whose answer we never saw.
    if code_to_category(status) in ("Success", "Warning") or status == 0x0111:
        return Answer.STORED, ""
    return Answer.ERROR, f"It answered with status 0x{status:04X}."


def _association(own_ae_title: str, peer: Peer, classes: Iterable[uid.UID]) -> AbstractContextManager[Association]:
    return associate(own_ae_title, peer, [build_context(sop_class, UNCOMPRESSED) for sop_class in classes])
