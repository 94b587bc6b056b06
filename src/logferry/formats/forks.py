"""Fork proofs: two entries that no honest author would both have signed."""

from typing import NamedTuple

from logferry.formats.bamboo import Entry


class ForkProof(NamedTuple):
    position: int  # from here on, the log has two histories; it may really have forked earlier
    first: Entry
    second: Entry

    def is_signed(self) -> bool:
        return self.first.is_signed() and self.second.is_signed()


def find_fork(one: Entry, other: Entry) -> ForkProof | None:
    """The proof, with the lowest position, that these two make if both are well signed."""
    if one.log != other.log:
        return None
    first, second = sorted((one, other), key=lambda entry: (entry.seq, entry.hash))
    claims = {**first.links(), first.seq: first.hash}
    other_claims = {**second.links(), second.seq: second.hash}
    positions = [seq for seq, claimed in claims.items() if other_claims.get(seq, claimed) != claimed]
    if first.is_end and second.seq > first.seq:
        positions.append(first.seq)
    return ForkProof(min(positions), first, second) if positions else None
