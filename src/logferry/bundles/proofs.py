"""The proof of one entry: its lower pool and its payload. Checking it needs nothing else."""

from dataclasses import dataclass, field
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from logferry.bundles import files, frames, names, payloads
from logferry.errors import HomeError, InputError
from logferry.formats import bamboo, batches, varu64
from logferry.formats.bamboo import HASH_BYTES, Entry
from logferry.formats.keys import KEY_BYTES, SIGNATURE_BYTES
from logferry.formats.lipmaa import lower_pool
from logferry.formats.scopes import Scope
from logferry.formats.topics import LogName
from logferry.formats.varu64 import Malformed
from logferry.replica.branches import standing
from logferry.store import Store
from logferry.store.entries import Stored
from logferry.store.logs import StoredLog
from logferry.store.presence import Presence

VERSION = 1
MAGIC = b"logferry proof\n"
MAX_RETURNED_BYTES = 16 << 20

_HEAD_BYTES = 64 << 10  # the longest lower pool has fewer than 128 entries


class NotHeld(InputError):
    """What is to be proved may be elsewhere."""


@dataclass(frozen=True, kw_only=True)
class Proof:
    """What a proof shows. If it is not valid, only `problem` is set."""

    valid: bool
    problem: str | None = None
    author: str | None = None
    topic: str | None = None
    generation: int | None = None
    seq: int | None = None
    hash: str | None = None
    size: int | None = None
    has_payload: bool = False
    records: int | None = None
    """How many its payload holds, which for a batch is all of them."""
    payload: bytes | None = field(default=None, repr=False)
    """Up to 16 MiB. Whatever its size, a payload is the last `size` bytes of the file."""

    def __bool__(self) -> bool:
        return self.valid


def write_proof(
    store: Store,
    path: Path,
    owner: bytes,
    scope: Scope,
    generation: int | None,
    seq: int,
    branch: int | None,
    allow_bare: bool,
) -> Proof:
    with store.snapshot():
        log = _log_with(store, owner, scope, generation, seq)
        pool = _pool(store, log, _entry_on(store, owner, log, seq, branch))
    head = MAGIC + varu64.encode(VERSION) + names.encode(log.name) + log.name.author + varu64.encode(seq)
    has_payload = pool[-1].payload is not None or pool[-1].size == 0
    if not (has_payload or allow_bare):
        is_forgotten = pool[-1].presence in (Presence.FORGOTTEN, Presence.UNSEEN)
        raise (InputError if is_forgotten else NotHeld)(
            f"the payload of entry {seq} of {log.name} is {'forgotten' if is_forgotten else 'not in this home'}, "
            "so no proof was written; --allow-bare proves the entry alone"
        )
    with files.replacing(path, "proof", MAGIC) as file:
        file.write(
            head + b"".join(_encode_member(bamboo.decode(row.encoded)) for row in pool) + bytes([has_payload])
        )
        file.writelines(data for _, data in payloads.pieces(pool[-1]))
        file.seek(0)
        if not (proof := verify_proof(file, None)):
            raise HomeError(f"the home's copy of {log.name} is damaged: {proof.problem}")
    return proof


def _log_with(store: Store, owner: bytes, scope: Scope, generation: int | None, seq: int) -> StoredLog:
    logs = store.logs.within(scope)
    logs = [log for log in logs if log.name.author == owner] or logs
    if len({log.name.author for log in logs}) > 1:
        raise InputError(f"several authors write to {scope.topic}: name one; `logferry status` lists them")
    logs = [log for log in logs if generation in (None, log.name.generation)]
    log = next((log for log in reversed(logs) if store.branches.at(log.name.key, [seq])), None)
    if log is None:
        raise NotHeld(f"this node does not hold entry {seq} of {scope}")
    if log.checked(seq) < seq:
        raise InputError(
            f"entry {log.unchecked} of {log.name} is provisional, so entry {seq} cannot be proved"
        )
    return log


def _entry_on(store: Store, owner: bytes, log: StoredLog, seq: int, branch: int | None) -> Entry:
    held = {
        each.branch if log.is_disputed(seq) else 0: entry
        for each, last in standing(store, owner, log)
        if seq <= last and (entry := store.entries.get(each.id, seq))
    }
    if branch is None and len(held) > 1:
        raise InputError(
            f"{log.name} has forked, and has an entry {seq} on each of the branches {', '.join(map(str, held))}: "
            "name one with --branch"
        )
    if (chosen := next(iter(held.values()), None) if branch is None else held.get(branch)) is None:
        raise InputError(f"this node does not hold entry {seq} of {log.name} on that branch")
    return chosen


