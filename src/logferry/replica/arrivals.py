"""What `ingest` takes and answers, and the checks that need no store."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

from logferry.formats.bamboo import Entry
from logferry.formats.forks import ForkProof, find_fork
from logferry.formats.keys import Verify, are_signed
from logferry.formats.topics import LogName
from logferry.store.failures import RUN_CHECK


class Piece(NamedTuple):
    """Bytes of a payload that is too large to hold in memory."""

    offset: int
    data: bytes


class Arrival(NamedTuple):
    entry: Entry
    payload: bytes | Piece | None = None


class Arrivals(NamedTuple):
    """Entries of one log, each after the entries that it links to."""

    name: LogName
    arrivals: Sequence[Arrival] = ()
    proof: ForkProof | None = None
    source: bytes = b""  # the peer's key; empty for what the user brings
    asked_for: bool = False  # the user's own act (append, import, fetch), stored even if not followed
    is_stranded: bool = False  # its sender cannot give what these link to, so they are kept without


class Verdict(StrEnum):
    STORED = "stored"  # a new entry
    FILLED = "filled"  # the payload of an entry that was held without it
    PART = "part"  # more of a large payload, which is not yet whole
    DUPLICATE = "duplicate"
    GAP = "gap"  # it cannot be verified until something before it has come
    FORK = "fork"
    INVALID = "invalid"
    REFUSED = "refused"


class Outcome(NamedTuple):
    verdict: Verdict
    reason: str = ""
    needs: bytes = b""  # after a gap, in formats that name entries by id: the one to wait for
    is_over_quota: bool = False


FORGED = Outcome(Verdict.INVALID, "its signature is wrong")


def against_damage(seq: int) -> Outcome:
    """For an entry that would prove a fork, were the held one well signed."""
    return Outcome(Verdict.REFUSED, f"it contradicts entry {seq}, which is damaged here; {RUN_CHECK}")


class Checked(NamedTuple):
    """Made by `check`, or by the author who has just signed the batch."""

    batch: Arrivals
    flaws: Mapping[int, str]  # by the arrival's index
    is_provisional: bool = False  # only the last signature was checked, which vouches for the bytes of all


def check(batch: Arrivals, verify: Verify = are_signed) -> Checked:
    """Check every signature and payload hash. Touches no shared state, so any thread may run it."""
    key, flaws = batch.name.key, {}
    is_signed = verify([entry.claim() for entry, _ in batch.arrivals])
    for index, (entry, payload) in enumerate(batch.arrivals):
        if entry.log != key:
            flaws[index] = "it belongs to another log"
        elif not is_signed[index]:
            flaws[index] = "its signature is wrong"
        elif isinstance(payload, bytes) and not entry.matches(payload):
            flaws[index] = "its payload does not match its hash"
        elif isinstance(payload, Piece) and payload.offset + len(payload.data) > entry.size:
            flaws[index] = "its payload is longer than it says"
    if batch.proof is not None:
        proof = find_fork(batch.proof.first, batch.proof.second)
        batch = batch._replace(
            proof=proof if proof and proof.first.log == key and proof.is_signed() else None
        )
    return Checked(batch, flaws)


def check_chain(batch: Arrivals, verify: Verify = are_signed) -> Checked:
    """Of whole entries in a row, check every link and payload hash, and the last signature. Else as `check`."""
    arrivals, key = batch.arrivals, batch.name.key
    is_chain = (
        len(arrivals) > 1
        and batch.proof is None
        and all(later.backlink == entry.hash for (entry, _), (later, _) in pairwise(arrivals))
        and all(type(data) is bytes and entry.matches(data) and entry.log == key for entry, data in arrivals)
    )
    return Checked(batch, {}, True) if is_chain and arrivals[-1].entry.is_signed() else check(batch, verify)
