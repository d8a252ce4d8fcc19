import zipfile
from datetime import date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from chestnode.pipelines.tables import reading
from chestnode.pipelines.tables.cells import Value
from chestnode.pipelines.tables.reading import TableError
from chestnode.pipelines.training.site.labels import read_labels
from chestnode.pipelines.training.site.sources import LeftOut, study_of


def read(tmp_path, text, order=None):
    (tmp_path / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_labels(tmp_path / "table.csv", order).rows


USUAL = {"spo2": Value(95), "potassium": Value(4.25), "crp": Value(5, "<")}


@pytest.mark.parametrize(
    "text",
    [
        "accession,spo2,potassium,crp,date\n007,95,4.25,<5,2024-03-25\n",
        "\ufeffAccession No.; SpO₂ (%);K+ [mmol/l];CRP\uff08mg/dl\uff09;Date\r\n;;;;\r\n007;95 %;4,25;< 0,5;25.03.24",
        "Labs, März\n\nACCESSION\tSaO2\tK\tCRP mg/L\tLab date\n'007\t0.95\t4.25\t≤5\t3/25/2024 10:15\n".encode(
            "utf-16"
        ),
        'sep=,\nAccessionNumber,spo2,potassium,crp,date,größe\n="007",95.0,"4,25",<0.5 mg/dL,25 Mar 2024,é'.encode(
            "cp1252"
        ),
        "accession;spo2;potassium;CRP;CRP unit;date\n007;95;4,25;<0,5;mg/dl;25/03/2024T10:00",
        "accession|spo2|potassium|crp|date|\r007|95|4.25|<5|20240325|\raccession|spo2|potassium|crp|date|\r",
    ],
)
def test_a_table_reads_alike_however_it_was_saved(tmp_path, text):
    (row,) = read(tmp_path, text)
    assert (row.accession, row.markers, row.day) == ("007", USUAL, date(2024, 3, 25))


def test_a_workbook_reads_like_its_csv(tmp_path):
    book = Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for cells in (
        ["Labs"],
        [],
        ["Accession", "SpO2", "K", "CRP", "Date", "BP"],
        [7, 0.95, 4.25, "<5", datetime(2024, 3, 5)],
    ):
        sheet.append(cells)
    book.save(tmp_path / "labs.xlsx")
    (row,) = read_labels(tmp_path / "labs.xlsx").rows
    assert (row.row, row.accession, row.markers, row.day) == (4, "7", USUAL, date(2024, 3, 5))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("accession,crp\n1,4\n\n2,high", "row 4: crp is 'high'"),
        ("accession,crp\n1,4,5", "row 2: its cells do not fit the 2 column names"),
        ("accession,crp,\n1,12,4", "row 2: its cells do not fit"),
        ("accession,crp\n" + "1,12\n" * 10, "CRP has no unit, and looks like mg/dL"),
        ("accession,date\n1,24-03-05", "may have the year first"),
        ("accession,date\n1,5 03 2024", "may have the day or the month first"),
        ("accession;crp\n1;1.234,5", "row 2: crp is '1.234,5'"),
        ("accession,crp (nmol/l)\n1,4", "row 2: crp is in 'nmol/l'"),
        ("accession,crp\n1.23457E+11,4", "row 2: .* a spreadsheet has rounded it"),
        ("accession,pneumonia\n1,maybe", "row 2: pneumonia is 'maybe'"),
        ("accession,date\n1,05/05/2024\n2,01/02/2024", "row 3: '01/02/2024' may have the day or the month first"),
        ("accession,date\n1,13/02/2024\n2,02/13/2024", "row 2 has the day first, and row 3 the month"),
        ("accession,date\n1,March 2024", "row 2: date is 'March 2024'"),
        ("accession,K,Potassium\n1,4,4", "'K' and 'Potassium' mean the same"),
        ("name,crp\nA,4", "no row that names the columns"),
        ("", "no row that names the columns"),
    ],
)
def test_an_ambiguous_table_names_the_row_and_the_cause(tmp_path, text, cause):
    with pytest.raises(TableError, match=cause):
        read(tmp_path, text)


@given(st.dates(date(2000, 1, 1), date(2060, 1, 1)), st.sampled_from(["%d/%m/%Y", "%m/%d/%y", "%d-%b-%y", "%Y/%m/%d"]))
def test_a_date_comes_back_as_it_was(tmp_path, day, form):
    (row,) = read(tmp_path, f"accession,date\n1,{day:{form}}", "mdy" if form.startswith("%m") else "dmy")
    assert row.day == day


def test_implausible_values_are_missing_and_one_pressure_is_two(tmp_path):
    first, second = read(tmp_path, "accession,BP,spo2,extent,hr\n1,120/80,950,9,n/a\n2,80/120,,2,")
    assert (first.markers, first.implausible) == (
        {"systolic": Value(120), "diastolic": Value(80)},
        {"spo2": "950", "extent": "9"},
    )
    assert (second.markers, second.scores) == ({}, {"extent": 2})


def test_an_oversized_table_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "LARGEST_MB", 0.01)
    with zipfile.ZipFile(tmp_path / "big.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 100_000)
    with pytest.raises(TableError, match="unpacks to over"):
        read_labels(tmp_path / "big.xlsx")
    with pytest.raises(TableError, match="larger than"):
        read(tmp_path, "accession,crp\n" + "1,2\n" * 5000)


def test_lost_zeros_find_a_study_only_if_no_other_fits():
    class Archive:
        def accessions(self, _):
            return {"1.1": "0042", "1.2": "007", "1.3": "7", "1.4": "142"}

    assert [study_of(accession, Archive()) for accession in ("42", "42.0", "007")] == ["1.1", "1.1", "1.2"]
    with pytest.raises(LeftOut, match="Several"):
        study_of("7", Archive())
    with pytest.raises(LeftOut, match="No such"):
        study_of("0142", Archive())
