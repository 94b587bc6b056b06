import json
import os
import random
import signal
import struct
import subprocess
import sys
import threading

import pytest

from logferry import InputError, Node, UsageError
from logferry.bundles import cargo, ssb_import
from logferry.formats.ssb import bipf, ids
from logferry.formats.ssb.canonical import Invalid

from support.commands import Cli
from support.logs import key_of
from support.needs import public_file
from support.ssb import feed
from support.ssb_peers import js_peer

ANN, BOB = feed("ann", 40), feed("bob", 40)
ANN_ID, BOB_ID = (ids.feed_id(key_of(name).public) for name in ("ann", "bob"))
BOTH = [message for pair in zip(ANN, BOB, strict=True) for message in pair]


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path / "home") as opened:
        yield opened


@pytest.fixture
def small_groups(monkeypatch):
    monkeypatch.setattr(cargo, "TRANSACTION_BYTES", 4000)
    monkeypatch.setattr(ssb_import, "_EARLY_AT_ONCE", 7)


def as_lines(messages):
    return b"".join(getattr(message, "encoded", message) + b"\n" for message in messages)


def enveloped(message, **more):
    return json.dumps({"key": message.id, "value": json.loads(message.encoded), **more}).encode()


def altered(message):
    return message.encoded.replace(b'"post"', b'"pest"')


def imported(node, tmp_path, data, **options):
    (tmp_path / "archive").write_bytes(data)
    return node.import_file(tmp_path / "archive", format="ssb", **options)


def counts(result):
    return result.stored, result.duplicate, result.invalid, result.skipped


def held(node, *authors):
    return [record.hash for author in authors or (ANN_ID, BOB_ID) for record in node.read(author=author)]


def ids_of(messages):
    return [message.id for message in messages]


def expected_records():
    return list(map(json.loads, public_file("vectors/ssb/log-expected.jsonl").read_text().splitlines()))


@pytest.mark.parametrize(("name", "stored"), [("log.offset", 145), ("log.bipf", 144)])
def test_the_logs_of_both_javascript_stores(node, tmp_path, name, stored):
    kept = [r for r in expected_records() if not r.get("deleted")]
    lost = [r for r in kept if r.get("damaged_in_bipf") and name == "log.bipf"]
    result = imported(node, tmp_path, public_file(f"vectors/ssb/{name}").read_bytes())
    assert counts(result) == (stored, 0, len(lost), 2)
    assert sorted(held(node, *{r["author"] for r in kept})) == sorted(r["id"] for r in kept if r not in lost)
    for record, problem in zip(lost, result.problems, strict=True):
        assert f"message {record['sequence']} of {record['author']}: it was altered" in problem


@pytest.mark.parametrize(("stack", "log"), [("flume", "flume/log.offset"), ("db2", "db2/log.bipf")])
def test_a_log_that_javascript_has_just_written(node, tmp_path, stack, log):
    numbers = {
        "n": [0.5, -1, 2**31, 1e21, None, True]
    }  # nested: ssb-db's link index dies on a null higher up
    odd = feed("cat", [{"type": "odd", "deep": numbers, "7": {}, "é": "🌱" * 900}])
    with js_peer(tmp_path / "js", stack) as peer:
        peer.load([*BOTH, *odd], tmp_path)
        peer("wait", total=81)
        peer("stop")
        peer._process.wait()
    assert counts(node.import_file(tmp_path / "js" / log, format="ssb")) == (81, 0, 0, 0)
    assert held(node, ANN_ID, BOB_ID, ids.feed_id(odd[0].author)) == ids_of(ANN + BOB + odd)


@pytest.mark.parametrize("name", ["log.offset", "log.bipf"])
def test_a_torn_tail_is_named_and_the_whole_file_completes_it(node, tmp_path, name):
    data = public_file(f"vectors/ssb/{name}").read_bytes()
    torn = imported(node, tmp_path, data[:50_000])
    assert torn.stored > 20 and "to 49,999: " in torn.problems[-1]
    whole = imported(node, tmp_path, data)
    assert whole.duplicate == torn.stored and whole.stored + whole.duplicate in (144, 145)


def test_a_damaged_frame_costs_only_its_own_feed(node, tmp_path):
    data, starts = b"", []
    for record in map(enveloped, BOTH):
        starts.append(len(data))
        size = struct.pack(">I", len(record))
        data += size + record + size + struct.pack(">I", len(data) + len(record) + 12)
    result = imported(node, tmp_path, data[: starts[20]] + b"\x7f" + data[starts[20] + 1 :])
    assert held(node) == ids_of(ANN[:10] + BOB)
    assert result.problems[0] == f"bytes {starts[20]:,} to {starts[21] - 1:,}: they are no whole record"
    assert result.problems[1].startswith(f"29 messages of {ANN_ID}: each needs message 11")


def test_no_bytes_make_bipf_fail_otherwise_than_as_invalid():
    data, noise = public_file("vectors/ssb/log.bipf").read_bytes(), random.Random(1)
    record, refused = data[2 : 2 + int.from_bytes(data[:2], "little")], 0
    for _ in range(3000):
        at = noise.randrange(len(record))
        try:
            bipf.decode(record[:at] + noise.randbytes(1) + record[at + 1 :])
        except Invalid:
            refused += 1
    assert refused > 500


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r", b"\n\n"])
def test_lines_bare_or_with_keys_and_in_any_order(node, tmp_path, small_groups, end):
    records = [message.encoded for message in ANN] + [enveloped(message, timestamp=1) for message in BOB]
    random.Random(1).shuffle(records)
    assert counts(imported(node, tmp_path, b"\xef\xbb\xbf" + end.join(records + records[:3]))) == (
        80,
        3,
        0,
        0,
    )
    assert held(node) == ids_of(ANN + BOB)


