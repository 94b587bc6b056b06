"""Carrying entries with no network: bundles, imports and proofs."""

import logging
import os
import shlex
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from logferry.bundles import evidence, files, proofs, ssb_import
from logferry.bundles.cargo import Cargo, ForeignCargo, Target
from logferry.bundles.importer import store_all
from logferry.bundles.mail import Mail
from logferry.bundles.p2panda_lines import read_lines
from logferry.bundles.proofs import Proof
from logferry.bundles.reader import unpack
from logferry.bundles.tally import ImportResult, Tally
from logferry.bundles.writer import BundleResult, write_bundle
from logferry.errors import InputError, UsageError
from logferry.formats.keys import parse_public_key
from logferry.formats.reading_keys import box_public
from logferry.node.home.arguments import as_int, as_optional_int, as_text
from logferry.node.home.folder import Home
from logferry.node.home.paths import typed_path
from logferry.node.home.results import Progress
from logferry.node.ops.documents import topic_or_schema
from logferry.node.ops.retain import make_room
from logferry.node.ops.selection import scope_of
from logferry.records import moments
from logferry.replica import Arrival
from logferry.replica.old_entries import remove_repeats
from logferry.replica.provisional import check_pages
from logferry.replica.readers import Keyring
from logferry.replica.receipts import Receipt, record
from logferry.store.database import DATABASE_NAME
from logferry.store.logs import MAX_SEQ

__all__ = ["BundleResult", "ImportResult", "Proof", "bundle", "import_file", "prove"]

_FORMATS = ("bundle", "p2panda", "ssb")

logger = logging.getLogger("logferry")


def bundle(
    home: Home,
    path: str | os.PathLike[str],
    topics: str | Iterable[str] | None,
    peer: str | None,
    progress: Progress | None,
    receipt_only: bool,
    plain: bool,
) -> BundleResult:
    if topics is not None:
        given = topics if isinstance(topics, Iterable) and not isinstance(topics, str | bytes) else [topics]
        topics = list(map(topic_or_schema, given))
    key = None if peer is None else parse_public_key(as_text(peer, "a peer's key"))
    with home.reading() as store:
        if key and store.access.is_blocked(home.key.public, key):
            raise UsageError("this node blocks that peer, so it makes no bundle for it")
        ring = home.keyring(store)
    is_sealed = not plain and bool(ring.newest or key)
    if not (plain or is_sealed or receipt_only):
        if ring.joined:
            raise InputError(
                "no bundle was written: this node has not learned its network's reading key yet. It does at its next "
                "sync, or from its hub's receipt or a new ticket. Until then, pass --for HUB_KEY, or --plain"
            )
        logger.warning("this home has neither joined nor invited anyone, so its own logs are not sealed")
    if is_sealed and key and box_public(key) is None:
        raise UsageError(f"{key.hex()} is no node's key; `logferry id` prints one")
    list(check_pages(home.reading, home.writing))
    with home.borrow() as store:
        return write_bundle(store, ring, _output(home, path), topics, key, progress, receipt_only, is_sealed)


