"""The manual's table of limits says what the code does."""

import pkgutil
import re
from collections import defaultdict
from importlib import import_module

import logferry

from support.needs import PROJECT

# By the first words of a row, the constants behind its figures.
CONSTANTS = {
    "one author; the": "",
    "the reserve of": "MIN_RESERVE_BYTES",
    "statements, beyond": "AUTHOR_MARGIN_BYTES HOME_MARGIN_BYTES",
    "a live link's": "RENEW_SECONDS",
    "statements of an": "MAX_STRANGER_BYTES MAX_ALL_STRANGERS_BYTES",
    "a payload; a": "MAX_PAYLOAD_BYTES MAX_SEQ",
    "generations of a": "MAX_GENERATION",
    "branches of a": "MAX_BRANCHES",
    "a note about": "MAX_BYTES MAX_OFFERED",
    "a statement": "MAX_STATEMENT_BYTES",
    "records in a": "MAX_RECORDS MAX_OPENED_BYTES MAX_PAYLOAD_BYTES",
    "under [`collect`]": "CHUNK_BYTES MAX_QUOTED_LINES",
    "a wait for": "BUSY_SECONDS",
    "problems kept for": "MAX_KEPT MAX_CAUSE_CHARS MAX_RECORDED",
    "findings that `check`": "MAX_LISTED",
    "a ticket; a": "_MAX_LENGTH _MAX_BYTES",
    "connecting; a handshake": "CONNECT_SECONDS HANDSHAKE_SECONDS",
    "connections to the": "MAX_CONNECTIONS MAX_HANDSHAKES",
    "links that peers": "MAX_LINKS MAX_LINKS_OF_A_KEY",
    "handshakes from one": "HANDSHAKE_BURST HANDSHAKES_A_SECOND",
    "warnings of failed": "WARNING_BURST WARNINGS_A_MINUTE",
    "unfinished messages and": "MAX_BUFFERED_BYTES FREE_BUFFER_BYTES",
    "processes that check": "MAX_PROCESSES ANSWER_SECONDS",
    "output that a": "MAX_UNSENT_BYTES",
    "links of one": "MAX_LINKS MAX_TRIES_IN_VAIN",
    "silence before a": "PING_SECONDS QUIET_PING_SECONDS",
    "a peer that": "STALL_SECONDS",
    "a supplier that": "TIMEOUT_SECONDS",
    "a note; its": "MAX_MESSAGE_BYTES MAX_DEPTH MAX_SCOPES MAX_HEADS MAX_RANGES",
    "an envelope; its": "MAX_BYTES MAX_CONTENT_BYTES MAX_RECIPIENTS",
    "envelopes of one": "MAX_OFFERED MAX_OPENED MAX_WORDS",
    "old reading keys": "MAX_OLD_KEYS",
    "blocked keys that": "MAX_BARRED",
    "a reason in": "MAX_TEXT",
    "a compressed packet": "MAX_COMPRESSED_BYTES",
    "a peer's open requests": "MAX_PEER_REQUESTS",
    "logs in transfer": "MAX_ACTIVE _MAX_WAITING MAX_LINGERING",
    "credit for entries": "DATA_WINDOW MAX_CREDIT_BYTES MIN_WINDOW",
    "entries decoded and": "MAX_UNCOMMITTED_BYTES MAX_UNCOMMITTED_BYTES",
    "old network secrets": "MAX_RETIRED MAX_BARRED",
    "members": "MAX_MEMBERS",
    "keys of a": "MAX_KEYS",
    "a gossip entry": "MAX_UPDATE_BYTES",
    "a gossip address": "MAX_ADDRESS MAX_DIAL_ADDRESS",
    "replies to one": "MAX_REPLIES",
    "bytes to a": "AMPLIFICATION",
    "peers that a": "MAX_CHOSEN",
    "a p2panda message": "MAX_MESSAGE_BYTES MAX_SCHEMA_IDS",
    "a Have": "MAX_HAVE_BYTES MAX_HAVE_LOGS",
    "pieces of a": "MAX_PIECES MAX_ITEMS MAX_RANGES",
    "CBOR": "MAX_DEPTH",
    "an operation; its": "MAX_OPERATION_BYTES MAX_FIELDS",
    "a schema's description": ("MAX_DESCRIPTION_CHARS MAX_SCHEMA_ID_CHARS"),
    "a blob's piece": "MAX_BLOB_PIECE_BYTES",
    "open sessions, each": "MAX_SESSIONS",
    "silence after a request for set": "ANSWER_SECONDS",
    "silence after a request for log": "STALL_SECONDS",
    "silence after our": "LEAVE_SECONDS",
    "an SSB message": "MAX_UNITS MAX_TEXT_BYTES MAX_DEPTH",
    "its sequence number": "MAX_SEQ",
    "one `publish`": "MAX_AT_ONCE",
    "hops; feeds replicated": "MAX_HOPS MAX_FEEDS",
    "an RPC frame": "MAX_FRAME_BYTES MAX_CALL_BYTES",
    "a peer's open streams": "MAX_OPEN_CALLS",
    "EBT sessions that": "MAX_SESSIONS_A_MINUTE",
    "frames on ended": "MAX_STRAY_FRAMES _FRAMES_IN_FLIGHT",
    "messages received and": "MAX_UNSTORED_BYTES MAX_ALL_UNSTORED_BYTES",
    "messages read from": "_BATCH",
    "answers that a": "MAX_UNSENT_BYTES SILENCE_SECONDS",
    "an SSB handshake": "HANDSHAKE_SECONDS SILENCE_SECONDS PING_SECONDS",
    "an SSB `sync`": "STALL_SECONDS ANSWER_SECONDS",
    "SSB connections; those": ("MAX_CONNECTIONS MAX_LINKS_OF_A_PEER MAX_LAN_PEERS"),
    "saved clocks": "MAX_CLOCKS",
    "a line, a": "MAX_RECORD_BYTES",
    "lines in one": "MAX_ROW_LINES",
    "nesting in a": "MAX_DEPTH",
    "columns; a column's": "MAX_COLUMNS MAX_NAME_LENGTH",
    "lines searched for": "_SAMPLE_LINES _SAMPLE_BYTES",
    "a roster": "MAX_ROSTER_BYTES",
    "a bundle's frame": "MAX_BODY_BYTES",
    "a record of": "MAX_RECORD_BYTES MAX_LINE_CHARS",
    "lines of each": "MAX_LINES _MAX_RANGES_SHOWN",
    "a payload that": "MAX_RETURNED_BYTES",
    "one round of": "ROUND_BYTES",
    "a segment or": "MAX_SEGMENT_ROWS MAX_FILE_BYTES",
    "an object in": "MAX_S3_BYTES",
    "a JSON record": "MAX_JSON_BYTES",
    "a manifest": "MAX_BYTES MAX_OPENED_BYTES",
    "operations that define": "MAX_DEFINITIONS",
    "nesting in `data`": "MAX_DEPTH MAX_PATHS_IN_FIELD MAX_PATHS",
    "the condition of": "MAX_CONDITION_CHARS",
    "findings in an": "MAX_FINDINGS",
    "HTTP clients at": "MAX_CLIENTS MAX_HEAD_BYTES CLIENT_SECONDS",
    "rows on a": "PAGE_ROWS MAX_LISTED MAX_PEERS",
    "a device's newest": "MAX_STATEMENTS MAX_UNHELD",
    "logs that one": "MAX_AWAITED",
    "devices and topics": "MAX_DEVICES MAX_TOPICS",
    "a payload in": "_MAX_SHOWN_BYTES",
    "rows of a": "_MAX_ROWS MAX_TABLE_ROWS",
}
UNITS = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40}


def figures(text):
    for power, less, number, unit in re.findall(r"2\^(\d+) \u2212 (\d+)|(\d[\d,]*)(?: ([KMGT]iB))?", text):
        yield 2 ** int(power) - int(less) if power else int(number.replace(",", "")) * UNITS[unit]


def constants():
    """Each name with its values, in whichever modules they are."""
    found = defaultdict(list)
    for module in pkgutil.walk_packages(logferry.__path__, "logferry."):
        if not module.name.endswith("__main__"):
            for name, value in vars(import_module(module.name)).items():
                found[name].append(value)
    return found


def test_every_figure_in_the_table_is_its_constant():
    text = (PROJECT / "docs/reference/limits.md").read_text()
    rows = re.findall(r"^\| (?!\*\*|What )(.+?) \| (.+?) \| .+ \|$", text, re.MULTILINE)
    assert len(rows) == len(CONSTANTS)
    known = constants()
    for start, names in CONSTANTS.items():
        [limit] = [limit for what, limit in rows if what.startswith(start)]
        for figure, name in zip(figures(limit), names.split(), strict=True):
            assert figure in known[name], (start, name)
