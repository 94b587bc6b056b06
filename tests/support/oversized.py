"""Input past each limit. Run as a script, it feeds all of it under a memory cap, and prints what each came to."""

import gc
import json
import resource
import struct
import sys
from pathlib import Path

import cbor2

from logferry import LogferryError, Node, records, verify
from logferry.formats import varu64
from logferry.formats.p2panda import operations
from logferry.formats.ssb import bipf
from logferry.formats.ssb import messages as ssb_messages
from logferry.formats.varu64 import Malformed
from logferry.mesh import messages
from logferry.node.home import keyfiles
from logferry.node.home.ticket import Ticket
from logferry.protocols import bymux
from logferry.protocols.bamboo.lzfoo import Decompressor
from logferry.protocols.p2panda import codec, stream
from logferry.protocols.ssb.muxrpc import Rpc
from logferry.records.roster import read_roster

ROOM = 128 << 20  # beyond what the process has when it starts on them
HUGE = 2 * ROOM
FOLDER = Path(sys.argv[-1])


def saved(name, start, size=0):
    """Zeros follow up to `size`, which take no room on the disk."""
    with (path := FOLDER / name).open("wb") as file:
        file.write(start)
        file.truncate(max(size, len(start)))
    return path


def read(name, start, size=0):
    with records.read_file(saved(name, start, size), records.Options()) as source:
        return f"read {len(list(source))}"


def piped(format):
    with saved("pipe", b"a\n" * (format == "csv") + b"x" * (17 << 20), HUGE).open("rb") as pipe:
        return f"read {len(list(records.read_pipe(pipe, records.Options(format=format), print)))}"


def note(body, length=None):
    return list(messages.MessageReader().receive(varu64.encode(length or len(body)) + body))


def p2panda(data):
    return list(stream.MessageReader().receive(data))


def rpc(size, body=b""):
    return list(Rpc().receive(struct.pack(">BIi", 10, size, 1) + body))


def imported(format, start, size=0):
    with Node(FOLDER / "home") as node:
        return node.import_file(saved("import", start, size), format=format)


def wide(name):
    return b"".join(name % n for n in range(5000)) * 200 + b"\n1\n"


def nested(levels):
    return b"[" * levels + b"]" * levels


_HUGE_BYTES = b"\x5a" + HUGE.to_bytes(4)
_KEY = bytes(32)

# Each with words that its refusal must have.
CASES = {
    "a line": ("16 MiB", lambda: read("a.txt", b"x" * 9000, HUGE)),
    "a JSON line": ("16 MiB", lambda: read("a.jsonl", b'{"a": "' + b"x" * 9000, HUGE)),
    "a JSON file": ("16 MiB", lambda: read("a.json", b"[\n" + (b"1," * 500 + b"\n") * 17_000, HUGE)),
    "a CSV row": ("16 MiB", lambda: read("a.csv", b'a,b\n1,"' + (b"x" * 999 + b"\n") * 17_000, HUGE)),
    "a piped line": ("16 MiB", lambda: piped("lines")),
    "a piped row": ("16 MiB", lambda: piped("csv")),
    "nesting in a record": ("64 levels", lambda: read("a.jsonl", nested(1_000_000))),
    "columns": ("4096 columns", lambda: read("a.csv", wide(b"c%d,"))),
    "quoted columns": ("4096 columns", lambda: read("a.csv", wide(b'"c%d",'))),
    "a column's name": ("1024 characters", lambda: read("a.csv", b"a," + b"b" * 100_000 + b"\n1,2\n")),
    "a roster": ("16 MiB", lambda: read_roster(saved("roster.csv", b"key\n", HUGE))),
    "a key file": ("is not a home's `key`", lambda: keyfiles.read_any(saved("secret", b"{", HUGE))),
    "a ticket": ("not a ticket", lambda: Ticket.parse("a" * 1_000_000)),
    "a note": ("limit is 65536", lambda: note(b"\x82\x18\x45" + _HUGE_BYTES + bytes(20), HUGE)),
    "a note's string": ("malformed", lambda: note(b"\x82\x18\x45" + _HUGE_BYTES)),
    "a note's array": ("malformed", lambda: note(b"\x82\x18\x45\x9a" + HUGE.to_bytes(4))),
    "a note's nesting": ("malformed", lambda: note(b"\x81" * 60_000 + b"\0")),
    "scopes": ("list of scopes", lambda: note(cbor2.dumps([65, [[f"t{n}", None] for n in range(257)], []]))),
    "heads": ("malformed", lambda: note(cbor2.dumps([66, [[_KEY, "t", 0, b"", 0, 0, 0, 0, None, 0]] * 257]))),
    "a write without credit": (
        "beyond-credit",
        lambda: bymux.Mux(False, {0: 9}).receive(b"\x23\0" + HUGE.to_bytes(8)),
    ),
    "a compressed packet": ("limit of 1048576", lambda: Decompressor(65535).decompress(b"\0a", HUGE)),
    "a p2panda message": ("more than 1048576", lambda: p2panda(b"\x84\x02\0" + _HUGE_BYTES)),
    "a Have": ("more than 67108864", lambda: p2panda(bytes([0x83, codec.HAVE, 0, 0x9A]) + HUGE.to_bytes(4))),
    "a p2panda message's nesting": ("8 deep", lambda: p2panda(b"\x83\x02" + b"\x81" * 100_000)),
    "schemas": (
        "limit is 4096",
        lambda: p2panda(cbor2.dumps([0, 1, 1, [f"s{n}_0020{'0' * 64}" for n in range(4097)]])),
    ),
    "an operation": ("limit is 1048320", lambda: operations.decode(bytes(2 << 20))),
    "an operation's nesting": ("depth (8)", lambda: operations.decode(b"\x81" * 1_000_000)),
    "an SSB message": ("limit is 65536", lambda: ssb_messages.decode(bytes(1 << 20))),
    "an SSB message's nesting": ("Invalid", lambda: ssb_messages.decode(nested(30_000))),
    "a BIPF value": ("not BIPF", lambda: bipf.decode(b"\xf8\xff\xff\xff\x0f")),
    "an RPC frame": ("limit is 8388608", lambda: rpc(HUGE)),
    "an RPC call": ("up to 65536", lambda: rpc(1 << 20, nested(1 << 19))),
    "an SSB archive's line": (
        "longer than 256 KiB",
        lambda: imported("ssb", b'{"key":"' + b"x" * 9000, HUGE),
    ),
    "a p2panda file's line": (
        "longer than 16 MiB",
        lambda: imported("p2panda", b'{"entry":"' + b"x" * 9000, HUGE),
    ),
    "a bundle": ("not a bundle", lambda: imported("bundle", b"x", HUGE)),
    "a proof": ("valid=False", lambda: verify(saved("proof", b"x", HUGE))),
}


def main():
    Node(FOLDER / "home").close()
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + ROOM, used + ROOM))
    for name, (_, feed) in CASES.items():
        gc.collect()  # a refusal's traceback holds the input of the case before
        try:
            said = feed()
        except (LogferryError, Malformed, MemoryError) as error:
            said = f"{type(error).__name__}: {error}"
        print(json.dumps([name, str(said)]), flush=True)


if __name__ == "__main__":
    main()
