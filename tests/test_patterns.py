"""Debian 12 and Raspberry Pi OS have Python 3.11.2, whose `re` needs care.

Before 3.11.5, a possessive repeat of a group keeps what its last, failed round had consumed. An atomic group gives
that back, so the source writes `(?>...)*+` and never `(?:...)*+`.
"""

import re

from support.needs import PROJECT

TOKEN = re.compile(r"\\.|\(\?>|\(|\)(?:[*+?]|\{[^ ()]*?\})\+|\)")


def repeats_a_plain_group(line):
    opened = []
    for token in TOKEN.findall(line):
        if token.startswith("("):
            opened.append(token)
        elif token.startswith(")") and (opened.pop() if opened else None) != "(?>" and token != ")":
            return True
    return False


def test_only_atomic_groups_are_repeated_possessively():
    assert repeats_a_plain_group("(?>a(?:bc){2}+)*+")
    lines = [line for path in (PROJECT / "src").rglob("*.py") for line in path.read_text().splitlines()]
    assert list(filter(repeats_a_plain_group, lines)) == []
