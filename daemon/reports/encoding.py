"""DICOM as bytes, in Explicit VR Little Endian.

A CT's results cite each slice several times. pydicom takes seconds to build and write that many datasets, so those
sequences are put together as bytes.
"""

import struct
from collections.abc import Iterable
from functools import cache
from io import BytesIO
from typing import TYPE_CHECKING

from pydicom import Dataset
from pydicom.charset import convert_encodings, default_encoding
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.filewriter import correct_ambiguous_vr_element
from pydicom.tag import Tag

if TYPE_CHECKING:  # It loads every code table, which the listener has no use for.
    from pydicom.sr.coding import Code


@cache
def _start(keyword: str) -> bytes:
    return struct.pack("<HH2s", Tag(keyword).group, Tag(keyword).element, dictionary_VR(keyword).encode())


def element(keyword: str, value: str | bytes) -> bytes:
    """Of ASCII text, or of numbers that are packed already."""
    start, content = _start(keyword), value.encode("ascii") if isinstance(value, str) else value
    content += (b"\0" if start.endswith(b"UI") else b" ") * (len(content) % 2)
    return start + struct.pack("<2xI" if start.endswith((b"SQ", b"OB")) else "<H", len(content)) + content


def _items(items: Iterable[bytes]) -> bytes:
    return b"".join(struct.pack("<HHI", 0xFFFE, 0xE000, len(item)) + item for item in items)


def sequence(keyword: str, *items: bytes) -> bytes:
    """Each item is its elements, in the order of their tags."""
    return element(keyword, _items(items))


def coded(keyword: str, code: "Code") -> bytes:
    parts = {"CodeValue": code.value, "CodingSchemeDesignator": code.scheme_designator, "CodeMeaning": code.meaning}
    return sequence(keyword, b"".join(element(*part) for part in parts.items()))


def cited(sop_class_uid: str, sop_instance_uid: str) -> bytes:
    return element("ReferencedSOPClassUID", sop_class_uid) + element("ReferencedSOPInstanceUID", sop_instance_uid)


def set_sequence(dataset: Dataset, keyword: str, items: Iterable[bytes]) -> None:
    """pydicom parses it only if somebody reads it."""
    value = _items(items)
    dataset[keyword] = RawDataElement(Tag(keyword), "SQ", len(value), value, 0, False, True)


def encoded(result: Dataset) -> bytes:
    if "PixelData" in result:
        correct_ambiguous_vr_element(result["PixelData"], result, True)
    _mark(result)
    result.save_as(content := BytesIO(), enforce_file_format=True)
    return content.getvalue()


def _mark(dataset: Dataset) -> None:
    """As being in its encoding already. Otherwise pydicom goes through all that lies below each level again."""
    declared = dataset.get("SpecificCharacterSet")
    dataset.set_original_encoding(False, True, convert_encodings(declared) if declared else default_encoding)
    for part in dataset.values():
        for item in part.value if isinstance(part, DataElement) and part.VR == "SQ" else ():
            _mark(item)
