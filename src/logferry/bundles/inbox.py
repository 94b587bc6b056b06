"""What a node does with an envelope: it opens it, or keeps it to carry on, and lets it go on a word that counts.

All of it runs inside the caller's transaction.
"""

from dataclasses import replace
from typing import NamedTuple

from logferry.bundles import receipts
from logferry.bundles.cargo import checked, in_batches
from logferry.bundles.reader import unpack_content
from logferry.bundles.records import Forked
from logferry.bundles.seals import Seals
from logferry.bundles.tally import Tally
from logferry.formats import reading_keys
from logferry.formats.envelopes import MEMBERS, READERS, Envelope, Label, Opened
from logferry.formats.statements import TOPIC as STATEMENTS
from logferry.formats.varu64 import Malformed
from logferry.replica import Outcome, Verdict, ingest
from logferry.replica.handovers import passed_on
from logferry.replica.quotas import Quotas, allowance_for
from logferry.replica.readers import Keyring
from logferry.replica.receipts import Receipt, line_of, next_serial, record
from logferry.store import Store


class Taken(NamedTuple):
    entries: int = 0  # that are new here, opened or not
    remark: str | None = None  # on the sealer's fault, or on what is not wanted here
    refusal: Outcome | None = None  # for want of room


def content_of(ring: Keyring, envelope: Envelope) -> bytes | None:
    """None if this node cannot open it. Raises `Malformed`."""
    label = envelope.label
    reading = ring.secret_of(label.founder, label.serial)
    members = map(reading_keys.members_secret, ring.network_secrets)
    return envelope.open([*([reading] if reading else []), reading_keys.box_secret(ring.key), *members])


def take(store: Store, ring: Keyring, envelope: Envelope, now: float, quotas: Quotas | None) -> Taken:
    """One that has come on a link, which may have brought a new secret just before."""
    newest, _ = store.access.newest(ring.network_secrets[0])
    ring = replace(ring, network_secrets=tuple(dict.fromkeys([newest, *ring.network_secrets])))
    taken, is_stored = _take(store, ring, envelope, now, quotas)
    while is_stored and (label := store.envelopes.first_of(_stream(envelope.label), is_waiting=True)):
        waiting = _held(store, Label.read(label)[0])
        more, is_stored = _take(store, ring, waiting, now, quotas)
        if more.refusal:  # so that it is wanted again, from the carrier that still has it
            store.envelopes.remove(waiting.label.id)
        taken = more._replace(entries=taken.entries + more.entries)
    return taken


def open_held(store: Store, ring: Keyring, now: float) -> None:
    """For a carrier that has become a reader, or a reader that has learned a secret.

    Each was let in as it came, so it now goes in whatever is followed.
    """
    for label in [Label.read(each)[0] for each in store.envelopes.labels()]:
        if label.to == READERS and ring.secret_of(label.founder, label.serial):
            _take(store, ring, _held(store, label), now, None, is_held=True)


def keep(store: Store, envelope: Envelope, is_waiting: bool = False) -> bool:
    """Whether it is new. Of the receipts from one hub to one station, only the newest stays."""
    label, envelopes = envelope.label, store.envelopes
    if envelopes.label(label.id):
        return False
    if label.is_receipt and (held := envelopes.first_of(_stream(label), is_waiting=False)):
        if (earlier := Label.read(held)[0]).order >= label.order:
            return False
        envelopes.remove(earlier.id)
    place = label.order.to_bytes(8) + label.offset.to_bytes(8)
    envelopes.add(label.id, label.encode(), _stream(label), place, envelope.encoded, is_waiting)
    return True


def is_for_others(ring: Keyring, label: Label) -> bool:
    """Whether it must go on as it is, even where it was opened. What is to the readers can go on plain."""
    return label.to not in (READERS, ring.key.public)


def is_sealed_against(ring: Keyring, label: Label) -> bool:
    """Whether it holds records, and its label says that they are not for this node."""
    return not (label.is_receipt or ring.secret_of(label.founder, label.serial) or label.to == MEMBERS)


def finish(store: Store, ring: Keyring, label: Label) -> None:
    """All that it holds is stored here."""
    store.envelopes.remove(label.id)
    if _may_free(store, label, ring.key.public):
        store.envelopes.note_opened(label.id, Opened.sign(ring.key, label.id).encode())
    else:
        _decline(store, label)


def free(store: Store, word: Opened) -> None:
    """Let an envelope go, if this word counts, and keep the word for other carriers."""
    held = store.envelopes.label(word.id)
    if held and _may_free(store, Label.read(held)[0], word.signer) and word.is_signed():
        store.envelopes.remove(word.id)
        store.envelopes.note_opened(word.id, word.encode())


