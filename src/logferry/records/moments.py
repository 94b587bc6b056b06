"""Dates and times that people write, as microseconds since 1970. With no offset, a time is in UTC."""

from datetime import UTC, date, datetime, time, timedelta

from logferry.errors import UsageError
from logferry.records.cells import DATES, readings
from logferry.records.report import show

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def spellings(text: str) -> dict[str, str]:
    """The text in ISO 8601, for each order of day, month and year under which it is a date."""
    found = {order: iso.strip('"') for order, iso in readings(text).items() if order in DATES}
    return {order: iso for order, iso in found.items() if _is_iso(iso)}


def _is_iso(text: str) -> bool:
    try:
        datetime.fromisoformat(text)
    except ValueError:  # a leap second, or an offset of a day or more
        return False
    return True


def start_of(iso: str) -> int:
    moment = datetime.fromisoformat(iso)
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // _MICROSECOND


def end_of(iso: str) -> int:
    """A bare date stands for its whole day, and so ends at the next midnight."""
    return start_of(iso) + (0 if "T" in iso else timedelta(days=1) // _MICROSECOND)


def parse_through(given: str | date) -> int:
    """The moment that `--through` means."""
    if isinstance(given, date):
        return end_of(given.isoformat())
    if not isinstance(given, str):
        raise UsageError(f"through takes a date, a datetime or a str, not {type(given).__name__}")
    if given.strip().lower() == "yesterday":
        return start_of(datetime.combine(datetime.now(UTC), time.min).isoformat())
    choices = sorted(set(spellings(given.strip()).values()))
    if len(choices) > 1:
        raise UsageError(f"--through {show(given)} could be {' or '.join(choices)}; write one of those")
    if not choices:
        raise UsageError(
            f"--through {show(given)} is not a time: write 2026-03-17, 2026-03-17T18:00+01:00 or yesterday"
        )
    return end_of(choices[0])


def as_text(time_us: int) -> str:
    time_us = min(max(time_us, start_of("0001-01-01")), start_of("9999-12-31"))  # a device can sign any date
    return (EPOCH + time_us * _MICROSECOND).isoformat(timespec="seconds").replace("+00:00", "Z")
