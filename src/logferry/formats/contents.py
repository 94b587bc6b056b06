"""A record, as keys of a line of JSON."""

import base64
from contextlib import suppress

import orjson


def content_fields(payload: bytes) -> dict[str, object]:
    with suppress(orjson.JSONDecodeError):
        orjson.loads(payload)
        # As written, so that no number is rounded. In valid JSON a line end is never inside a string.
        return {"data": orjson.Fragment(payload.translate(None, b"\r\n"))}
    with suppress(UnicodeDecodeError):
        return {"data": payload.decode()}
    return {"data": None, "base64": base64.b64encode(payload).decode()}
