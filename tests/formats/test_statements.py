import json

import pytest

from logferry.formats import statements
from logferry.formats.statements import Block, Checkpoint, Handover, Head, Loss, Unblock, decode, encode

KEY = bytes(range(32))
HEAD = Head("p2panda", 2**64 - 1, "notes", 7, b"\xab\xcd")
WRITTEN = {
    "kind": "checkpoint",
    "time": "2001-09-09T01:46:40.000001+00:00",
    "heads": [
        {"format": "p2panda", "log_id": "18446744073709551615", "topic": "notes", "seq": 7, "hash": "abcd"}
    ],
}


def test_a_checkpoint_is_plain_json():
    assert json.loads(encode(Checkpoint(10**15 + 1, (HEAD,)))) == WRITTEN


@pytest.mark.parametrize(
    "statement",
    [
        Checkpoint(0, ()),
        Block(-1, KEY, (HEAD, HEAD)),
        Unblock(5, KEY),
        Handover(5, KEY, ("a", "b")),
        Loss(5, "a", 1, ((2, 2),), ((4, 6), (9, 9))),
    ],
)
def test_each_kind_comes_back(statement):
    decoded = decode(encode(statement))
    assert (type(decoded), decoded) == (type(statement), statement)


@pytest.mark.parametrize(
    "change",
    [{"kind": "later"}, {"kind": "block"}, {"kind": "unblock", "key": "ab"}, {"heads": None}, {"heads": [1]}]
    + [{"kind": "handover", "key": KEY.hex(), "topics": topics} for topics in (None, "a", [1])]
    + [
        {"kind": "loss", "topic": "a", "generation": 0, "payloads": [], "entries": spans}
        for spans in (None, [1], [[2, 1]], [[0, 1]], [[1, 2, 3]], [[1.0, 2]])
    ]
    + [{"time": time} for time in (1, "soon", "2001-09-09T01:46:40")]
    + [
        {"heads": [WRITTEN["heads"][0] | head]}
        for head in (
            {"seq": 0},
            {"seq": True},
            {"log_id": 1},
            {"log_id": "-1"},
            {"format": "x"},
            {"hash": "z"},
        )
    ],
)
def test_anything_else_is_no_statement(change):
    assert decode(json.dumps(WRITTEN | change).encode()) is None


@pytest.mark.parametrize("payload", [b"", b"[]", b"null", b"\xff", b"[" * 5000])
def test_other_bytes_are_no_statement(payload):
    assert decode(payload) is None


def test_unknown_fields_are_passed_over_up_to_the_limit():
    assert decode(json.dumps(WRITTEN | {"more": 1}).encode()) == Checkpoint(10**15 + 1, (HEAD,))
    assert decode(json.dumps(WRITTEN).encode().ljust(statements.MAX_STATEMENT_BYTES + 1)) is None
