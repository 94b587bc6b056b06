"""The tables of a home, as the steps that lead to each version.

A new home takes all the steps, and an older one those that it lacks, in one transaction. So both end alike.
The steps of a version that has been released never change.
"""

from collections.abc import Callable
from pathlib import Path

from logferry.store import batches, remnants, sources, usage
from logferry.store.database import Database
from logferry.store.presence import Presence, among

APPLICATION_ID = 0x6C666572  # "lfer"

Step = str | Callable[[Database], None]

_VERSION_1: list[Step] = [
    # `arrival` is one counter for the whole home. It numbers entries, proofs and changes to logs.
    "CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID",
    "INSERT INTO counters VALUES ('arrival', 0)",
    """CREATE TABLE logs (
        id INTEGER PRIMARY KEY,
        format TEXT NOT NULL,
        author BLOB NOT NULL,
        log_id INTEGER NOT NULL,
        topic TEXT NOT NULL,
        generation INTEGER NOT NULL,
        held INTEGER NOT NULL DEFAULT 0,
        height INTEGER NOT NULL DEFAULT 0,
        complete INTEGER NOT NULL DEFAULT 0,
        tail_start INTEGER NOT NULL DEFAULT 0,
        top INTEGER NOT NULL DEFAULT 0,
        head BLOB NOT NULL DEFAULT x'',
        ended INTEGER NOT NULL DEFAULT 0,
        fork INTEGER,
        refills INTEGER NOT NULL DEFAULT 0,
        changed INTEGER NOT NULL DEFAULT 0,
        unseen INTEGER,
        dropped INTEGER NOT NULL DEFAULT 0,
        unchecked INTEGER,
        missigned INTEGER NOT NULL DEFAULT 0,
        UNIQUE (author, log_id, format)
    )""",
    "CREATE INDEX unchecked_logs ON logs (id) WHERE unchecked IS NOT NULL AND NOT missigned",
    "CREATE INDEX logs_by_topic ON logs (topic, author, generation)",
    "CREATE INDEX logs_by_change ON logs (changed)",
    # A foreign log's id is unsigned, and stored with the same 64 bits. Its generation is 0.
    "CREATE INDEX foreign_logs ON logs (format, topic, changed) WHERE format != 'bamboo'",
    """CREATE TABLE entries (
        arrival INTEGER PRIMARY KEY,
        log INTEGER NOT NULL,
        seq INTEGER NOT NULL,
        size INTEGER NOT NULL,
        presence INTEGER NOT NULL,
        received_us INTEGER NOT NULL,
        entry BLOB NOT NULL
    )""",
    "CREATE UNIQUE INDEX entries_by_position ON entries (log, seq)",
    f"CREATE INDEX absent_payloads ON entries (log, seq, size) WHERE {among(Presence.ABSENT)}",
    f"CREATE INDEX unseen_payloads ON entries (log, seq) WHERE {among(Presence.UNSEEN)}",
    # Apart from their entries, so that dropping payloads frees whole pages.
    "CREATE TABLE payloads (arrival INTEGER PRIMARY KEY, data BLOB NOT NULL)",
    """CREATE TABLE files (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        log INTEGER NOT NULL,
        seq INTEGER NOT NULL,
        source BLOB NOT NULL,
        length INTEGER NOT NULL,
        UNIQUE (log, seq, source)
    )""",
    """CREATE TABLE forks (
        arrival INTEGER PRIMARY KEY,
        log INTEGER NOT NULL,
        position INTEGER NOT NULL,
        first BLOB NOT NULL,
        second BLOB NOT NULL,
        received_us INTEGER NOT NULL,
        first_payload BLOB,
        second_payload BLOB,
        UNIQUE (log, position)
    )""",
    """CREATE TABLE tombstones (
        arrival INTEGER PRIMARY KEY,
        log INTEGER NOT NULL,
        first INTEGER NOT NULL,
        last INTEGER NOT NULL
    )""",
    "CREATE INDEX tombstones_by_log ON tombstones (log, last)",
    # What `check` found damaged or missing, until it is back. `presence` and `payload` are as they were then.
    """CREATE TABLE damage (
        log INTEGER NOT NULL,
        first INTEGER NOT NULL,
        last INTEGER NOT NULL,
        problem TEXT NOT NULL,
        presence INTEGER NOT NULL,
        is_given_up INTEGER NOT NULL,
        payload BLOB,
        PRIMARY KEY (log, first)
    )""",
    # An empty topic or author means any. A scope that is no longer wanted is still offered.
    """CREATE TABLE scopes (
        format TEXT NOT NULL,
        topic TEXT NOT NULL,
        author BLOB NOT NULL,
        wanted INTEGER NOT NULL,
        tail INTEGER,
        max_payload INTEGER,
        PRIMARY KEY (format, topic, author)
    ) WITHOUT ROWID""",
    """CREATE TABLE peers (
        id INTEGER PRIMARY KEY,
        key BLOB NOT NULL UNIQUE,
        seen_us INTEGER NOT NULL,
        stalls INTEGER NOT NULL DEFAULT 0,
        problem TEXT,
        problem_us INTEGER
    )""",
    """CREATE TABLE problems (
        id INTEGER PRIMARY KEY,
        cause TEXT NOT NULL,
        time_us INTEGER NOT NULL,
        peer BLOB NOT NULL
    )""",
    """CREATE TABLE peer_logs (
        peer INTEGER NOT NULL,
        log INTEGER NOT NULL,
        height INTEGER NOT NULL,
        complete INTEGER NOT NULL,
        delivered INTEGER NOT NULL,
        released INTEGER NOT NULL,
        PRIMARY KEY (peer, log)
    ) WITHOUT ROWID""",
    # Logs in these scopes that have no row in `peer_logs` were equal on both sides at arrival `as_of`.
    """CREATE TABLE peer_scopes (
        peer INTEGER NOT NULL,
        topic TEXT NOT NULL,
        author BLOB NOT NULL,
        as_of INTEGER NOT NULL,
        PRIMARY KEY (peer, topic, author)
    ) WITHOUT ROWID""",
    # p2panda's operations by id. The first of each log ties the log to its document.
    """CREATE TABLE operations (
        id BLOB PRIMARY KEY,
        document BLOB NOT NULL,
        log INTEGER NOT NULL,
        seq INTEGER NOT NULL
    ) WITHOUT ROWID""",
    "CREATE INDEX logs_by_document ON operations (document, log) WHERE seq = 1",
    "CREATE TABLE documents (schema TEXT NOT NULL, id BLOB NOT NULL, PRIMARY KEY (schema, id)) WITHOUT ROWID",
    # SSB: each author's latest word on each feed (1 follow, 0 unfollow, -1 block), and the user's own follows.
    """CREATE TABLE ssb_contacts (
        author BLOB NOT NULL,
        target BLOB NOT NULL,
        stance INTEGER NOT NULL,
        PRIMARY KEY (author, target)
    ) WITHOUT ROWID""",
    "CREATE INDEX ssb_blocks ON ssb_contacts (author, target) WHERE stance = -1",
    "CREATE TABLE ssb_roots (author BLOB PRIMARY KEY, hops INTEGER NOT NULL) WITHOUT ROWID",
    # What an SSB peer said that it holds when it last left, and when it last heard our whole clock.
    "CREATE TABLE ssb_clocks (peer BLOB PRIMARY KEY, clock BLOB NOT NULL, full_us INTEGER NOT NULL)",
    "CREATE TABLE ssb_pubs (key BLOB PRIMARY KEY, address TEXT NOT NULL, network BLOB NOT NULL) WITHOUT ROWID",
    # Messages that an unfinished import met before their predecessors.
    """CREATE TABLE ssb_waiting (
        job TEXT NOT NULL,
        author BLOB NOT NULL,
        seq INTEGER NOT NULL,
        message BLOB NOT NULL,
        optional INTEGER NOT NULL
    )""",
    "CREATE INDEX ssb_waiting_in_order ON ssb_waiting (job, author, seq)",
    # Each signer's last statement on each key.
    """CREATE TABLE blocks (
        signer BLOB NOT NULL,
        key BLOB NOT NULL,
        generation INTEGER NOT NULL,
        seq INTEGER NOT NULL,
        is_block INTEGER NOT NULL,
        PRIMARY KEY (signer, key)
    ) WITHOUT ROWID""",
    "CREATE TABLE allowed (key BLOB NOT NULL, name TEXT, from_us INTEGER, until_us INTEGER)",
    """CREATE TABLE retired_secrets (
        secret BLOB NOT NULL,
        successor BLOB NOT NULL,
        serial INTEGER NOT NULL,
        since_us INTEGER NOT NULL,
        until_us INTEGER NOT NULL
    )""",
    "CREATE TABLE hub_secrets (hub BLOB PRIMARY KEY, secret BLOB NOT NULL) WITHOUT ROWID",
    "CREATE TABLE barred (hub BLOB NOT NULL, key BLOB NOT NULL, PRIMARY KEY (hub, key)) WITHOUT ROWID",
    "CREATE TABLE first_links (key BLOB PRIMARY KEY, time_us INTEGER NOT NULL) WITHOUT ROWID",
    "CREATE TABLE bookmarks (name TEXT PRIMARY KEY, value BLOB NOT NULL)",
    *usage.SCHEMA,
]


