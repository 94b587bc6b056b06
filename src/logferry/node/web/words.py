"""Numbers, sizes and times, as the page writes them."""

from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.{1 if 0 < value < 10 else 0}f}"


def plural(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def size(count: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:,.1f}\N{NO-BREAK SPACE}{unit}"
    return f"{count:.0f}\N{NO-BREAK SPACE}B"


def utc(time: float, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    try:
        return f"{_EPOCH + timedelta(seconds=time):{form}} UTC"
    except OverflowError:  # a device may sign any time
        return "out of range"


def minute(time: float) -> str:
    return utc(time, "%Y-%m-%d %H:%M")


def ago(time: float, now: float) -> str:
    seconds = abs(now - time)
    for unit, size, least in (("days", 86400, 2), ("h", 3600, 2), ("min", 60, 1)):
        if seconds >= least * size:
            return f"{int(seconds // size):,} {unit} " + ("ago" if time < now else "ahead")
    return "just now"
