import pytest

from chestnode.pipelines.training.tables import TableError, number, read_table


def read(tmp_path, text):
    (tmp_path / "table.csv").write_bytes(text.encode())
    return read_table(tmp_path / "table.csv", lambda row: (row["id"], number(row, "mm")))


@pytest.mark.parametrize("text", ["id,mm\na,1.5\n", "\ufeffID; MM\r\n;\r\na;1.5", "Scans, 2024\n\nid\tmm\na\t1.5\n"])
def test_a_table_reads_alike_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == [("a", 1.5)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("id;mm\na;1,5", "line 2.*'1,5'"), ("id,mm\na,NaN", "line 2: mm"), ("id\na", "no column 'mm'"), ("", "no row")],
)
def test_a_table_that_cannot_be_read_names_the_cause(tmp_path, text, cause):
    with pytest.raises(TableError, match=cause):
        read(tmp_path, text)
