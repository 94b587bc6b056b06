from datetime import UTC, date, datetime, timedelta, timezone

import pytest

from logferry.errors import InputError, UsageError
from logferry.formats.ssb.ids import feed_id
from logferry.records import roster
from logferry.records.moments import as_text, parse_through
from logferry.records.roster import Device, read_roster

A, B = "a1" * 32, "0b" * 32
MARCH_2, MARCH_18 = (int(datetime(2026, 3, day, tzinfo=UTC).timestamp()) * 10**6 for day in (2, 18))
HOUR = 3600 * 10**6


@pytest.fixture
def read(tmp_path):
    def read(text):
        (path := tmp_path / "fleet.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_roster(path)

    return read


@pytest.mark.parametrize(
    "text",
    [
        f"key,name,from,until\n{A},Zürich,2026-03-02,2026-03-17\n{B},#12,,\n",
        f"\ufeffsep=;\r\nFleet, 2026;;;\r\n;;;\r\n Name ;UNTIL;Site;Key;From\r\n"
        f"Zürich;17.03.2026;x;{A.upper()};02.03.2026\r\n"
        f";;;;\r\n#12;-;;'{B};n/a\r\n;;see the map;;\r\nTotal;2\r\n",
        f"# key\tname\tfrom\tuntil\r{feed_id(bytes.fromhex(A))}\tZürich\t3/2/2026\t3/17/2026\r# spare\r{B}\t#12",
        f'key,name,from,until,\n"=""{A}""", "Zürich" ,2 Mar 2026,2026-03-17 00:00:00,\n'
        f"key,name,from,until,\n#{A},old\n{B},#12",
        f"key|name|from|until\n---|---|---|---\n{A}|Zürich|2026-03-02T01:00+01:00|2026-03-18T00:00Z\n{B}|#12||",
    ],
)
def test_a_roster_reads_the_same_however_it_was_saved(read, text):
    assert read(text).devices == (
        Device(bytes.fromhex(A), "Zürich", MARCH_2, MARCH_18),
        Device(bytes.fromhex(B), "#12"),
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "lists no device"),
        (f"{A},a,02/03/2026", "line 2: '02/03/2026' could be 2026-02-03 or 2026-03-02"),
        (f"{A},a,17/03/2026\n{B},b,03/17/2026", "line 3: .* another order"),
        (f"{A},a,46083", "line 2: .* spreadsheet's count of days"),
        (f"{A},a,,2026-02-30", "line 2: '2026-02-30' is not a date"),
        (f"{A},a,2026-03-02T00:00+99:00", "line 2: .* is not a date"),
        (f"{A},a,2026-03-17,2026-03-02", "line 2: until, 2026-03-02, is not after from"),
        (f"{A},a\n1.23457E+63,b", "line 3: a spreadsheet has turned the key into"),
        ("#NAME?,b", "line 2: a spreadsheet has turned the key into"),
        (f"{B[1:]},b", "line 2: .* has 63 hex digits"),
        (",pier", "line 2: the key is empty"),
        (f"{A},", "line 2: the name must have"),
        (f"{A},a,,,b", "line 2: the header has 4 columns but this row has 5"),
        (f'{A},"a\n{B},b', "line 2: a quote opens here"),
        (
            f"{A},a,,2026-03-17\n{B},a\n{A.upper()},b,2026-03-17",
            "line 4: the key a1a1a1a1a1a1 is on line 2 too",
        ),
    ],
)
def test_a_refusal_names_the_line_and_the_cause(read, rows, message):
    with pytest.raises(InputError, match=message):
        read(f"key,name,from,until\n{rows}\n")


def test_a_file_that_is_no_roster(read, tmp_path, monkeypatch):
    for data, message in [
        (f"{A},pier\n", "no header with the columns key and name"),
        (f"key,name,Key\n{A},a,{B}", "line 1: two columns are named key"),
        (f"key,name\n{A},Zürich".encode("cp1252"), "line 2: byte 0xfc is not UTF-8"),
        (b"PK\3\4", "is a workbook"),
    ]:
        with pytest.raises(InputError, match=message):
            read(data)
    with pytest.raises(InputError, match="cannot be read"):
        read_roster(tmp_path / "none.csv")
    monkeypatch.setattr(roster, "MAX_ROSTER_BYTES", 20)
    with pytest.raises(InputError, match="limit"):
        read(f"key,name\n{A},a")


def test_a_key_that_moved_has_its_latest_name(read):
    moved = read(f"key,name,from,until\n{A},mill,2026-03-18,\n{A},pier,,2026-03-17\n{B},pier,2026-03-17,")
    assert moved.names() == {bytes.fromhex(A): "mill", bytes.fromhex(B): "pier"}


def test_through_a_day_means_to_its_end():
    days = ["2026-03-17", " 17.03.2026 ", "March 17, 2026", date(2026, 3, 17)]
    moments = ["2026-03-18T00:00", "2026-03-18 02:00:00+02:00", datetime(2026, 3, 18)]
    moments.append(datetime(2026, 3, 17, 19, tzinfo=timezone(timedelta(hours=-5))))
    assert {parse_through(given) for given in days + moments} == {MARCH_18}
    assert parse_through("2026-03-18T01:00:00.000001Z") == MARCH_18 + HOUR + 1
    before, yesterday, after = datetime.now(UTC), parse_through("Yesterday"), datetime.now(UTC)
    assert as_text(yesterday) in {f"{moment.date()}T00:00:00Z" for moment in (before, after)}
    for given, message in [
        ("02/03/2026", "could be 2026-02-03 or 2026-03-02"),
        ("Tuesday", "is not a time"),
        (5, "int"),
    ]:
        with pytest.raises(UsageError, match=message):
            parse_through(given)


@pytest.mark.parametrize(
    ("title", "meant"),
    [
        ("Valid until", "until"),
        ("until_utc", "until"),
        ("To", "until"),
        ("Start date", "from"),
        ("Vendor", None),
    ],
)
def test_a_column_that_may_be_meant_for_dates_is_not_passed_over_in_silence(read, caplog, title, meant):
    assert read(f"key,name,{title}\n{A},pier,2026-03-17\n").devices == (Device(bytes.fromhex(A), "pier"),)
    assert f"if it is meant as {meant}" in caplog.text if meant else not caplog.text


@pytest.mark.parametrize("title", ["Expires", "retired on", "ValidUntil", "EndDate", ""])
def test_dates_that_may_end_a_service_get_a_warning_if_they_are_not_read(read, caplog, title):
    assert read(f"key,name,{title}\n{B},a,\n{A},b,2026-03-17\n").devices[1].until_us is None
    assert len(caplog.messages) == 1
    assert "is not read; if it is meant as" in caplog.text


def test_a_path_may_start_with_a_tilde_that_names_nobody():
    with pytest.raises(InputError, match="cannot be read"):
        read_roster("~$fleet.csv")
