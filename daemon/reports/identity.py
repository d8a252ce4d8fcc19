"""The patient and the study, as every result carries them."""

import re
from io import BytesIO

from pydicom import DataElement, Dataset
from pydicom.charset import python_encoding
from pydicom.datadict import dictionary_VR
from pydicom.tag import Tag
from pydicom.valuerep import format_number_as_ds

from chestnode.pipelines.imaging.files import parse
from chestnode.pipelines.imaging.instances import code, items, numbers, parse_date, parse_time, text, values
from chestnode.pipelines.imaging.patients import sex_of

REQUIRED = ("PatientName", "PatientID", "AccessionNumber", "StudyID", "ReferringPhysicianName")
_OPTIONAL = ("IssuerOfPatientID", "StudyDescription")
_ISSUERS = ("IssuerOfPatientIDQualifiersSequence", "IssuerOfAccessionNumberSequence")
_OF_AN_ISSUER = ("LocalNamespaceEntityID", "UniversalEntityID", "UniversalEntityIDType", "IdentifierTypeCode")
_DEFINED_TERMS = {re.sub(r"[\W_]", "", term): term for term in python_encoding} | {"UTF8": "ISO_IR 192"}


def read_identity(header_bytes: bytes) -> Dataset:
    """Patient and study as they were sent. A value that DICOM does not allow becomes empty; none is invented."""
    source = parse(BytesIO(header_bytes), Tag("StudyID") + 1)
    header = _verbatim(source, (*REQUIRED, *_OPTIONAL))
    for keyword in REQUIRED:
        header.setdefault(keyword, "")
    for keyword in _ISSUERS:
        if issuers := [_verbatim(item, _OF_AN_ISSUER) for item in items(source, keyword)]:
            setattr(header, keyword, issuers)
    # Bytes outside ASCII with no declared character set are read as Latin-1, so they are declared as that.
    terms = [_DEFINED_TERMS.get(re.sub(r"[\W_]", "", t.upper()), t) for t in values(source, "SpecificCharacterSet")]
    header.SpecificCharacterSet = terms if terms and terms != ["ISO_IR 6"] else "ISO_IR 100"
    header.StudyInstanceUID = text(source, "StudyInstanceUID")
    header.PatientSex = sex_of(source)
    for keyword in ("PatientSize", "PatientWeight"):
        for value in numbers(source, keyword)[:1]:
            setattr(header, keyword, format_number_as_ds(value))
    for keyword, valid in (("PatientAge", r"\d{3}[DWMY]"), ("QualityControlSubject", "YES|NO")):
        if re.fullmatch(valid, code(source, keyword)):
            setattr(header, keyword, code(source, keyword))
    for keyword in ("PatientBirthDate", "StudyDate"):
        setattr(header, keyword, str(parse_date(text(source, keyword)) or ""))
    header.StudyTime = str(parse_time(text(source, "StudyTime")) or "")
    return header


def _verbatim(source: Dataset, keywords: tuple[str, ...]) -> Dataset:
    """Text is copied as bytes: decoding and encoding it again does not always give the same name."""
    copy = Dataset()
    for keyword in keywords:
        if (element := source.get_item(keyword)) and element.value:
            copy.add(DataElement(keyword, dictionary_VR(keyword), element.value))
    return copy
