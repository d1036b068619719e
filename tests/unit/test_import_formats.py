"""The reader of past incidents."""

import csv
import io
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_runbooks.analytics import importer
from gpu_runbooks.errors import BadInput
from gpu_runbooks.model.incident import PastIncident

HEADER = "node,started_at,resolved_at,fault\n"
ROWS = [
    ["node", "started_at", "resolved_at", "fault", "rack"],
    ["gpu01", "2024-03-30 10:00", "2024-04-02 15:30", 'Xid 79, "off the bus";\nagain', "r1"],
    ["007", "2024-04-01 00:05", "", "Température", ""],
]


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


EXPECTED = [
    PastIncident("gpu01", utc(2024, 3, 30, 10), utc(2024, 4, 2, 15, 30), 'Xid 79, "off the bus";\nagain', "r1"),
    PastIncident("007", utc(2024, 4, 1, 0, 5), None, "Température", None),
]


def read(content):
    return importer.read(io.BytesIO(content if isinstance(content, bytes) else content.encode()), "past.csv")


def saved(rows, **dialect):
    csv.writer(stream := io.StringIO(), **dialect).writerows(rows)
    return stream.getvalue()


def starts(*times):
    return [it.started_at for it in read(HEADER + saved(["gpu01", time] for time in times))]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_csv_as_spreadsheets_save_it(encoding, delimiter, ending):
    header = [" Node", "Started At ", "RESOLVED_AT", "Fault", "Rack", "Ticket", ""]
    rows = [["GPU faults; by node, 2024"], [], header, [*ROWS[1], "T-1", ""], [""] * 7, [], ROWS[2][:4], header]
    assert read(saved(rows, delimiter=delimiter, lineterminator=ending).encode(encoding)) == EXPECTED


def test_columns_come_in_any_order():
    assert read(saved(row[::-1] for row in ROWS)) == EXPECTED


def test_json_lines_give_the_same():
    first, second = (dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:])
    lines = [first | {"labels": {"node": 1}}, second | {"resolved_at": None, "started_at": 1711929900}]
    assert read("\n\n".join(map(json.dumps, lines)).encode("utf-16")) == EXPECTED


def test_another_encoding_matters_only_in_a_column_that_is_read():
    row = "gpu01,2024-03-30,,élevée\n"
    assert read((HEADER.replace("fault", "notes") + row).encode("cp1252")) == [PastIncident("gpu01", utc(2024, 3, 30))]
    with pytest.raises(BadInput, match="line 2: fault is not UTF-8 text; save the file as CSV UTF-8"):
        read((HEADER + row).encode("cp1252"))


@pytest.mark.parametrize(
    "written",
    [
        "2024-03-30T14:05:00Z",
        "2024-03-30 16:05:00+02:00",
        "2024-03-30 14:05:00 UTC",
        "2024-03-30 14:05:00.000000000 +0000 UTC",
        "2024/03/30 14:05",
        "3/30/2024 2:05\u202fPM",
        "3/30/24 14:05",
        "30/03/2024, 9:05 -05:00",
        "30.03.2024 14:05:00",
        "30-Mar-24 14:05",
        "March 30, 2024 2:05 pm",
        "Sat, 30 Mar 2024 14:05:00 GMT",
        "1711807500",
        "1711807500000",
    ],
)
def test_one_time_however_it_is_written(written):
    assert starts(written) == [utc(2024, 3, 30, 14, 5)]


def test_twelve_o_clock():
    assert [it.hour for it in starts("3/30/2024 12:05 AM", "3/30/2024 12:05 PM")] == [0, 12]


@pytest.mark.parametrize(
    ("times", "first"),
    [
        (("01/02/2024", "13/02/2024"), utc(2024, 2, 1)),
        (("01/02/2024", "02/13/2024"), utc(2024, 1, 2)),
        (("01.02.2024",), utc(2024, 2, 1)),
        (("02/02/2024",), utc(2024, 2, 2)),
    ],
)
def test_the_file_settles_which_number_is_the_day(times, first):
    assert starts(*times)[0] == first