def _pool(store: Store, log: StoredLog, entry: Entry) -> list[Stored]:
    """By the links, since a number may name several entries."""
    pool, links = [], {entry.seq: entry.hash}
    for seq in reversed(lower_pool(entry.seq)):
        if (found := store.branches.find(log.name.key, seq, links[seq])) is None:
            raise InputError(
                f"entry {entry.seq} of {log.name} rests on entry {seq}, which this node does not hold"
            )
        pool += store.entries.page(found[0], seq, seq)
        links = found[1].links()
    return pool[::-1]


def verify_proof(file: BinaryIO, author: bytes | None) -> Proof:
    head = file.read(_HEAD_BYTES)
    try:
        name, entry, at = _read_pool(head)
        if author not in (None, name.author):
            raise Malformed(f"it is signed by another author, {name.author.hex()}")
        has_payload, at = varu64.decode(head, at, canonical=True)
        if has_payload > 1 or not (has_payload or (entry.size and at == len(head))):
            raise Malformed("it is damaged after its last entry")
        payload = _read_payload(entry, head[at:], file) if has_payload else None
        batch = batches.head_of(entry.log, entry.seq, head[at:])
    except Malformed as error:
        return Proof(valid=False, problem=str(error))
    return Proof(
        valid=True,
        author=name.author.hex(),
        topic=name.topic,
        generation=name.generation,
        seq=entry.seq,
        hash=entry.hash.hex(),
        size=entry.size,
        has_payload=bool(has_payload),
        records=batch.records if batch else 1 if has_payload else None,
        payload=payload,
    )


def _read_pool(head: bytes) -> tuple[LogName, Entry, int]:
    if head.startswith(frames.FRAME_START):
        raise Malformed("it is a bundle, which `logferry import` reads")
    if not head.startswith(MAGIC):
        raise Malformed("it does not begin as a proof or evidence does")
    version, at = varu64.decode(head, len(MAGIC), canonical=True)
    if version != VERSION:
        raise Malformed(f"it claims format {version}, and this logferry reads format {VERSION}")
    topic, generation, at = names.read(head, at)
    name = LogName(head[at : at + KEY_BYTES], topic, generation)
    seq, at = varu64.decode(head, at + KEY_BYTES, canonical=True)
    if seq == 0:
        raise Malformed("it names entry 0")
    entry = None
    for member in lower_pool(seq):
        if entry and entry.is_end:
            raise Malformed(f"entry {member} follows the end of its log")
        entry, at = _read_member(head, at, name, member, entry)
        if not entry.is_signed():
            raise Malformed(f"the signature of entry {member} is wrong")
    assert entry is not None
    return name, entry, at


def _encode_member(entry: Entry) -> bytes:
    """Only what the reader cannot work out. The signature covers the rest, so it checks the link too."""
    backlink = entry.backlink if entry.lipmaa_link and entry.backlink else b""
    return bytes([entry.is_end]) + varu64.encode(entry.size) + backlink + entry.payload_hash + entry.signature


def _read_member(head: bytes, at: int, name: LogName, seq: int, previous: Entry | None) -> tuple[Entry, int]:
    tag, at = varu64.decode(head, at, canonical=True)
    size, at = varu64.decode(head, at, canonical=True)
    hash_at = at + HASH_BYTES * bamboo.has_lipmaa_link(seq)
    signature_at = hash_at + HASH_BYTES
    end = signature_at + SIGNATURE_BYTES
    if tag > 1 or end > len(head):
        raise Malformed(f"entry {seq} is damaged or cut off")

    def hash_of(target: int) -> bytes:
        return previous.hash if previous and target == previous.seq else head[at:hash_at]

    payload_hash, signature = head[hash_at:signature_at], head[signature_at:end]
    return bamboo.assemble(name.key, seq, hash_of, size, payload_hash, bool(tag), lambda _: signature), end


def _read_payload(entry: Entry, start: bytes, file: BinaryIO) -> bytes | None:
    running, kept, length = bamboo.hasher(), BytesIO(), 0
    for data in chain([start], iter(lambda: file.read(_HEAD_BYTES), b"")):
        length += len(data)
        if length > entry.size:
            raise Malformed("bytes follow its payload")
        running.update(data)
        if entry.size <= MAX_RETURNED_BYTES:
            kept.write(data)
    if length < entry.size:
        raise Malformed("its payload is cut off")
    if running.digest() != entry.payload_hash:
        raise Malformed("its payload does not match its hash")
    return kept.getvalue() if entry.size <= MAX_RETURNED_BYTES else None
