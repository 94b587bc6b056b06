"""What an import does with a bundle's envelopes, and with its words on them and on the reading key."""

import time

from logferry.bundles import inbox, receipts
from logferry.bundles.cargo import TRANSACTION_BYTES, Target
from logferry.bundles.reader import Other
from logferry.bundles.records import Keyed, ReceiptPart, Sealed
from logferry.formats.envelopes import Envelope, Label, Opened
from logferry.formats.keys import is_signed_by
from logferry.formats.varu64 import Malformed
from logferry.replica.readers import Keyring

_KEY_CONTEXT = b"logferry network 1\n"  # no entry or message that a key signs begins so
_WORDS_AT_ONCE = 4096


def keyed(ring: Keyring) -> list[Keyed]:
    key = ring.newest
    return [Keyed(ring.key.public, ring.key.sign(_KEY_CONTEXT + key.encode()), key)] if key else []


class Mail:
    def __init__(self, target: Target, ring: Keyring, carries: bool) -> None:
        self.receipts = receipts.Parts(target.tally)
        self.unopened = 0
        self._target, self._ring, self._carries = target, ring, carries
        self._opened: list[Label] = []
        self._to_keep: list[Envelope] = []
        self._size = 0
        self._words: list[Opened] = []

    def take(self, record: Other) -> bytes | None:
        """Returns the content of an envelope that this node can open."""
        match record:
            case ReceiptPart():
                self.receipts.take(record)
            case Keyed():
                self._learn(record)
            case Opened():
                self._words.append(record)
            case Sealed():
                return self._open(*record)
        if len(self._words) >= _WORDS_AT_ONCE:
            self._flush()
        return None

    def finish(self, is_all_stored: bool, writers: set[bytes]) -> None:
        """An envelope that did not come straight from its sealer has a carrier, who takes the receipt back."""
        self._flush()
        if is_all_stored and self._opened:
            with self._target.writing() as store:
                for label in self._opened:
                    inbox.finish(store, self._ring, label)
                for label in {
                    each.author: each for each in self._opened if each.sealer not in writers
                }.values():
                    inbox.send_receipt(store, self._ring, label, time.time())

    def _open(self, envelope: Envelope, is_carried_on: bool) -> bytes | None:
        label = envelope.label
        try:
            content = inbox.content_of(self._ring, envelope)
        except Malformed as error:
            self._target.tally.flaw(f"the envelope of {label.sealer.hex()[:12]} is of no use: {error}")
            return None
        if is_carried_on and label.sealer != self._ring.key.public:
            if content is not None and not inbox.is_for_others(self._ring, label):
                self._opened.append(label)
            elif self._carries:
                self.unopened += content is None and not label.is_receipt
                self._to_keep.append(envelope)
                self._size += len(envelope.encoded)
        if self._size >= TRANSACTION_BYTES:
            self._flush()
        return content

    def _learn(self, keyed: Keyed) -> None:
        ring, (writer, signature, key) = self._ring, keyed
        is_vouched = writer in ring.joined and is_signed_by(writer, _KEY_CONTEXT + key.encode(), signature)
        if key not in ring.known and (key.founder == ring.founder or (ring.founder is None and is_vouched)):
            with self._target.writing() as store:
                store.readers.pin_founder(key.founder)
                store.readers.add_key(key)

    def _flush(self) -> None:
        if self._to_keep or self._words:
            with self._target.writing() as store:
                for envelope in self._to_keep:
                    inbox.keep(store, envelope)
                for word in self._words:
                    inbox.free(store, word)
        self._to_keep, self._size, self._words = [], 0, []
