"""Every parser of ours as a fuzz target. A target may refuse its input in the parser's own way, and no other."""

import io
import shutil
import tempfile
from collections.abc import Callable
from contextlib import contextmanager, suppress
from functools import cache
from io import BytesIO
from pathlib import Path
from random import Random
from typing import NamedTuple

import zstandard

from logferry import InputError, LogferryError, Node, PeerError, records, verify
from logferry.bundles import evidence, frames
from logferry.bundles.records import End
from logferry.formats import bamboo, batches, statements, varu64
from logferry.formats.bamboo import LogKey
from logferry.formats.batches import Batch, Origin
from logferry.formats.p2panda import entries as p2panda_entries
from logferry.formats.p2panda import ids as p2panda_ids
from logferry.formats.p2panda import operations
from logferry.formats.ssb import bipf, graph, messages
from logferry.formats.topics import LogName
from logferry.formats.varu64 import Malformed
from logferry.lake import manifests
from logferry.node.home import keyfiles
from logferry.node.home.address import Address
from logferry.node.home.config import Config
from logferry.node.home.ticket import Ticket
from logferry.node.ssb.addresses import parse_invite
from logferry.protocols.bamboo.lzfoo import Compressor, Decompressor
from logferry.protocols.gossip.gossiper import Gossiper
from logferry.protocols.p2panda import codec
from logferry.protocols.p2panda import messages as m
from logferry.protocols.p2panda.stream import MessageReader
from logferry.records.roster import read_roster

from support.logs import key_of, numbered, signed_log
from support.p2panda import Replica, line_of
from support.ssb import contact, feed
from support.stations import Cron

CUT = b"\xfe\xfd\xfc"  # parts an input into packets


class Target(NamedTuple):
    feed: Callable[[bytes], object]
    seeds: Callable[[], list[bytes]]


TARGETS: dict[str, Target] = {}


def target(seeds):
    def register(function):
        TARGETS[function.__name__] = Target(function, seeds)
        return function

    return register


@cache
def _scratch():
    return tempfile.TemporaryDirectory()


def saved(data, name="input"):
    path = Path(_scratch().name, name)
    path.write_bytes(data)
    return path


@cache
def _empty_home():
    with Node(path := Path(_scratch().name, "empty")):
        return path


@contextmanager
def new_node():
    shutil.rmtree(path := Path(_scratch().name, "home"), ignore_errors=True)
    with Node(shutil.copytree(_empty_home(), path)) as node:
        yield node


def documents():
    writer = Replica("writer")
    schema = writer.define(title="str", n="int", x="float")
    writer.update(writer.create(schema, title="a", n=1, x=0.5), n=2)
    return writer.records()


def posts():
    return feed("ann", [contact("bob"), {"type": "post", "n": [0.5, -1, 1e21, None, True], "é": "🌱\n"}])


@target(lambda: [entry.encoded for entry in signed_log(numbered(13), ended=True)])
def bamboo_entry(data):
    with suppress(Malformed):
        value, end = varu64.decode(data, canonical=True)
        assert varu64.encode(value) == data[:end]
    for decode in (bamboo.decode, p2panda_entries.decode):
        with suppress(Malformed):
            entry = decode(data)
            assert entry.encoded == data and all(0 < seq < entry.seq for seq in entry.links())


@target(lambda: [b"\x00\x90" + Compressor(65535).compress([b"abc" * 48])[0]])
def lzfoo(data):
    decompressor = Decompressor(4096)
    with suppress(PeerError):
        for packet in data.split(CUT):
            size = int.from_bytes(packet[:2])
            assert len(decompressor.decompress(packet[2:], size)) == size


@target(lambda: [record.payload for record in documents()])
def p2panda_operation(data):
    with suppress(Malformed):
        p2panda_ids.parse_schema_id(data.decode("latin-1"))
    try:
        operation = operations.decode(data)
    except Malformed:
        return
    assert repr(operations.decode(operations.encode(operation))) == repr(operation)


def _p2panda_messages():
    record = documents()[-1]
    schemas = (record.operation.schema_id,)
    said = [
        m.Announce(1, schemas),
        m.SyncRequest(0, 1, schemas),
        m.Have(0, [(record.entry.author, 1, 2)]),
        m.Entry(0, record.entry.encoded, record.payload),
        m.EmptySet(0, True),
        m.SyncDone(0, False),
    ]
    return [b"".join(map(codec.encode, said))]


