"""Text from users and peers, made safe to show."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    """It can then neither steer a terminal, nor end a line, nor reorder the text around it."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
