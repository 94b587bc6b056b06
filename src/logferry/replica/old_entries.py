"""Pruning: removing old entries whose payloads have gone, so that a home that retains stays level.

A log that is pruned through entry P keeps P and its lower pool, which is all that later entries link to, and every
statement but checkpoints. Its heights stay as they were, so it still acknowledges what it has had. `skipped` remembers
which of those payloads never came. An entry that comes again from below P cannot be compared, so it is not taken as
held: it lies on a further branch, and an audit merges by hash.
"""

from logferry.formats import ranges, statements
from logferry.formats.lipmaa import lower_pool
from logferry.formats.ranges import Ranges
from logferry.replica.heights import settle
from logferry.replica.strands import held_path
from logferry.store import Store
from logferry.store.logs import StoredLog
from logferry.store.presence import CAME

SPARED = 256  # of the newest that could go, so that a short rollback can still be compared
MAX_AT_ONCE = 20_000  # so that other writers get their turn
_MAX_SKIPPED = 16  # spans; a head has room for them and as many more


def is_due(log: StoredLog, through: int, spared: int) -> bool:
    """Entries go many at a time. After a fork, its author goes on in another log."""
    return through - log.pruned >= 2 * spared and log.fork is None


def prune(store: Store, log: StoredLog, through: int, spared: int) -> int:
    """Inside the caller's transaction. `through` is the last entry that is safe elsewhere.

    Returns by how many places."""
    if not is_due(log, log.checked(through), spared) or not store.damage.are_settled(log.id):
        return 0
    last = store.retention.last_of(log.id, log.pruned + 1, log.checked(through) - spared, MAX_AT_ONCE)
    if not (last and all(store.entries.encoded(log.id, seq) for seq in lower_pool(last))):
        return 0
    skipped = ranges.union([*store.retention.skipped(log.id), *_never_came(store, log, last)])
    while len(skipped) > _MAX_SKIPPED:
        skipped[:2] = [(skipped[0][0], skipped[1][1])]
    lasting = _drop_checkpoints(store, log, last) if log.name.topic == statements.TOPIC else []
    count = store.retention.prune(log.id, last, {*lower_pool(last), *lasting}, skipped)
    store.damage.remove_through(log.id, last)
    gain = last - log.pruned
    log.held, log.pruned, log.refills = log.held - count, last, log.refills + 1
    log.unseen = store.retention.first_unseen(log.id, 1, log.top)
    settle(store, log)
    return gain


def remove_repeats(store: Store, log: StoredLog, after: int) -> None:
    """Of what has come since that arrival, remove the entries that turn out to be the pruned ones after all.

    A bundle brings them from the oldest up, so only its end shows that backlinks lead to them from the trunk.
    """
    from logferry.replica.repairs import recount

    skipped = store.retention.skipped(log.id)
    runs = [run for run in held_path(store, log, log.id, log.pruned) if run.branch != log.id]
    for run in runs:
        for span in ranges.without([run[1:]], skipped):
            store.retention.remove(run.branch, *span, after)
    for branch in sorted({run.branch for run in runs}):
        recount(store, branch)


def _never_came(store: Store, log: StoredLog, last: int) -> Ranges:
    """Below a gap, what is held may be of another history than the entries above, and so counts too."""
    start = store.entries.run_start(log.id, last) if last > log.height else 1
    came = store.entries.spans(log.id, max(start, log.pruned + 1), last, *CAME)
    return ranges.without([(1 if start > 1 else log.pruned + 1, last)], came)


def _drop_checkpoints(store: Store, log: StoredLog, last: int) -> list[int]:
    """Returns the numbers of the other statements, which stay for good."""
    lasting, first = [], 1
    while rows := store.entries.page(log.id, first, last):
        for row in (row for row in rows if row.payload is not None):
            payload = row.payload if isinstance(row.payload, bytes) else b""
            if isinstance(statements.decode(payload), statements.Checkpoint):
                store.retention.drop(log.id, row.seq, row.seq)
            else:
                lasting.append(row.seq)
        first = rows[-1].seq + 1
    return lasting