@target(_p2panda_messages)
def p2panda_stream(data):
    reader = MessageReader()
    with suppress(PeerError):
        for packet in data.split(CUT):
            list(reader.receive(packet))


def _gossiper(port, seeds=()):
    address = f"127.0.0.1:{port}"
    return Gossiper(address, 1, Random(0), 0, seeds=seeds, key=key_of(address), dial_address=address)


def _gossip_heard():
    pair, heard = [_gossiper(1, ["127.0.0.1:2"]), _gossiper(2)], []
    for step in range(12):
        speaker, hearer = pair[step % 2], pair[1 - step % 2]
        speaker.tick(step)
        for _, datagram in speaker.take_datagrams():
            hearer.receive(datagram, f"127.0.0.1:{1 + step % 2}", step)
            heard += [] if step % 2 else [datagram]
    return [CUT.join(heard), *heard]


@target(_gossip_heard)
def gossip(data):
    gossiper = _gossiper(2)
    for now, datagram in enumerate(data.split(CUT)[:20]):
        gossiper.receive(datagram, "127.0.0.1:1", now)
        gossiper.tick(now)
        gossiper.take_events()
        assert all(len(sent) <= 1500 for _, sent in gossiper.take_datagrams())


@target(lambda: [message.encoded for message in posts()])
def ssb_message(data):
    try:
        message = messages.decode(data)
    except InputError:
        return
    assert messages.decode(message.encoded).hash == message.hash
    message.is_signed()
    graph.contact_of(message.content)


_BIPF = b"\xa5\x01\x08a\x22\x01\0\0\0\x08b\x44\x06\x0e\x01\x08x\x10yz\x00"


@target(lambda: [_BIPF])
def ssb_bipf(data):
    with suppress(InputError):
        bipf.decode(data)


def _archives():
    lines, log = [b'{"key":"","value":%s}' % message.encoded for message in posts()], b""
    for line in lines:
        size = len(line).to_bytes(4)
        log += size + line + size + (len(log) + len(line) + 12).to_bytes(4)
    return [b"\n".join(lines), log, len(_BIPF).to_bytes(2, "little") + _BIPF]


def _import(data, format):
    with new_node() as node, suppress(InputError):
        node.import_file(saved(data), format=format)


@target(_archives)
def ssb_archive(data):
    _import(data, "ssb")


@target(lambda: ["\n".join(map(line_of, documents())).encode()])
def p2panda_lines(data):
    _import(data, "p2panda")


def _written(write):
    with new_node() as node:
        node.log("readings").extend(numbered(4))
        node.publish({"type": "post"})
        node.define_schema("note", {"title": "str"})
        write(node, path := saved(b"", "written"))
    return path.read_bytes()


def _bundles():
    whole = _written(lambda node, path: node.bundle(path))
    return [
        whole,
        CUT + CUT.join(bytes([frame.kind]) + frame.body for frame in frames.read(io.BytesIO(whole))),
    ]


def _batches():
    alike = [b'{"n":%d,"word":"w"}' % n for n in range(6)]
    made = [Batch(alike), Batch([*alike, b"", b"x"]), Batch([b"a,b", b"c"], Origin(bytes(12), [5, 9]), True)]
    packed = list(map(batches.pack, made))
    return packed + [CUT + each[:2] + zstandard.decompress(each[2:]) for each in packed[:2]]


@target(_batches)
def batch(data):
    if data.startswith(CUT):  # compressed here, or few mutations would get past that
        data = data[len(CUT) :][:2] + zstandard.compress(data[len(CUT) + 2 :])
    log = LogKey(bytes(32), 0)
    with suppress(Malformed):
        opened = batches.open_batch(log, 1, payload := batches.mark(log, 1) + data)
        assert (
            batches.fits(opened.records) and len(opened.records) == batches.head_of(log, 1, payload).records
        )


@target(_bundles)
def bundle(data):
    if data.startswith(CUT):  # framed here, or the checksums would stop every mutation at the door
        data = b"".join(frames.encode(packet[0], packet[1:]) for packet in data.split(CUT) if packet)
    _import(data, "bundle")


@target(lambda: [_written(lambda node, path: node.prove("readings", 4, path))])
def proof(data):
    result = verify(saved(data))
    assert not result or result.payload in (None, b"record 4")


