"""The status page. It has no script, and its size does not grow with the fleet."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from http import HTTPStatus
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from logferry.formats.text import escape_controls
from logferry.node.web import pictures
from logferry.node.web.devices import TROUBLED, Device, State
from logferry.node.web.server import Response, plain
from logferry.node.web.watch import Snapshot

PAGE_ROWS = 25
MAX_LISTED = 10  # forks, and problems
_MAX_SEARCH_LENGTH = 200
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Page(NamedTuple):
    rows: Sequence[Any]
    number: int
    last: int
    first_row: int
    total: int


def render(snapshot: Snapshot, failures: list[str], query: dict[str, str]) -> Response:
    if "device" not in query:
        return _html("fleet.html", snapshot, failures, query, **_fleet(snapshot, query))
    if device := snapshot.by_key.get(query["device"]):
        return _html("device.html", snapshot, failures, query, device=device, page=_page(device.logs, query))
    return plain(HTTPStatus.NOT_FOUND, "this node knows no such device")


def _fleet(snapshot: Snapshot, query: dict[str, str]) -> dict[str, Any]:
    search = query.get("q", "").strip()[:_MAX_SEARCH_LENGTH]
    chosen = State.__members__.get(query.get("state", "").upper())
    found = [device for device in snapshot.devices if chosen in (None, device.state)]
    if search:
        found = [device for device in found if _matches(device, search.casefold())]
    checkpoints = [device.checkpoint for device in snapshot.devices if device.is_expected]
    forked = (
        (device, log)
        for device in (snapshot.own, *snapshot.devices)
        for log in device.logs
        if log.fork is not None
    )
    return {
        "search": search,
        "chosen": chosen,
        "page": _page(found, query),
        "states": [(state, snapshot.states[state]) for state in State if snapshot.states[state]],
        "troubled": sum(snapshot.states[state] for state in TROUBLED),
        "without_checkpoint": checkpoints.count(None),
        "oldest_checkpoint": min((each for each in checkpoints if each is not None), default=None),
        "mesh": pictures.mesh(snapshot.devices),
        "rates": pictures.rates(snapshot.samples),
        "forks": list(islice(forked, MAX_LISTED)),
        "problems": list(_problems(snapshot)),
    }


def _problems(snapshot: Snapshot) -> Iterator[tuple[Device, str, float]]:
    for problem in snapshot.status["problems"][:MAX_LISTED]:
        device = snapshot.by_key.get(problem["peer"]) or Device(bytes.fromhex(problem["peer"]))
        yield device, problem["cause"], datetime.fromisoformat(problem["time"]).timestamp()


def _matches(device: Device, search: str) -> bool:
    if search in (device.name or "").casefold() or any(search in log.topic.casefold() for log in device.logs):
        return True
    return device.key.hex().startswith(search) or device.id.casefold().startswith(search)


def _page(rows: Sequence[Any], query: dict[str, str]) -> Page:
    last, asked = max(1, -(-len(rows) // PAGE_ROWS)), query.get("page", "")[:9]
    number = min(last, max(1, int(asked))) if asked.isdecimal() else 1
    start = (number - 1) * PAGE_ROWS
    return Page(rows[start : start + PAGE_ROWS], number, last, start + 1, len(rows))


def _html(
    name: str, snapshot: Snapshot, failures: list[str], query: dict[str, str], **values: Any
) -> Response:
    def link(**changes: object) -> str:
        """To this page, with these changes to its query."""
        kept = {key: query[key][:_MAX_SEARCH_LENGTH] for key in ("q", "state", "device") if key in query}
        return "?" + urlencode({key: value for key, value in (kept | changes).items() if value})

    template = _templates().get_template(name)
    text = template.render(node=snapshot, failures=failures, link=link, refreshes=not query, **values)
    return Response(text.encode(), "text/html; charset=utf-8")


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("logferry.node.web"),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(number=_number, plural=_plural, size=_size, utc=_utc, ago=_ago, cut=_cut)
    return templates


def _as_text(value: object) -> object:
    return escape_controls(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def _number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.{1 if 0 < value < 10 else 0}f}"


def _plural(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def _size(count: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:,.1f}\N{NO-BREAK SPACE}{unit}"
    return f"{count:.0f}\N{NO-BREAK SPACE}B"


def _utc(time: float) -> str:
    try:
        return f"{_EPOCH + timedelta(seconds=time):%Y-%m-%d %H:%M:%S} UTC"
    except OverflowError:  # a device may sign any time
        return "out of range"


def _ago(time: float, now: float) -> str:
    seconds = abs(now - time)
    for unit, size, least in (("days", 86400, 2), ("h", 3600, 2), ("min", 60, 1)):
        if seconds >= least * size:
            return f"{int(seconds // size):,} {unit} " + ("ago" if time < now else "ahead")
    return "just now"
