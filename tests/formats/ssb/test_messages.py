import json
import random
import struct
import subprocess
from base64 import b64decode

import pytest

from logferry.errors import InputError
from logferry.formats.ssb import canonical, ids, messages
from logferry.formats.ssb.canonical import Invalid
from logferry.formats.ssb.format import SSB
from logferry.formats.ssb.graph import Stance, contact_of, reach
from logferry.replica import Verdict, chains, ingest
from logferry.replica.ssb_author import publish

from support.homes import open_store
from support.logs import key_of
from support.needs import program, public_file
from support.ssb import feed, give

STORED, DUPLICATE, GAP, FORK, INVALID = (
    Verdict[n] for n in ("STORED", "DUPLICATE", "GAP", "FORK", "INVALID")
)


@pytest.fixture
def store(tmp_path):
    store = open_store(tmp_path)
    yield store
    store.close()


class StandIn(messages.Message):
    def is_signed(self, network_key=None):
        return True


def judge(case, store):
    """The rule that a case breaks, or else its id as the store gives it back."""
    try:
        message = messages.decode(case["wire"].encode())
    except Invalid as error:
        return error.rule
    if head := case["previous"]:  # a case gives only its head's id, so stand-ins lead up to that
        before = [StandIn(*each)._replace(author=message.author) for each in feed("a", head["sequence"])]
        before[-1] = before[-1]._replace(hash=ids.message_hash(head["id"]))
        with store.transaction():
            ingest(store, b"", chains.Checked(chains.Arrivals(SSB, before)), 0)
        store.ssb.decode = lambda text: (
            next((m for m in before if m.encoded == text), None) or messages.decode(text)
        )
    [verdict] = give(store, [message], b64decode(case["hmac_key"]) if "hmac_key" in case else None)
    if verdict == STORED:
        return store.ssb.entry(store.ssb.feed(message.author), message.seq).id
    return {GAP: "sequence", FORK: "previous", INVALID: "signature"}[verdict]


def test_every_public_case_gives_its_verdict_and_id(tmp_path):
    cases = [json.loads(line) for line in public_file("vectors/ssb/tricky.jsonl").read_text().splitlines()]
    assert len(cases) == 68
    for number, case in enumerate(cases):
        store = open_store(tmp_path / str(number))
        assert judge(case, store) == (case["id"] if case["valid"] else case["reason"]), case["name"]
        store.close()
        if "canonical" in case:
            assert (
                canonical.stringify(canonical.parse(case["wire"].encode()))[0].decode() == case["canonical"]
            )


def json_text(rng, depth=0):
    def string():
        letters = [
            "a",
            "é",
            "日",
            "🌱",
            "\\ud83d",
            "\\ude00",
            '\\"',
            "\\\\",
            "\\/",
            "\\n",
            "\x7f",
            "\u2028",
            "٣",
        ]
        letters.append(f"\\u{rng.randrange(0x30):04x}")
        return '"' + "".join(rng.choices(letters, k=rng.randrange(4))) + '"'

    def key():
        index = rng.choice([rng.randrange(12), 2**32 - rng.randrange(4), "01", "-1", "1.5", "__proto__"])
        return rng.choice([f'"{index}"', string(), '"a"', '"b"', '"c"'])

    def many(make):
        return " , ".join(make() for _ in range(rng.randrange(4)))

    any_double = struct.unpack("d", rng.randbytes(8))[0]
    makers = [
        string,
        lambda: rng.choice(["null", "true", "false", "-0", "-0.0", "1e400", "1.0", "1e21", "1e-6", "1e-7"]),
        lambda: repr(any_double).replace("nan", "0"),
        lambda: repr(rng.uniform(-1, 1) * 10.0 ** rng.randrange(-9, 24)),
        lambda: f"{rng.randrange(1000)}e{rng.randrange(-9, 24)}",
        lambda: str(rng.choice([1, -1]) * (2 ** rng.randrange(72) + rng.randrange(-2, 3))),
        lambda: "[" + many(lambda: json_text(rng, depth + 1)) + "]",
        lambda: "{" + many(lambda: f"{key()}:{json_text(rng, depth + 1)}") + "}",
    ]
    return rng.choice(makers if depth < 4 else makers[:6])()


def test_the_canonical_form_equals_nodes_on_generated_values():
    rng = random.Random(6)
    texts = [json_text(rng) for _ in range(20_000)]
    script = """const values = JSON.parse(require('fs').readFileSync(0, 'utf8')).map((text) => JSON.parse(text))
        console.log(JSON.stringify(values.map((v) => [JSON.stringify(v, null, 2), JSON.stringify(v)])))"""
    done = subprocess.run(
        [program("node"), "-e", script], input=json.dumps(texts).encode(), capture_output=True
    )
    for text, expected in zip(texts, json.loads(done.stdout), strict=True):
        assert [form.decode() for form in canonical.stringify(canonical.parse(text.encode()))] == expected, (
            text
        )