@pytest.mark.parametrize("others", [(), ("2024-02-13", "13 Feb 2024", "13.02.2024"), ("13/02/2024", "02/13/2024")])
def test_an_ambiguous_date_is_named(others):
    said = f"line {len(others) + 2}: started_at '01/02/2024 10:00' is ambiguous: write it as 2024-01-02 or 2024-02-01"
    with pytest.raises(BadInput, match=said):
        starts(*others, "01/02/2024 10:00")


@pytest.mark.parametrize(
    ("row", "said"),
    [
        (",2024-03-30,,", "node is empty"),
        ("gpu01,,2024-03-30,", "started_at is empty"),
        ("gpu01,2024-02-30,,", "started_at '2024-02-30' is not a time"),
        ("gpu01,45381.5,,", "started_at '45381.5' is not a time"),
        ("gpu01,2024-03-30 10:00 CST,,", "started_at '2024-03-30 10:00 CST' is not a time"),
        ("gpu01,3/30/2024 25:00,,", "started_at '3/30/2024 25:00' is not a time"),
        ("gpu01,2024-03-30,soon,", "resolved_at 'soon' is not a time"),
        ("gpu01,0001-01-01T00:00+05:00,,", "started_at .* has a year that is out of range"),
        ("gpu01,2024-03-30,2024-03-29,", "resolved_at 2024-03-29 00:00:00 is before started_at"),
        ("gpu01,2024-03-30,,Xid 79, off the bus", "more cells than headings"),
        ('gpu01,2024-03-30,,"Xid 79\ngpu02,2024-03-30,,', "unexpected end of data; check its quotes"),
        ("gpu\x1b[2J,2024-03-30,,", "node .* is not a name"),
    ],
)
def test_a_bad_row_is_named_by_its_line(row, said):
    with pytest.raises(BadInput, match=f"^past.csv: line 6: {said}"):
        read(f'Title\n{HEADER}gpu01,2024-03-30,NULL,"two\nlines"\n\n{row}\n')


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (" \n", "it is empty"),
        ("node;started_at;resolved\n", "found no resolved_at"),
        ("node,started_at,resolved_at,Node\n", "line 1: node is given twice"),
        (b"\xff\xfen\x00o", "cannot be read as text"),
        ('[{"node": "gpu01"}]', "line 1: expected one whole JSON object"),
        ('\n{"node": "gpu01",\n', "line 2: expected one whole JSON object"),
        pytest.param('{"node": ' + "[" * 100_000, "line 1: expected one whole JSON object", id="deep"),
        ('{"node": true, "started_at": "2024-03-30"}', "line 1: node must be text"),
        ('{"node": "a", "node": "b"}', "line 1: node is given twice"),
    ],
)
def test_a_bad_file_is_refused(content, said):
    with pytest.raises(BadInput, match=said):
        read(content)


def test_a_file_past_the_limit_is_not_read_to_its_end():
    stream = io.BytesIO(bytes(importer.MAX_BYTES + 100))
    with pytest.raises(BadInput, match="larger than 64 MiB"):
        importer.read(stream, "past.csv")
    assert stream.tell() == importer.MAX_BYTES + 1


@given(st.text("0123456789/.-:, TZ+APM", max_size=30) | st.text(max_size=30))
def test_any_cell_is_a_time_in_utc_or_a_named_error(written):
    try:
        outcome = starts(written)[0].tzname()
    except BadInput as error:
        outcome = str(error)
    assert outcome == "UTC" or outcome.startswith("past.csv: line 2: ")


@pytest.mark.parametrize(
    ("limit", "value", "saying"),
    [
        ("MAX_ROWS", 2, "more than 1 rows; split it"),
        ("MAX_LINES", 4, "more than 3 lines; split it"),
        ("MAX_LINE_LENGTH", 50, "line 4: it is longer than 49 characters"),
    ],
)
def test_a_file_is_read_up_to_each_limit_and_refused_past_it(monkeypatch, limit, value, saying):
    text = HEADER + "n1,2024-03-30,,\n\n" + "n2,2024-03-30,,".ljust(49) + "\n"
    monkeypatch.setattr(f"gpu_runbooks.analytics.importer.{limit}", value)
    assert len(read(text)) == 2
    monkeypatch.setattr(f"gpu_runbooks.analytics.importer.{limit}", value - 1)
    with pytest.raises(BadInput, match=saying):
        read(text)
