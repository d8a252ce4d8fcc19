from datetime import datetime

import pytest
from pydicom import Dataset

from chestnode.pipelines.cxr.technique import view_of
from chestnode.pipelines.imaging.instances import acquired
from chestnode.pipelines.imaging.patients import Patient, precedes
from tests.field_reports import reported
from tests.samples import edited

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value")
USUAL = {"PatientID": "A17", "IssuerOfPatientID": "SITE", "PatientBirthDate": "19571103", "PatientSex": "F"}


def patient(**attributes):
    return Patient.of(edited(Dataset(), **USUAL | attributes))


@pytest.mark.parametrize(
    ("attributes", "same"),
    [
        ({"PatientID": " A17 "}, True),
        ({"PatientBirthDate": "1957.11.03", "PatientSex": "f"}, True),
        ({"PatientBirthDate": "00000000", "PatientSex": "U"}, True),
        ({"PatientBirthDate": None, "PatientSex": None}, True),
        ({"PatientID": "a17"}, False),
        ({"PatientID": "A170"}, False),
        ({"IssuerOfPatientID": "OTHER"}, False),
        ({"IssuerOfPatientID": None}, False),
        ({"PatientBirthDate": "19571104"}, False),
        ({"PatientSex": "M"}, False),
    ],
)
@reported("H6")
def test_the_same_patient_has_the_same_id_and_issuer_and_no_conflict(attributes, same):
    assert patient().matches(patient(**attributes)) is patient(**attributes).matches(patient()) is same


def test_an_issuer_may_be_given_by_its_qualifiers():
    def issued_by(entity):
        qualifiers = [edited(Dataset(), UniversalEntityID=entity)]
        return patient(IssuerOfPatientID=None, IssuerOfPatientIDQualifiersSequence=qualifiers)

    assert issued_by("1.2.3").matches(issued_by("1.2.3"))
    assert not issued_by("1.2.3").matches(issued_by("1.2.4"))


@pytest.mark.parametrize(
    "value", [None, "", "0", "000-00-000", "99999", "unknown", "Anonymized", "N/A", "no_id", "xxxx", "-", "*", "A1?"]
)
def test_a_placeholder_matches_nobody(value):
    assert not patient(PatientID=value).matches(patient(PatientID=value))


@pytest.mark.parametrize("value", ["1", "0017", "ANON0042", "TRAUMA-311", "X9", "王17"])
def test_a_short_or_pseudonymous_id_is_no_placeholder(value):
    assert patient(PatientID=value).identified


@pytest.mark.parametrize(
    ("first", "second", "certain"),
    [
        ("2024-03-01", "2024-03-02", True),
        ("2024-03-01 08:00", "2024-03-01 08:01", True),
        ("2024-03-01", "2024-03-01 08:00", False),
        ("2024-03-01 08:00", "2024-03-01 08:00", False),
    ],
)
def test_order_within_a_day_takes_both_times(first, second, certain):
    first, second = map(datetime.fromisoformat, (first, second))
    assert (precedes(first, second), precedes(second, first), precedes(None, second)) == (certain, False, False)


@pytest.mark.parametrize(
    ("attributes", "view"),
    [
        ({"ViewPosition": "pa", "SeriesDescription": "Chest AP"}, "PA"),
        ({"SeriesDescription": "Thorax a.p. liegend"}, "AP"),
        ({"ViewCodeSequence": [edited(Dataset(), CodeMeaning="postero-anterior")]}, "PA"),
        ({"SeriesDescription": "Chest AP/PA"}, None),
        ({"SeriesDescription": "APICAL, PATIENT UPRIGHT"}, None),
    ],
)
def test_the_view_is_read_wherever_scanners_put_it(attributes, view):
    assert view_of(edited(Dataset(), **attributes)) == view


@pytest.mark.parametrize(
    ("attributes", "moment"),
    [
        ({"AcquisitionTime": "2358"}, "2024-03-01 23:58"),
        ({"AcquisitionTime": "0010"}, "2024-03-02 00:10"),
        ({"AcquisitionDate": "20240302"}, "2024-03-02"),
        ({"AcquisitionDate": "20240301"}, "2024-03-01 23:55"),
        ({"AcquisitionDate": "19000101", "AcquisitionTime": "0000"}, "2024-03-01 23:55"),
        ({"ContentTime": "000000"}, "2024-03-01 23:55"),
        ({"ContentDate": "00010101"}, "2024-03-01 23:55"),
        ({"AcquisitionDateTime": "20240302001000.5+0100"}, "2024-03-02 00:10:00.5"),
    ],
)
def test_a_time_goes_only_with_its_own_date(attributes, moment):
    header = edited(Dataset(), StudyDate="20240301", StudyTime="2355", **attributes)
    assert acquired(header) == datetime.fromisoformat(moment)