@pytest.mark.parametrize("depth", [70, 200, 2000, 30_000])
def test_deep_nesting_is_refused(depth):
    text = feed("a", [{"type": "post", "x": 0}])[0].encoded.replace(
        b'"x":0', b'"x":' + b"[" * depth + b"]" * depth
    )
    with pytest.raises(Invalid):
        messages.decode(text)


@pytest.mark.parametrize(
    "value", ["\ud800", {"__proto__": 1}, {1: 2}, 2**53 + 1, float("nan"), b"", "x" * 8000]
)
def test_what_peers_would_alter_or_refuse_is_not_published(store, value):
    with pytest.raises(InputError, match="message 2"), store.transaction():
        publish(store, key_of("a"), [{"type": "post"}, {"type": "post", "x": [value]}], 1.0)
    assert store.ssb.feed(key_of("a").public) is None


def test_gaps_duplicates_and_damage(store):
    one, two, three = feed("a", 3)
    damaged = messages.decode(two.encoded.replace(b"a 1", b"a 7"))
    assert give(store, [two, one, one, damaged, three]) == [GAP, STORED, DUPLICATE, INVALID, GAP]
    assert give(store, [two, damaged, three]) == [STORED, INVALID, STORED]
    log = store.ssb.feed(one.author)
    assert (log.fork, list(store.ssb.messages(log))) == (None, [one, two, three])


def test_an_altered_text_with_the_same_id_is_refused(store):
    [message] = feed("a", [{"type": "post", "text": "A"}])
    altered = messages.decode(message.encoded.replace(b'"A"', '"\u0141"'.encode()))
    assert altered.id == message.id
    assert give(store, [altered, message, altered]) == [INVALID, STORED, INVALID]


@pytest.mark.parametrize("shown_by", [0, 1, 2])
def test_a_fork_withholds_messages_and_what_they_said(store, shown_by):
    friend = ids.feed_id(key_of("b").public)
    ours = feed(
        "a", [{"type": "contact", "contact": friend, "following": is_on} for is_on in (True, False, False)]
    )
    rival = feed("a", 3, after=ours[0])[shown_by]
    assert give(store, [*ours, rival, *feed("a", 1, after=ours[-1])]) == [STORED] * 3 + [FORK] * 2
    log = store.ssb.feed(rival.author)
    assert (log.height, log.fork) == (3, [2, 2, 3][shown_by])
    assert store.ssb.edges(rival.author) == [
        (key_of("b").public, Stance.FOLLOW if log.fork == 2 else Stance.UNFOLLOW)
    ]
    with pytest.raises(InputError, match="forked"), store.transaction():
        publish(store, key_of("a"), [{"type": "post"}], 1.0)


@pytest.mark.parametrize(
    ("fields", "stance"),
    [
        ({"following": True}, Stance.FOLLOW),
        ({"following": 1}, Stance.UNFOLLOW),
        ({"following": True, "blocking": []}, Stance.BLOCK),
        ({"flagged": "spam"}, Stance.BLOCK),
        ({"following": True, "blocking": 0}, Stance.FOLLOW),
    ],
)
def test_a_contact_message_is_read_as_javascript_reads_it(fields, stance):
    assert contact_of({"type": "contact", "contact": ids.feed_id(bytes(32)), **fields}) == (bytes(32), stance)


@pytest.mark.parametrize(
    ("graph", "hops", "reached"),
    [
        ("a+b b+c c+d", 2, "abc"),
        ("a+b b+c a!c c+d", 3, "ab"),  # our block beats a friend's follow, and nothing is followed through it
        ("a+b a+c b!d c+d", 2, "abcd"),  # a follow wins a tie
        ("a+b a+c b!e c+d d+e", 3, "abcd"),
        ("a+b a-c b+c", 2, "abc"),
        ("a+b a-d b+c c+d", 3, "abc"),
    ],
)
def test_the_nearest_opinion_wins(graph, hops, reached):
    def edges(author):
        return [(to, Stance("!-+".index(sign) - 1)) for by, sign, to in graph.split() if by == author]

    assert "".join(reach("a", hops, edges)) == reached


def test_a_fork_is_a_fork_on_a_network_that_signs_with_a_key(store):
    secret = bytes(range(32))
    rivals = [messages.sign(key_of("a"), 1, b"", 1, {"type": kind}, secret) for kind in ("post", "vote")]
    assert give(store, rivals, secret) == [STORED, FORK]
