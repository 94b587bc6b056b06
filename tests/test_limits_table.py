"""The manual's table of limits says what the code does."""

import re
from importlib import import_module

from support.needs import PROJECT

# By the first words of a row, the constants behind its figures. A bare name is in the module before it.
CONSTANTS = {
    "one author; the": "",
    "statements, beyond": "replica.quotas.AUTHOR_MARGIN_BYTES HOME_MARGIN_BYTES",
    "a live link's": "node.net.endpoint.RENEW_SECONDS",
    "statements of an": "replica.quotas.MAX_STRANGER_BYTES MAX_ALL_STRANGERS_BYTES",
    "a payload; a": "replica.bamboo.MAX_PAYLOAD_BYTES store.logs.MAX_SEQ",
    "generations of a": "formats.topics.MAX_GENERATION",
    "branches of a": "replica.bamboo.MAX_BRANCHES",
    "a note about": "mesh.strands.notes.MAX_BYTES MAX_OFFERED",
    "a statement": "formats.statements.MAX_STATEMENT_BYTES",
    "records in a": "formats.batches.MAX_RECORDS MAX_OPENED_BYTES MAX_PAYLOAD_BYTES",
    "under [`collect`]": "sources.decoder.CHUNK_BYTES MAX_QUOTED_LINES",
    "a wait for": "store.locks.BUSY_SECONDS",
    "problems kept for": "store.problems.MAX_KEPT MAX_CAUSE_CHARS mesh.context.MAX_RECORDED",
    "findings that `check`": "node.ops.repair.MAX_LISTED",
    "a ticket; a": "node.home.ticket._MAX_LENGTH node.home.keyfiles._MAX_BYTES",
    "connecting; a handshake": "node.net.endpoint.CONNECT_SECONDS mesh.link.HANDSHAKE_SECONDS",
    "connections to the": "node.net.network.MAX_CONNECTIONS MAX_HANDSHAKES",
    "links that peers": "node.net.network.MAX_LINKS MAX_LINKS_OF_A_KEY",
    "handshakes from one": "node.net.admission.HANDSHAKE_BURST HANDSHAKES_A_SECOND",
    "warnings of failed": "node.net.admission.WARNING_BURST WARNINGS_A_MINUTE",
    "unfinished messages and": "node.net.admission.MAX_BUFFERED_BYTES FREE_BUFFER_BYTES",
    "processes that check": "node.net.verifiers.MAX_PROCESSES ANSWER_SECONDS",
    "output that a": "node.net.connection.MAX_UNSENT_BYTES",
    "links of one": "node.net.redials.MAX_LINKS MAX_TRIES_IN_VAIN",
    "silence before a": "protocols.bamboo.session.PING_SECONDS mesh.exchange.QUIET_PING_SECONDS",
    "a peer that": "mesh.exchange.STALL_SECONDS",
    "a supplier that": "protocols.ebt.suppliers.TIMEOUT_SECONDS",
    "a note; its": "mesh.messages.MAX_MESSAGE_BYTES MAX_DEPTH MAX_SCOPES MAX_HEADS MAX_RANGES",
    "an envelope; its": "formats.envelopes.MAX_BYTES MAX_CONTENT_BYTES MAX_RECIPIENTS",
    "envelopes of one": "mesh.envelopes.notes.MAX_OFFERED store.envelopes.MAX_OPENED bundles.writer.MAX_WORDS",
    "old reading keys": "replica.readers.MAX_OLD_KEYS",
    "a reason in": "mesh.messages.MAX_TEXT",
    "a compressed packet": "protocols.bamboo.packets.MAX_COMPRESSED_BYTES",
    "a peer's open requests": "protocols.bamboo.endpoint.MAX_PEER_REQUESTS",
    "logs in transfer": "mesh.puller.MAX_ACTIVE _MAX_WAITING MAX_LINGERING",
    "credit for entries": "protocols.bamboo.session.DATA_WINDOW mesh.budget.MAX_CREDIT_BYTES MIN_WINDOW",
    "entries decoded and": "mesh.intake.MAX_UNCOMMITTED_BYTES mesh.budget.MAX_UNCOMMITTED_BYTES",
    "old network secrets": "mesh.secrets.MAX_RETIRED mesh.messages.MAX_BARRED",
    "members": "protocols.gossip.members.MAX_MEMBERS",
    "keys of a": "protocols.gossip.members.MAX_KEYS",
    "a gossip entry": "protocols.gossip.gossiper.MAX_UPDATE_BYTES",
    "a gossip address": "protocols.gossip.gossiper.MAX_ADDRESS protocols.gossip.identity.MAX_DIAL_ADDRESS",
    "replies to one": "protocols.gossip.gossiper.MAX_REPLIES",
    "bytes to a": "protocols.gossip.gossiper.AMPLIFICATION",
    "peers that a": "mesh.topology.neighbours.MAX_CHOSEN",
    "a p2panda message": "protocols.p2panda.codec.MAX_MESSAGE_BYTES MAX_SCHEMA_IDS",
    "a Have": "protocols.p2panda.have.MAX_HAVE_BYTES MAX_HAVE_LOGS",
    "pieces of a": "protocols.p2panda.rounds.MAX_PIECES MAX_ITEMS MAX_RANGES",
    "CBOR": "formats.p2panda.cbor.MAX_DEPTH",
    "an operation; its": "formats.p2panda.operations.MAX_OPERATION_BYTES MAX_FIELDS",
    "a schema's description": (
        "formats.p2panda.schemas.MAX_DESCRIPTION_CHARS formats.p2panda.ids.MAX_SCHEMA_ID_CHARS"
    ),
    "a blob's piece": "formats.p2panda.schemas.MAX_BLOB_PIECE_BYTES",
    "open sessions, each": "protocols.p2panda.replicator.MAX_SESSIONS",
    "silence after a request for set": "protocols.p2panda.requests.ANSWER_SECONDS",
    "silence after a request for log": "protocols.p2panda.session.STALL_SECONDS",
    "silence after our": "protocols.p2panda.session.LEAVE_SECONDS",
    "an SSB message": "formats.ssb.messages.MAX_UNITS MAX_TEXT_BYTES formats.ssb.canonical.MAX_DEPTH",
    "its sequence number": "formats.ssb.messages.MAX_SEQ",
    "one `publish`": "cli.ssb_commands.MAX_AT_ONCE",
    "hops; feeds replicated": "formats.ssb.graph.MAX_HOPS mesh.ssb.swarm.MAX_FEEDS",
    "an RPC frame": "protocols.ssb.muxrpc.MAX_FRAME_BYTES MAX_CALL_BYTES",
    "a peer's open streams": "protocols.ssb.muxrpc.MAX_OPEN_CALLS",
    "EBT sessions that": "mesh.ssb.replication.MAX_SESSIONS_A_MINUTE",
    "frames on ended": "protocols.ssb.muxrpc.MAX_STRAY_FRAMES _FRAMES_IN_FLIGHT",
    "messages received and": "mesh.ssb.intake.MAX_UNSTORED_BYTES MAX_ALL_UNSTORED_BYTES",
    "messages read from": "mesh.ssb.supply._BATCH",
    "answers that a": "protocols.ssb.muxrpc.MAX_UNSENT_BYTES mesh.ssb.link.SILENCE_SECONDS",
    "an SSB handshake": "mesh.ssb.link.HANDSHAKE_SECONDS SILENCE_SECONDS PING_SECONDS",
    "an SSB `sync`": "mesh.ssb.finish.STALL_SECONDS mesh.ssb.invites.ANSWER_SECONDS",
    "SSB connections; those": (
        "node.ssb.network.MAX_CONNECTIONS mesh.ssb.swarm.MAX_LINKS_OF_A_PEER node.ssb.network.MAX_LAN_PEERS"
    ),
    "saved clocks": "store.ssb_peers.MAX_CLOCKS",
    "a line, a": "records.limits.MAX_RECORD_BYTES",
    "nesting in a": "records.limits.MAX_DEPTH",
    "columns; a column's": "records.limits.MAX_COLUMNS MAX_NAME_LENGTH",
    "lines searched for": "records.table._SAMPLE_LINES _SAMPLE_BYTES",
    "a roster": "records.roster.MAX_ROSTER_BYTES",
    "a bundle's frame": "bundles.frames.MAX_BODY_BYTES",
    "a record of": "bundles.ssb_archives.MAX_RECORD_BYTES bundles.p2panda_lines.MAX_LINE_CHARS",
    "lines of each": "bundles.tally.MAX_LINES _MAX_RANGES_SHOWN",
    "a payload that": "bundles.proofs.MAX_RETURNED_BYTES",
    "one round of": "lake.export.ROUND_BYTES",
    "a segment or": "lake.manifests.MAX_SEGMENT_ROWS lake.segments.MAX_FILE_BYTES",
    "a manifest": "lake.manifests.MAX_BYTES",
    "operations that define": "spark.audits.documents.MAX_DEFINITIONS",
    "nesting in `data`": "spark.tables.shapes.MAX_DEPTH MAX_PATHS_IN_FIELD MAX_PATHS",
    "findings in an": "spark.audits.reports.MAX_FINDINGS",
    "HTTP clients at": "node.web.server.MAX_CLIENTS MAX_HEAD_BYTES CLIENT_SECONDS",
    "rows on a": "node.web.page.PAGE_ROWS MAX_LISTED node.web.pictures.MAX_PEERS",
    "heads of one": "node.web.devices.MAX_HEADS",
    "devices and topics": "node.web.metrics.MAX_DEVICES MAX_TOPICS",
    "a payload in": "cli.cat._MAX_SHOWN_BYTES",
    "rows of a": "cli.status._MAX_ROWS cli.spark_output.MAX_TABLE_ROWS",
}
UNITS = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40}


def figures(text):
    for power, less, number, unit in re.findall(r"2\^(\d+) \u2212 (\d+)|(\d[\d,]*)(?: ([KMGT]iB))?", text):
        yield 2 ** int(power) - int(less) if power else int(number.replace(",", "")) * UNITS[unit]


def values(names):
    module = ""
    for dotted in names.split():
        within, _, name = dotted.rpartition(".")
        module = within or module
        yield getattr(import_module(f"logferry.{module}"), name)


def test_every_figure_in_the_table_is_its_constant():
    text = (PROJECT / "docs/reference/limits.md").read_text()
    rows = re.findall(r"^\| (?!\*\*|What )(.+?) \| (.+?) \| .+ \|$", text, re.MULTILINE)
    assert len(rows) == len(CONSTANTS)
    for start, names in CONSTANTS.items():
        [limit] = [limit for what, limit in rows if what.startswith(start)]
        assert list(figures(limit)) == list(values(names)), start