def import_file(
    home: Home,
    path: str | os.PathLike[str],
    format: str = "bundle",
    follow: bool = False,
    progress: Progress | None = None,
    carries: bool = True,
) -> tuple[ImportResult, list[Receipt]]:
    if as_text(format, "a format") not in _FORMATS:
        raise UsageError(f"{format[:80]!r} is not a format that can be imported; use {', '.join(_FORMATS)}")
    if follow and format != "ssb":
        raise UsageError("only the feeds of an SSB archive can be followed as they are imported")
    path, tally = typed_path(path), Tally()
    target = Target(home.path, home.writing, home.key.public, tally)
    with home.reading() as store:
        mail = Mail(target, ring := home.keyring(store), carries)
        before = store.last_arrival()
    with files.reading(path) as file:
        if file.peek().startswith((proofs.MAGIC, evidence.MAGIC)):
            raise InputError(
                f"{path} is a proof or evidence, which `logferry verify` reads; nothing was stored"
            )
        size = os.fstat(file.fileno()).st_size

        def on_read(done: int) -> None:
            if progress:
                progress(done, max(done, size))  # a pipe has no size

        if format == "ssb":
            ssb_import.import_archive(path, file, target, follow, on_read)
        elif format == "p2panda":
            store_all(read_lines(path, file, tally, on_read), target)
        else:
            cargo = unpack(path, file, tally, on_read, mail.take)
            store_all(_without_impostors(home, ring, cargo, tally), target)
    _remove_repeats(home, before)
    found, taken = list(mail.receipts.receipts()), []
    for receipt in (receipt for receipt in found if receipt.writer != home.key.public):
        with home.writing() as store:
            if store.access.is_blocked(home.key.public, receipt.writer):
                logger.warning(
                    "the receipt of %s is passed over: that key is blocked", receipt.writer.hex()[:12]
                )
            elif record(store, home.key.public, receipt, time.time_ns() // 1000):
                taken.append(receipt.writer.hex())
            else:
                logger.warning(
                    "the receipt of %s from %s is passed over: that node has been heard since",
                    receipt.writer.hex()[:12],
                    moments.as_text(receipt.time_us),
                )
    with home.reading() as store:
        result = tally.result(store, home.key.public)
    mail.finish(not result.problems, {receipt.writer for receipt in found})
    result = replace(result, receipts=tuple(dict.fromkeys(taken)), envelopes=mail.unopened)
    make_room(home)
    for line in (*result.problems, *result.gaps, *result.forks):
        logger.warning("%s", line)
    return result, found


def _without_impostors(
    home: Home, ring: Keyring, cargo: Iterable[Cargo | ForeignCargo], tally: Tally
) -> Iterator[Cargo | ForeignCargo]:
    for name, items in groupby(cargo, lambda item: item.name):
        with home.reading() as store:
            is_impostor = ring.is_impostor(store, name)
        for item in items:
            if not is_impostor:
                yield item
            elif isinstance(item, Cargo) and isinstance(item.content, Arrival):
                reason = "that topic comes from the hub; `follow --author` takes another's"
                tally.fail(name, item.content.entry.seq, reason)


def _remove_repeats(home: Home, after: int) -> None:
    with home.reading() as store:
        pruned = [log.id for log in store.logs.branched_after(after, -1) if log.pruned]
    for log in pruned:
        with home.writing() as store:
            remove_repeats(store, store.logs.by_id(log), after)


def prove(
    home: Home,
    topic: str,
    author: str | None,
    seq: int,
    path: str | os.PathLike[str],
    generation: int | None,
    branch: int | None,
    allow_bare: bool,
) -> Proof:
    scope = scope_of(as_text(topic, "a topic"), author)
    seq, generation = as_int(seq, "seq"), as_optional_int(generation, "generation")
    if not 1 <= seq <= MAX_SEQ:
        raise UsageError(f"there is no entry {seq}: numbers start at 1, and stay below 2**63")
    list(check_pages(home.reading, home.writing))
    with home.borrow() as store:
        output, branch = _output(home, path), as_optional_int(branch, "branch")
        try:
            return proofs.write_proof(
                store, output, home.key.public, scope, generation, seq, branch, allow_bare
            )
        except proofs.NotHeld as error:
            with store.snapshot():
                rule = store.retention.rule()
            if rule is None:
                raise
            lake = shlex.quote(rule.lake) if rule.lake else "LAKE"
            command = f"logferry evidence {lake} {scope.topic} --where 'seq = {seq}' --out FILE"
            where = (
                "a lake" if rule.lake else "its hub. Run `prove` there, or if that has passed it on to a lake"
            )
            raise InputError(f"{error}. This home leaves old records to {where}: `{command}`") from None


def _output(home: Home, path: str | os.PathLike[str]) -> Path:
    """An empty file may be replaced, and the database's write-ahead log is often empty."""
    target = Path(os.path.realpath(path := typed_path(path)))
    if target.parent == home.path.resolve() and target.name.startswith(DATABASE_NAME):
        raise InputError(f"{path} is this home's own database; choose another name")
    return path
