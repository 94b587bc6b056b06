"""A scripted peer for Bamboo point-2-point. Its bytes follow the specification's encodings, never our encoder."""

from hashlib import blake2b

import pytest

from logferry.errors import Violation
from logferry.formats import bamboo
from logferry.protocols.bamboo import Held, Interest, LogKey, Range, Session, events

from support.logs import key_of

AUTHOR = key_of("alice")
LOG = LogKey(AUTHOR.public, 5)
KEY = AUTHOR.public.hex()
MAX = "ff" * 9
FEEDS = ["whole", "bytewise", "leftovers", "unverified"]


def log_of(payloads, *, ended=False, log_id=5):
    entries = {}
    for seq, payload in payloads.items():
        is_end = ended and seq == len(payloads)
        entries[seq] = bamboo.sign(AUTHOR, log_id, seq, lambda n: entries[n].hash, payload, is_end=is_end)
    return entries


PAYLOADS = {seq: b"rec %02d" % seq for seq in range(1, 41)}  # six bytes each
ENTRIES = log_of(PAYLOADS)
BRANCH = log_of({1: PAYLOADS[1], 2: b"other", 3: b"branch"})


def yamf(data):
    return "0040" + blake2b(data).hexdigest()


def H(seq):
    return yamf(ENTRIES[seq].encoded)


def M(seq, *, backlink=False, entries=ENTRIES, payloads=PAYLOADS, first="80"):
    """A metadata packet, for a payload under 248 bytes."""
    link = yamf(entries[seq - 1].encoded) if backlink else ""
    return f"{first} {link} {len(payloads[seq]):02x} {yamf(payloads[seq])} {entries[seq].encoded[-64:].hex()}"


def P(seq, payloads=PAYLOADS):
    return f"08 {len(payloads[seq]):02x} {payloads[seq].hex()}"


def proposal(first="e0", number="00", start="01", lower="01", sizes=f"00 {MAX}", rest=""):
    return f"{first} {number} {KEY} 05 {start} {lower} {sizes} {rest}"


def wire(*packets):
    return bytes.fromhex(" ".join(packets))


def breaks(rule):
    return pytest.raises(Violation, check=lambda error: error.rule == rule)


class Script:
    """Talks to one of our sessions. `control` and `data` say packets to it, and return the events they cause."""

    def __init__(
        self, feed, *, proactive=False, setup=None, their_setup="00 f9ffff f9ffff", data_credit="00 01 00"
    ):
        self.session = Session(proactive, 0.0, setup, verify=feed != "unverified")
        self.request = None
        self._feed = feed
        self._unfinished = {0: b"", 1: b""}
        self._current = None
        self.first_bytes = self.session.data_to_send()
        self._wire(wire(their_setup, data_credit))  # by default, infinite

    def control(self, *packets):
        return self._say(0, packets)

    def data(self, *packets, is_cut=False):
        return self._say(1, packets, is_cut)

    def sent(self):
        """What the session has written since the last call: control bytes, data bytes."""
        data, channels = self.session.data_to_send(), [b"", b""]
        while data:
            end = 2 + (1 << (data[0] & 3))
            length = int.from_bytes(data[2:end]) if data[0] & 0xE0 == 0x20 else 0
            channels[data[1]] += data[end : end + length]
            data = data[end + length :]
        return tuple(channels)

    def accept(self, packet=None, interest=None, held=None, **shorter):
        """The script proposes, and the session confirms."""
        assert self.control(packet or proposal()) == [("Proposed",)]
        assert self.session.accept(self.request, interest or Interest(), Held((held or {}).get), **shorter)
        self.sent()
        return self

    def propose(self, span=None, interest=None, held=None):
        """The script grants one credit, and the session proposes."""
        self.control("00 01")
        self.request = self.session.propose(
            LOG, span or Range(), interest or Interest(), Held((held or {}).get)
        )
        return self.request

    def offer(self, entries=ENTRIES, payloads=PAYLOADS, through=40):
        """The session sends what it can. Returns the bytes on the data channel."""
        request = self.request
        while (item := request.next_to_send) and item.seq in entries and item.seq <= through:
            payload = payloads.get(item.seq)
            if not self.session.sender.offer(
                request, entries[item.seq], payload and payload[request.ours.offset :]
            ):
                break
        return self.sent()[1]

    def _say(self, stream, packets, is_cut=False):
        chunks = [wire(packet) for packet in packets]
        if self._feed == "bytewise":
            chunks = [bytes([byte]) for byte in b"".join(chunks)]
        elif self._feed == "leftovers":
            chunks = self._with_leftovers(stream, chunks, is_cut)
        else:
            chunks = [b"".join(chunks)]
        heard = []
        for chunk in chunks:
            self._wire(bytes([0x21, stream]) + len(chunk).to_bytes(2) + chunk)
            while event := self.session.next_event():
                self.request = event.request
                _note(heard, event)
        return heard

    def _with_leftovers(self, stream, packets, is_cut):
        """Each packet comes with the first byte of one that changes nothing: no credit, or a needless switch."""
        chunks = []
        for packet in packets:
            if stream == 1 and packet[0] in (0, 32):
                self._current = packet[1:2] if packet[0] == 0 else None
            finish = b"\0" if stream == 0 else b"" if is_cut else self._current or b""
            chunks.append(self._unfinished[stream] + packet + (b"\0" if finish else b""))
            self._unfinished[stream] = finish
        return chunks

    def _wire(self, data):
        for piece in [data[at : at + 1] for at in range(len(data))] if self._feed == "bytewise" else [data]:
            self.session.receive(piece, 0.0)


def _note(heard, event):
    match event:
        case events.Run(_, records):
            for entry, payload in records:
                heard += [("Metadata", entry), ("Payload", entry.seq, 0, payload)]
        case events.PayloadData(_, entry, offset, data):
            last = heard[-1] if heard else ()
            if last[:2] == ("Payload", entry.seq) and last[2] + len(last[3]) == offset:
                heard[-1] = (*last[:3], last[3] + data)
            else:
                heard.append(("Payload", entry.seq, offset, data))
        case _:
            heard.append((type(event).__name__, *(getattr(event, name) for name in event.__match_args__[1:])))


def whole(*numbers):
    """The events for these entries and their payloads."""
    return [event for n in numbers for event in (("Metadata", ENTRIES[n]), ("Payload", n, 0, PAYLOADS[n]))]