def send_receipt(store: Store, ring: Keyring, label: Label, now: float) -> None:
    """For the author of an envelope, by the way that it came: what its hub now holds of its logs."""
    owner, author, now_us = ring.key.public, label.author, round(now * 1e6)
    if not (
        ring.newest
        and label.topic
        and label.tag
        and label.sealer == author
        and _may_free(store, label, owner)
    ):
        return
    logs = store.logs.by_author(author)
    lines = [line_of(store, owner, log) for log in logs[-receipts.MAX_LINES_SEALED :]]
    # So that the author also learns of what a restore has taken from here altogether.
    is_whole = len(lines) == len(logs)
    receipt = Receipt(owner, next_serial(store, now_us), now_us, is_whole, False, passed_on(store), lines)
    proofs = [
        Forked(log.name, proof, True)
        for log in logs[-receipts.MAX_LINES_SEALED :]
        if (proof := store.logs.proof(log))
    ]
    topics = (log.name.topic for log in logs if log.name.topic != STATEMENTS)
    name = label.name._replace(topic=next(topics, STATEMENTS)) if label.topic == STATEMENTS else label.name
    seals = Seals(ring)
    back = seals.label(name, author, b"", order=receipt.serial)
    keep(store, seals.seal(back, [*proofs, *receipts.sign(receipt, ring.key)], name._replace(topic="")))


def _held(store: Store, label: Label) -> Envelope:
    return Envelope(label, store.envelopes.data(label.id) or b"")


def _take(
    store: Store, ring: Keyring, envelope: Envelope, now: float, quotas: Quotas | None, is_held: bool = False
) -> tuple[Taken, bool]:
    """Also whether all of it is now stored."""
    label, owner = envelope.label, ring.key.public
    whose = f"an envelope of {label.sealer.hex()[:12]}"
    if not ring.takes(store, label.name, label.sealer):
        return _carry(store, owner, envelope, quotas), False
    try:
        content = content_of(ring, envelope)
        if content is None and label.to == READERS and ring.secret_of(label.founder, label.serial):
            raise Malformed("it is not sealed to the readers")
    except Malformed as error:
        finish(store, ring, label)
        return Taken(remark=f"{whose} is of no use: {error}"), False
    if content is None:
        return _carry(store, owner, envelope, quotas), False
    outcomes, flaw = _store(store, ring, content, label.sealer, now, quotas, is_held)
    stored = sum(outcome.verdict is Verdict.STORED for outcome in outcomes)
    troubles = {outcome.verdict: outcome for outcome in outcomes if outcome.reason}
    if refusal := next((outcome for outcome in outcomes if outcome.is_over_quota), None):
        return Taken(stored, refusal=refusal), False
    send_receipt(store, ring, label, now)
    if is_for_others(ring, label) and _carries(store, label):
        return _carry(store, owner, envelope, quotas)._replace(entries=stored), False
    if Verdict.GAP in troubles and Verdict.REFUSED not in troubles:
        return _carry(store, owner, envelope, quotas, is_waiting=True)._replace(entries=stored), False
    if reason := flaw or next((outcome.reason for outcome in troubles.values()), None):
        store.envelopes.remove(label.id)
        _decline(store, label)
        return Taken(stored, f"not all of {whose} was stored: {reason}"), False
    finish(store, ring, label)
    return Taken(stored), True


def _carry(
    store: Store, owner: bytes, envelope: Envelope, quotas: Quotas | None, is_waiting: bool = False
) -> Taken:
    label, allowance = envelope.label, allowance_for(store, owner, quotas)
    if store.access.is_blocked(owner, label.sealer) or not (is_waiting or store.interests.follows(1)):
        _decline(store, label)
        return Taken()
    if allowance and (refusal := allowance.spend(label.sealer, len(envelope.encoded))):
        return Taken(refusal=refusal)
    return Taken(label.entries * keep(store, envelope, is_waiting))


def _carries(store: Store, label: Label) -> bool:
    """A station that follows one author takes what is for itself, and carries nothing for others."""
    follow = store.interests.follow_of(label.name._replace(author=MEMBERS))
    return follow is not None


def _decline(store: Store, label: Label) -> None:
    store.envelopes.note_opened(label.id, None, store.interests.revision())


def _may_free(store: Store, label: Label, signer: bytes) -> bool:
    if label.to != READERS:
        return signer == label.to
    is_appointed = signer in store.readers.appointed(label.founder)
    return signer == label.founder or (is_appointed and not store.access.is_blocked(label.founder, signer))


def _stream(label: Label) -> bytes:
    return label.sealer + label.author + (b"" if label.is_receipt else label.topic.encode() + b" " + label.to)


def _store(
    store: Store,
    ring: Keyring,
    content: bytes,
    sealer: bytes,
    now: float,
    quotas: Quotas | None,
    is_held: bool,
) -> tuple[list[Outcome], str | None]:
    """With what is wrong with the content, if anything."""
    owner, tally, outcomes = ring.key.public, Tally(), []
    parts = receipts.Parts(tally)
    cargo = unpack_content(content, tally, parts.take)
    for items in in_batches(cargo):
        if ring.takes(store, items[0].name, sealer):
            outcomes += ingest(store, owner, checked(items, b"" if is_held else sealer), now, quotas)
    for receipt in parts.receipts():
        if receipt.writer != owner and not store.access.is_blocked(owner, receipt.writer):
            record(store, owner, receipt, round(now * 1e6))
    return outcomes, tally.first_flaw