def _move_bookmarks(db: Database) -> None:
    from logferry.store import bookmarks

    bookmarks.move(db)


def _add_branches(db: Database) -> None:
    """SQLite cannot change a constraint, so the table is made again, with its indexes and triggers."""
    query = "SELECT sql FROM sqlite_master WHERE tbl_name = 'logs' AND sql NOT NULL ORDER BY type != 'table'"
    table, *others = [sql for (sql,) in db.execute(query).fetchall()]
    columns = "branch INTEGER NOT NULL DEFAULT 0, branches INTEGER NOT NULL DEFAULT 0"
    for statement in (
        "CREATE TABLE logs_1 AS SELECT * FROM logs",
        "DROP TABLE logs",
        table.replace(
            "UNIQUE (author, log_id, format)", f"{columns}, UNIQUE (author, log_id, format, branch)"
        ),
        "INSERT INTO logs SELECT *, 0, 0 FROM logs_1",
        "DROP TABLE logs_1",
        *others,
    ):
        db.execute(statement)


_VERSION_2: list[Step] = [
    # No row, or one.
    "CREATE TABLE retention_rule (hub BLOB, lake TEXT, max_size INTEGER NOT NULL)",
    # The last handover to each peer (`is_given`) and from each, and their topics.
    """CREATE TABLE handovers (
        is_given INTEGER NOT NULL,
        peer BLOB NOT NULL,
        generation INTEGER NOT NULL,
        seq INTEGER NOT NULL,
        PRIMARY KEY (is_given, peer)
    ) WITHOUT ROWID""",
    """CREATE TABLE handed_topics (
        is_given INTEGER NOT NULL,
        peer BLOB NOT NULL,
        topic TEXT NOT NULL,
        PRIMARY KEY (is_given, peer, topic)
    ) WITHOUT ROWID""",
    "CREATE TABLE effective_handovers (hub BLOB, topic TEXT, PRIMARY KEY (hub, topic)) WITHOUT ROWID",
    "ALTER TABLE peers ADD COLUMN passed_on TEXT NOT NULL DEFAULT ''",  # topics, with spaces between
    # Of the last word on a link, by our clock; and of the newest receipt, by its writer's.
    "ALTER TABLE peers ADD COLUMN linked_us INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE peers ADD COLUMN receipt_serial INTEGER NOT NULL DEFAULT 0",
    "UPDATE peers SET linked_us = seen_us",
    # A peer's word is kept as it was said, so that retention can hold it against what is here later.
    "ALTER TABLE peer_logs RENAME TO peer_logs_1",
    """CREATE TABLE peer_logs (
        peer INTEGER NOT NULL,
        log INTEGER NOT NULL,
        height INTEGER NOT NULL,
        complete INTEGER NOT NULL,
        delivered INTEGER NOT NULL,
        hash BLOB NOT NULL,
        earlier INTEGER NOT NULL,
        missed BLOB,
        PRIMARY KEY (peer, log)
    ) WITHOUT ROWID""",
    """INSERT INTO peer_logs SELECT peer, log, height, complete, released, x'', 0,
        CASE WHEN delivered < height THEN printf('[[%d,%d]]', delivered + 1, height) END FROM peer_logs_1""",
    "DROP TABLE peer_logs_1",
    """CREATE TABLE own (
        address TEXT,
        gossip_generation INTEGER NOT NULL DEFAULT 0,
        checkpoint_time REAL,
        receipt_serial INTEGER NOT NULL DEFAULT 0,
        ssb_stop BLOB
    )""",
    "INSERT INTO own DEFAULT VALUES",
    "CREATE TABLE unrecovered (side TEXT NOT NULL)",
    """CREATE TABLE members (
        id TEXT NOT NULL,
        address TEXT NOT NULL,
        is_up INTEGER NOT NULL,
        last_contact REAL,
        gossips INTEGER NOT NULL
    )""",
    """CREATE TABLE exports (
        serial INTEGER PRIMARY KEY,
        manifest_hash TEXT NOT NULL UNIQUE,
        through INTEGER NOT NULL,
        manifests INTEGER NOT NULL
    )""",
    "CREATE TABLE lakes (place TEXT PRIMARY KEY, manifest TEXT NOT NULL) WITHOUT ROWID",
    "CREATE TABLE ssb_imports (job TEXT PRIMARY KEY, account BLOB NOT NULL) WITHOUT ROWID",
    "ALTER TABLE damage ADD COLUMN is_stated INTEGER NOT NULL DEFAULT 0",  # as a loss, by a statement
    *sources.SCHEMA,
    _move_bookmarks,
    "DROP TABLE bookmarks",
    _add_branches,
    "CREATE INDEX branched_logs ON logs (changed) WHERE fork IS NOT NULL OR branches > 0",
    "ALTER TABLE logs ADD COLUMN pruned INTEGER NOT NULL DEFAULT 0",
    # Of what is pruned, the spans whose payloads never came.
    "CREATE TABLE skipped (log INTEGER, first INTEGER, last INTEGER, PRIMARY KEY (log, first)) WITHOUT ROWID",
    # How far a peer was last seen to hold our own trunk. Unlike `peer_logs`, it outlasts the next link.
    "CREATE TABLE witnessed (log INTEGER, key BLOB, seq INTEGER, PRIMARY KEY (log, key)) WITHOUT ROWID",
    """INSERT INTO witnessed SELECT log, key, delivered FROM peer_logs JOIN peers ON peer = peers.id
        JOIN logs ON log = logs.id WHERE key != author AND delivered BETWEEN 1 AND logs.height""",
    # The spans of strands that a peer holds, and of which it has had the payloads too.
    """CREATE TABLE peer_strands (
        log INTEGER NOT NULL,
        peer INTEGER NOT NULL,
        entries BLOB NOT NULL,
        payloads BLOB NOT NULL,
        PRIMARY KEY (log, peer)
    ) WITHOUT ROWID""",
    # Where this copy of the home went on after a fork.
    "CREATE TABLE own_generations (topic TEXT PRIMARY KEY, generation INTEGER NOT NULL) WITHOUT ROWID",
    "ALTER TABLE own ADD COLUMN founder BLOB",
    "ALTER TABLE own ADD COLUMN had_members INTEGER NOT NULL DEFAULT 0",
    """UPDATE own SET had_members = address NOT NULL
        OR (SELECT count(DISTINCT author) FROM logs WHERE format = 'bamboo' AND topic != 'checkpoints') > 1""",
    """CREATE TABLE reading_keys (
        founder BLOB NOT NULL,
        serial INTEGER NOT NULL,
        public BLOB NOT NULL,
        signature BLOB NOT NULL,
        secret BLOB,
        PRIMARY KEY (founder, serial)
    ) WITHOUT ROWID""",
    "CREATE TABLE readers (key BLOB PRIMARY KEY, since_us INTEGER NOT NULL) WITHOUT ROWID",
    "CREATE TABLE appointments (signer BLOB, key BLOB, PRIMARY KEY (signer, key)) WITHOUT ROWID",
    """CREATE TABLE shares (
        topic TEXT NOT NULL,
        peer BLOB NOT NULL,
        has_all_authors INTEGER NOT NULL,
        PRIMARY KEY (topic, peer)
    ) WITHOUT ROWID""",
    # What this home follows, and a peer has said that it may not read.
    "CREATE TABLE withheld (peer BLOB, scope TEXT, PRIMARY KEY (peer, scope)) WITHOUT ROWID",
    # `stream` is what the envelopes of one sealer, author and topic share; `place` sorts them.
    """CREATE TABLE envelopes (
        serial INTEGER PRIMARY KEY,
        id BLOB NOT NULL UNIQUE,
        sealer BLOB NOT NULL,
        stream BLOB NOT NULL,
        place BLOB NOT NULL,
        is_waiting INTEGER NOT NULL,
        label BLOB NOT NULL,
        size INTEGER NOT NULL,
        data BLOB NOT NULL
    )""",
    "CREATE INDEX envelopes_in_order ON envelopes (stream, place, is_waiting)",
    *usage.OF_ENVELOPES,
    *usage.SENIORITY,
    # A signed word, or else the revision of the interests under which the envelope was not wanted again.
    "CREATE TABLE opened (serial INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE, word BLOB, revision INTEGER)",
    "ALTER TABLE own ADD COLUMN envelope_serial INTEGER NOT NULL DEFAULT 0",
    # The stretches of this home's logs that go as one envelope each. They are sealed anew for each carrier.
    """CREATE TABLE cuts (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        log INTEGER NOT NULL,
        first INTEGER NOT NULL,
        last INTEGER NOT NULL,
        offset INTEGER NOT NULL,
        recipient BLOB NOT NULL,
        tag BLOB NOT NULL,
        tries INTEGER NOT NULL,
        is_carried INTEGER NOT NULL DEFAULT 0,
        opened_at INTEGER
    )""",
    "CREATE INDEX cuts_by_log ON cuts (log, recipient, first, offset)",
    # Followed logs that a peer has named before anything of them had come.
    """CREATE TABLE awaited (
        peer INTEGER NOT NULL,
        author BLOB NOT NULL,
        log_id INTEGER NOT NULL,
        topic TEXT NOT NULL,
        generation INTEGER NOT NULL,
        complete INTEGER NOT NULL,
        PRIMARY KEY (peer, author, log_id)
    ) WITHOUT ROWID""",
    "CREATE TABLE link_bytes (month INTEGER, key BLOB, bytes INTEGER, PRIMARY KEY (month, key)) WITHOUT ROWID",
]

