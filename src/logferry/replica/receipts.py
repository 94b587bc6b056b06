"""A node's word on what it holds, when it comes by hand: making one, and judging whether it is still news."""

from itertools import islice
from typing import NamedTuple

from logferry.formats.topics import LogName
from logferry.replica import handovers, strands
from logferry.replica.acknowledgements import Acknowledgement, holding_of, missed_spans, witness
from logferry.replica.strands import Word
from logferry.store import Store
from logferry.store.logs import StoredLog

HASH_BYTES = 32
MAX_STRANDS = 1024  # of one log


class Line(NamedTuple):
    name: LogName
    said: Acknowledgement
    top: int
    is_followed: bool
    strands: tuple[Word, ...] = ()


class Receipt(NamedTuple):
    writer: bytes
    serial: int  # its time, or more, so that it rises even where the writer's clock has gone back
    time_us: int
    has_all_topics: bool
    has_entries: bool  # whether its bundle was to carry any
    passed_on: tuple[str, ...]
    lines: list[Line]


def next_serial(store: Store, now_us: int) -> int:
    """Inside the caller's transaction."""
    store.own.receipt_serial.set(serial := max(now_us, store.own.receipt_serial.get() + 1))
    return serial


def line_of(store: Store, owner: bytes, log: StoredLog) -> Line:
    heights = log.served(log.height), log.served(log.complete)
    said = Acknowledgement(log.head[:HASH_BYTES], *heights, missed_spans(store, log))
    is_followed = log.name.author == owner or store.interests.follow_of(log.name) is not None
    held = islice(strands.strands_of(store, owner, log), MAX_STRANDS)
    words = (
        *(strands.word_on(store, log, each) for each in held),
        *islice(strands.acknowledging(store, log), 64),
    )
    return Line(log.name, said, log.served(log.top), is_followed, words)


def record(store: Store, owner: bytes, receipt: Receipt, now_us: int) -> bool:
    """Inside the caller's transaction. False if its writer has been heard since, and may hold less by now."""
    writer, peers = receipt.writer, store.peers
    seen_us, linked_us, serial = peers.contact(writer)
    if receipt.serial < serial and _is_wrong(serial, receipt.serial, now_us):
        serial, linked_us = (
            0,
            max(linked_us, seen_us),
        )  # its writer has been restored, and its clock put right
    if receipt.serial < serial or (
        receipt.time_us < linked_us and not _is_wrong(linked_us, receipt.time_us, now_us)
    ):
        return False
    if receipt.serial == serial and seen_us == linked_us:
        return False  # it was taken before that link, whatever its date
    if receipt.has_all_topics:
        peers.clear(writer)
        store.branches.clear_peer(writer)
    logs = ((store.logs.get(line.name.key), line.said) for line in receipt.lines)
    holdings = [
        witness(store, writer, log, holding_of(store, log, said, writer)) for log, said in logs if log
    ]
    time_us = seen_us if receipt.serial == serial else min(receipt.time_us, now_us)
    peers.record(writer, holdings, time_us, receipt.passed_on, receipt.serial)
    for line in receipt.lines:
        if line.strands and (log := store.logs.get(line.name.key)):
            strands.note(store, writer, log, line.strands)
    handovers.heard_from(store, owner, writer)
    return True


def _is_wrong(stored_us: int, offered_us: int, now_us: int) -> bool:
    """Whether a stored time came from a clock that ran ahead. If the offered one is near it, ours is behind."""
    return stored_us > now_us and offered_us - now_us < stored_us - offered_us