def test_a_bad_message_costs_its_own_feed_from_there(node, tmp_path):
    lines = [*BOTH[:8], altered(ANN[4]), b"{oops", b"x" * 600_000, *BOTH[9:]]
    result = imported(node, tmp_path, as_lines(lines))
    assert counts(result) == (44, 0, 38, 0) and held(node) == ids_of(ANN[:4] + BOB)
    assert result.problems[0] == f"line 9, message 5 of {ANN_ID}: its signature is wrong"
    assert result.problems[1].startswith("line 10: it is not JSON")
    assert result.problems[2] == "line 11: it is longer than 256 KiB"
    assert result.problems[3].startswith(f"35 messages of {ANN_ID}")


def test_other_formats_and_lone_messages_fetched_out_of_order_are_skipped(node, tmp_path):
    other = b'{"key":"ssb:message/bendybutt-v1/x","value":{"author":"ssb:feed/bendybutt-v1/y"}}'
    lines = [other, enveloped(BOB[9], ooo=True), enveloped(ANN[1], ooo=True), ANN[0]]
    result = imported(node, tmp_path, as_lines(lines))
    assert counts(result) == (2, 0, 0, 2) and not result.problems


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b" \n", "is empty"),
        (b"[%b]" % ANN[0].encoded, "JSON array"),
        (ANN[0].signed, "several lines"),
        (ANN[0].encoded.decode().encode("utf-16"), "UTF-16"),
        (b"\x1f\x8b\x08\x00", "compressed"),
    ],
    ids=range(6),
)
def test_other_files_are_refused_with_the_cause(node, tmp_path, data, cause):
    with pytest.raises(InputError, match=cause):
        imported(node, tmp_path, data)


def test_a_pipe(node, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[as_lines(BOTH)], daemon=True).start()
    assert node.import_file(pipe, format="ssb").stored == 80


_KILLED = """
import os, sys
from logferry import Node
from logferry.bundles import cargo
cargo.TRANSACTION_BYTES = 4000
def progress(done, total):
    if done > total / 2:
        os.kill(os.getpid(), 9)
Node(sys.argv[1]).import_file(sys.argv[2], format="ssb", progress=progress)
"""


def test_a_killed_import_goes_on_and_forgets_nothing(node, tmp_path, small_groups):
    data = as_lines([b"{oops", *BOB[30:], *ANN, *BOB[:30]])
    (tmp_path / "archive").write_bytes(data)
    killed = subprocess.run([sys.executable, "-c", _KILLED, tmp_path / "home", tmp_path / "archive"])
    before, seen = len(held(node)), []
    assert killed.returncode == -signal.SIGKILL and 20 < before < 40
    result = imported(node, tmp_path, data, progress=lambda *step: seen.append(step))
    assert seen[0][0] > len(data) / 2 and seen[-1] == (len(data), len(data))
    assert counts(result) == (80 - before, before, 1, 0) and result.problems[0].startswith("line 1:")
    assert held(node) == ids_of(ANN + BOB)


@pytest.mark.parametrize("change", ["mended", "follow"])
def test_an_import_starts_over_unless_it_is_the_same(node, tmp_path, small_groups, change):
    def stop(done, total):
        if done > total * 0.7:
            raise KeyboardInterrupt

    first = altered(ANN[0]) if change == "mended" else ANN[0]
    with pytest.raises(KeyboardInterrupt):
        imported(node, tmp_path, as_lines([first, *ANN[1:], *BOB]), progress=stop)
    result = imported(node, tmp_path, as_lines(ANN + BOB), follow=change == "follow")
    assert held(node) == ids_of(ANN + BOB) and result.stored + result.duplicate == 80
    with node._home.reading() as store:
        assert len(store.ssb.roots()) == (2 if change == "follow" else 0)


def test_the_command_follows_the_feeds_and_keeps_their_hops(node, tmp_path):
    node.follow(author=ANN_ID, hops=2)
    (path := tmp_path / "feeds.jsonl").write_bytes(as_lines([*BOTH, b"1"]))
    done = Cli(tmp_path / "home")("import", path, "--format", "ssb", "--follow", expect=1)
    assert done.stdout == "stored 80 entries; 0 held already, 1 invalid\n" and "line 81" in done.stderr
    with node._home.reading() as store:
        assert store.ssb.roots() == {ANN[0].author: 2, BOB[0].author: 0}
    with pytest.raises(UsageError):
        node.import_file(path, follow=True)


def test_a_bundle_carries_feeds_and_their_forks(node, tmp_path):
    rival = feed("bob", [{"type": "rival"}], after=BOB[19])
    assert imported(node, tmp_path, as_lines(BOTH + rival)).forks == (
        f"{BOB_ID} has forked, and is withheld from there on",
    )
    node.log("readings").append({"n": 1})
    written = node.bundle(tmp_path / "all")
    assert (written.entries, written.logs, written.forks) == (61, 3, 1)
    assert node.bundle(tmp_path / "some", topics="readings").entries == 1
    with Node(tmp_path / "other") as other:
        assert other.import_file(tmp_path / "all").forks
        assert held(other) == ids_of(ANN + BOB[:20]) and len(list(other.read("readings"))) == 1
        assert other.status()["forks"] == node.status()["forks"] != []


def test_a_hub_with_a_restored_key_exports_only_the_messages_that_its_lake_lacks(node, tmp_path):
    imported(node, tmp_path, as_lines(ANN))
    assert node.export(tmp_path / "lake") == 40
    with Node(tmp_path / "restored", key=tmp_path / "home/key") as restored:
        imported(restored, tmp_path, as_lines(BOTH[:-2] + ANN))
        assert restored.export(tmp_path / "lake") == 39