# Small tables that nothing else could restore. Each gets an index of all its columns, which `salvage` reads.
_PRECIOUS = """allowed barred blocks damage effective_handovers handed_topics handovers hub_secrets own
    own_generations retention_rule retired_secrets scopes source_places
    ssb_pubs ssb_roots tombstones unrecovered
    appointments readers reading_keys shares"""


def _note_batches(db: Database) -> None:
    batches.Batches(db).note_all(Path(db.filename).with_name("payloads") if db.filename else None)


def _add_spares(db: Database) -> None:
    for table in _PRECIOUS.split():
        columns = [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", (table,))]
        db.execute(f"CREATE INDEX spare_{table} ON {table} ({', '.join(columns)})")
    db.execute("CREATE INDEX spare_counters ON counters (name, value) WHERE name = 'restricted'")


_VERSION_2 += [*batches.SCHEMA, _note_batches, _add_spares, *remnants.SCHEMA]
_VERSION_2 += ["CREATE INDEX allowed_by_key ON allowed (key)"]
_STEPS = (_VERSION_1, _VERSION_2)
VERSION = len(_STEPS)


def upgrade(db: Database, to: int = VERSION) -> None:
    """Inside the caller's transaction. The version is read again, since another process may have been quicker."""
    [(found,)] = db.execute("PRAGMA user_version")
    for version, steps in enumerate(_STEPS[found:to], found + 1):
        for step in steps:
            db.execute(step) if isinstance(step, str) else step(db)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {version}")