def _evidence():
    name, payloads = LogName(key_of("alice").public, "readings"), numbered(2)
    parts = [evidence.About("true", "0" * 32), evidence.Run(name, 1, 2)]
    for entry, payload in zip(signed_log(payloads), payloads, strict=True):
        parts += evidence.carried(name, entry, [payload])
    evidence.write(file := BytesIO(), [*parts, End()])
    file.seek(len(evidence.MAGIC) + 1)
    return [CUT.join(bytes([frame.kind]) + frame.body for frame in frames.read(file))]


@target(_evidence)
def evidence_file(data):
    framed = (frames.encode(packet[0], packet[1:]) for packet in data.split(CUT) if packet)
    assert verify(saved(b"".join([evidence.MAGIC, b"\1", *framed]))).records <= 2


def _manifests():
    span = manifests.Span(key_of("alice").public.hex(), 0, 1, 9)
    segment = manifests.Segment("readings", "a" * 64, 9, 0, [span])
    manifest = manifests.Manifest(
        key_of("hub").public.hex(), "0" * 16, 1, [], [segment], {"readings": [span]}
    )
    return [manifests.sign(manifest, key_of("hub"))[1].splitlines()[0]]


@target(_manifests)
def manifest(data):
    class Lake:
        def read(self, *_):
            signature = key_of("hub").sign(manifests._CONTEXT + data)
            return b'%s\n{"signature":"%s"}\n' % (data, signature.hex().encode())

    with suppress(manifests.BadManifest):
        manifests.load(Lake(), f"manifests/{key_of('hub').public.hex()}/")


def _statements():
    heads = (statements.Head("bamboo", 1, "readings", 2, bytes(64)),)
    key = key_of("alice").public
    said = statements.Checkpoint(1, heads), statements.Block(2, key, heads), statements.Unblock(3, key)
    return list(map(statements.encode, said))


@target(_statements)
def statement(data):
    statements.decode(data)


def _settings():
    ticket = Ticket(bytes(32), bytes(32), (Address.parse("[::1]:7"),))
    invite = f"localhost:8008:@{'A' * 43}=.ed25519~{'A' * 43}="
    texts = [ticket.encode(), invite, f"net:localhost:8008~shs:{'A' * 43}=", '{"private": "AAAA.ed25519"}']
    return [Config(bytes(32), (ticket,)).encode(), keyfiles.encode(bytes(32)), *map(str.encode, texts)]


@target(_settings)
def settings(data):
    for parse in (Ticket.parse, Address.parse, parse_invite):
        with suppress(LogferryError):
            parse(data.decode(errors="surrogateescape"))
    for load in (Config.load, keyfiles.read_any):
        with suppress(LogferryError):
            load(saved(data))


def _read_records(data, name):
    """Whole, as a file that grows, and from a pipe."""
    options = records.Options(format=records.options.EXTENSIONS[Path(name).suffix])
    with suppress(InputError), records.read_file(saved(data, name), options) as source:
        assert len(list(source)) == source.total
    with suppress(InputError):
        cron = Cron(saved(b"", name))
        for size in (len(data) // 2, len(data)):
            saved(data[:size], name)
            cron.take()
    with suppress(InputError), saved(data, name).open("rb") as pipe:
        list(records.read_pipe(pipe, options, lambda note: None))


_TABLES = [
    b'time,celsius,note\n2024-01-02 03:04,21.5,"a,""b"""\n2024-01-03 03:04,-1e3,\n',
    b"\xef\xbb\xbfsep=;\r\nSite 4\r\n\r\nday;mm;ok\r\n31.01.2024;1.234,5;TRUE\r\n;;\r\n",
]


@target(lambda: _TABLES)
def csv(data):
    _read_records(data, "input.csv")


@target(lambda: [f"Fleet\nName;KEY;from;until\na;{'ab' * 32};31.1.2024;2024-02-01T10:00Z\n".encode()])
def roster(data):
    with suppress(InputError):
        read_roster(saved(data, "roster.csv"))


@target(lambda: [b'{"a": 1}\r\n\n[2, 1e400, "\\ud800"]\n', b'[\n {"a": {"b": null}},\n {"a": 2}\n]'])
def json_and_lines(data):
    for name in ("input.jsonl", "input.json", "input.txt"):
        _read_records(data, name)
