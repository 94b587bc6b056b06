"""Filling nodes with chosen entries, and writing bundles from docs/spec/bundles.md rather than with our encoder."""

import zlib

from support.homes import give


def hand(node, entries, payloads=None, **options):
    """Give a node entries that someone else has signed."""
    with node._home.borrow() as store:
        return give(store, entries, payloads, **options)


def held(node, topic=None):
    return {record.seq: record.payload for record in node.read(topic)}


def frame(kind, body):
    body = body.replace(b"\xf5LFB", b"\xf5LFB\x00")
    checked = bytes([kind]) + len(body).to_bytes(4) + body
    return b"\xf5LFB\x01" + zlib.crc32(checked).to_bytes(4) + checked


NAME = b"\x08readings\x00"
START = frame(1, b"logferry bundle \x01")
END = frame(2, b"")


def entry_frames(entry, payload, name=NAME):
    return frame(4, name + entry.encoded + b"\x01") + frame(5, entry.hash[:8] + b"\x00" + payload)


def flipped(data, at, mask=0xFF):
    return data[:at] + bytes([data[at] ^ mask]) + data[at + 1 :]
