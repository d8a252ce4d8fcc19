"""The one way in which a DICOM file is parsed, and the limits that it is held to."""

import re
import zlib
from io import BytesIO
from typing import BinaryIO

from pydicom import Dataset, uid
from pydicom.datadict import dictionary_has_tag, dictionary_VR, keyword_for_tag
from pydicom.filereader import read_dataset, read_partial
from pydicom.tag import Tag

from chestnode.pipelines.refusal import Reason, Refusal

MAX_NESTING = 32
"""Of sequences. Images have five levels or so."""
MAX_INFLATED_HEADER_BYTES = 64 << 20

IDENTITY = Tag("StudyInstanceUID") + 1
PIXELS = Tag("FloatPixelData")
END = Tag("PixelData") + 1
"""Where reading may stop: after the patient, the times and the study; before the pixels; after them."""

_PREAMBLE_BYTES = 132
_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00", b"\x00\x08")
_DEFLATED = uid.DeflatedExplicitVRLittleEndian.encode()
_UNSTATED = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
_NEEDED = re.compile("LUT|FunctionalGroups|Issuer")
"""The sequences whose damage matters. Any other is dropped."""
_TOO_DEEP = Reason.TOO_LARGE, f"An image's header is nested more than {MAX_NESTING} levels deep."


def has_preamble(start: bytes) -> bool:
    return start[_PREAMBLE_BYTES - 4 : _PREAMBLE_BYTES] == b"DICM"


def may_be_dicom(start: bytes) -> bool:
    """Without a preamble, a file starts with its meta group or with group 8."""
    return has_preamble(start) or start.startswith(_FIRST_GROUPS)


def parse(file: BinaryIO, until: int = PIXELS, pixel_bytes: int = 0) -> Dataset:
    """Raises a Refusal for a damaged header. No more than `pixel_bytes` of deflated pixels are inflated."""
    return _parsed(file, until, pixel_bytes)[0]


def header_bytes(file: BinaryIO, until: int = PIXELS) -> bytes:
    """The start of a file, which parses as the same header again."""
    _, stream = _parsed(file, until, 0)
    length = stream.tell()
    stream.seek(0)
    return stream.read(length)


def _parsed(file: BinaryIO, until: int, pixel_bytes: int) -> tuple[Dataset, BinaryIO]:
    try:
        stream = _inflated(file, MAX_INFLATED_HEADER_BYTES + pixel_bytes)
        # A run of zeros would be read as millions of empty elements.
        dataset = read_partial(stream, lambda tag, *_: not 0 < tag < until, force=True)
        _check_nesting(dataset, 0)
        if not dataset.file_meta.get("TransferSyntaxUID"):
            implicit, little_endian = map(bool, dataset.original_encoding)
            dataset.file_meta.TransferSyntaxUID = _UNSTATED[implicit, little_endian]
        if "SOPClassUID" not in dataset and "MediaStorageSOPClassUID" in dataset.file_meta:
            dataset.SOPClassUID = dataset.file_meta.MediaStorageSOPClassUID
    except RecursionError:
        raise Refusal(*_TOO_DEEP) from None
    except Exception as error:  # pydicom has no one exception for a damaged header.
        if isinstance(error, Refusal | MemoryError) or getattr(error, "errno", None):
            raise
        raise Refusal(Reason.UNDECODABLE, "An image's header is damaged or incomplete. Send it again.") from error
    return dataset, stream


def _inflated(file: BinaryIO, most_bytes: int) -> BinaryIO:
    """A deflated file as an explicit one. pydicom would inflate all of it, whatever its size."""
    start = file.read(4096)
    if _DEFLATED in start:
        file.seek(_PREAMBLE_BYTES * has_preamble(start))
        meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
        if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
            explicit = uid.ExplicitVRLittleEndian.encode().ljust(len(_DEFLATED), b"\0")
            start = start[: file.tell()].replace(_DEFLATED, explicit)
            return BytesIO(start + zlib.decompressobj(-zlib.MAX_WBITS).decompress(file.read(), most_bytes))
    file.seek(0)
    return file


def _check_nesting(dataset: Dataset, depth: int) -> None:
    """This also parses each sequence, which pydicom would put off until a later stage stumbled on it."""
    if depth > MAX_NESTING:
        raise Refusal(*_TOO_DEEP)
    for tag, element in list(dataset.items()):
        unstated = element.VR in (None, "UN")
        if element.VR == "SQ" or (unstated and dictionary_has_tag(tag) and dictionary_VR(tag) == "SQ"):
            try:
                for item in dataset[tag].value if dataset[tag].VR == "SQ" else ():
                    _check_nesting(item, depth + 1)
            except Exception as error:
                if depth or isinstance(error, Refusal | RecursionError) or _NEEDED.search(keyword_for_tag(tag)):
                    raise
                del dataset[tag]
