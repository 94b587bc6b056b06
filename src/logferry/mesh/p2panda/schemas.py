"""Which schemas a node replicates, and its logs of each as a set that can be reconciled."""

from collections.abc import Iterable
from itertools import accumulate, chain
from typing import NamedTuple

from logferry.formats.p2panda.entries import id_of
from logferry.formats.p2panda.ids import DEFINITIONS, ID_BYTES
from logferry.protocols.p2panda import Index, lift
from logferry.protocols.p2panda.codec import MAX_MESSAGE_BYTES, MAX_SCHEMA_IDS
from logferry.protocols.p2panda.index import Row
from logferry.replica.p2panda import follows_everything
from logferry.store import Store
from logferry.store.foreign import ForeignLog

HAS_SCHEMAS = "schemas"  # features of Hello
TAKES_ANY = "any-schema"


class Schemas(NamedTuple):
    followed: tuple[str, ...] = ()
    takes_any: bool = False  # it follows everything, so it announces whatever its peer does
    held: tuple[str, ...] = ()  # for that reason alone

    @property
    def features(self) -> tuple[str, ...]:
        applying = {HAS_SCHEMAS: self.followed or self.held, TAKES_ANY: self.takes_any}
        return tuple(feature for feature, applies in applying.items() if applies)

    def to_announce(self, theirs: Iterable[str]) -> tuple[list[str], int]:
        """As many as fit one message, and the number that do not."""
        named = [*self.followed, *(chain(theirs, self.held) if self.takes_any else ())]
        wanted = list(dict.fromkeys([*sorted(DEFINITIONS), *named])) if named else []
        sizes = accumulate(len(schema_id) + 3 for schema_id in wanted[:MAX_SCHEMA_IDS])
        count = sum(size <= MAX_MESSAGE_BYTES - 32 for size in sizes)
        return wanted[:count], len(wanted) - count


def read_schemas(store: Store) -> Schemas:
    interests = store.p2panda.interests
    followed = tuple(follow.scope.topic or "" for follow in interests.follows())
    if not follows_everything(store):
        return Schemas(followed)
    return Schemas(followed, True, tuple(scope.topic or "" for scope in interests.offers()))


class SchemaIndexes:
    """One for each node. Any thread may use it: indexes never change, and are swapped whole."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[int, Index]] = {}

    def read(self, schema_ids: Iterable[str], store: Store) -> dict[str, Index]:
        as_of = store.last_arrival()
        return {schema_id: self._index(schema_id, store, as_of) for schema_id in schema_ids}

    def _index(self, schema_id: str, store: Store, as_of: int) -> Index:
        kept_as_of, index = self._kept.get(schema_id, (0, None))
        if index is None:
            index = Index(map(_row, store.p2panda.of_topic(schema_id)))
        else:
            index = index.updated(map(_row, store.p2panda.changed_after(schema_id, kept_as_of)))
        if index and as_of >= kept_as_of:
            self._kept[schema_id] = (as_of, index)
        return index


def _row(log: ForeignLog) -> Row:
    author, log_id = log.name.key
    if log.fork is None:
        return author, log_id, log.height, lift(author, log_id, log.height, id_of(log.head))
    # Above any real height, and higher for an earlier fork: whoever knows more is the one that sends.
    value = 2**64 - log.fork
    return author, log_id, value, lift(author, log_id, value, bytes(ID_BYTES))
