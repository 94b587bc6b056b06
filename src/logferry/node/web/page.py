"""The status page. Its size does not grow with the fleet."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache, partial
from http import HTTPStatus
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from logferry.formats.text import escape_controls
from logferry.node.web import pictures, words
from logferry.node.web.advice import advice_for
from logferry.node.web.devices import TROUBLED, Device, State
from logferry.node.web.search import Matches, search
from logferry.node.web.server import Response, plain
from logferry.node.web.watch import Snapshot

PAGE_ROWS = 25
MAX_LISTED = 10  # forks, and problems
_MAX_SEARCH_LENGTH = 200
_QUOTED = re.compile("`([^`]+)`")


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


def _devices(snapshot: Snapshot, query: dict[str, str]) -> dict[str, Any]:
    """Names come first: topics are searched only if no name matches, or if that is asked for."""
    text = query.get("q", "").strip()[:_MAX_SEARCH_LENGTH]
    chosen = State.__members__.get(query.get("state", "").upper())
    matches = search(snapshot.devices, text) if text else Matches(snapshot.devices, [])
    is_by_topic = bool(matches.by_topic) and (query.get("by") == "topic" or not matches.by_name)
    found = matches.by_topic if is_by_topic else matches.by_name
    counts = Counter(device.state for device in found)
    return {
        "search": text,
        "chosen": chosen,
        "matches": matches,
        "is_by_topic": is_by_topic,
        "found": len(found),
        "states": [(state, counts[state]) for state in State if counts[state] or state is chosen],
        "page": _page([device for device in found if chosen in (None, device.state)], query),
    }


def _fleet(snapshot: Snapshot, query: dict[str, str]) -> dict[str, Any]:
    forked = (
        (device, log)
        for device in (snapshot.own, *snapshot.devices)
        for log in device.logs
        if log.fork is not None
    )
    return _devices(snapshot, query) | {
        "troubled": sum(snapshot.states[state] for state in TROUBLED),
        "is_own_troubled": snapshot.own.state in TROUBLED,
        "mesh": pictures.mesh(snapshot.devices),
        "rates": pictures.rates(snapshot.samples),
        "forks": list(islice(forked, MAX_LISTED)),
        "problems": list(_problems(snapshot)),
    }


def _problems(snapshot: Snapshot) -> Iterator[tuple[Device, str, float]]:
    for problem in snapshot.status["problems"][:MAX_LISTED]:
        device = snapshot.by_key.get(problem["peer"]) or Device(bytes.fromhex(problem["peer"]))
        yield device, problem["cause"], datetime.fromisoformat(problem["time"]).timestamp()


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
        kept = {
            key: query[key][:_MAX_SEARCH_LENGTH]
            for key in ("q", "by", "state", "page", "device")
            if key in query
        }
        return "./?" + urlencode({key: value for key, value in (kept | changes).items() if value})

    template = _templates().get_template(name)
    advice = partial(advice_for, now=snapshot.time)
    text = template.render(node=snapshot, failures=failures, link=link, advice_for=advice, **values)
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
    filters = (words.number, words.plural, words.size, words.utc, words.minute, words.ago, words.cut)
    templates.filters.update({each.__name__: each for each in filters}, prose=_prose)
    return templates


def _as_text(value: object) -> object:
    return escape_controls(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _prose(text: str) -> Markup:
    """What stands between backticks is a command or a setting."""
    parts = _QUOTED.split(escape_controls(text))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if n % 2 else part for n, part in enumerate(parts)
    )
