"""p2panda's logs, as a `LogFormat`. A log's topic is its schema's id."""

from logferry.formats.bamboo import Entry
from logferry.formats.interface import LogFormat
from logferry.formats.p2panda import entries, operations
from logferry.formats.p2panda.ids import DEFINITIONS


class P2pandaFormat(LogFormat[Entry]):
    name = "p2panda"
    bundle_kind = 8
    lake_topic = "documents"
    basic_topics = DEFINITIONS
    is_chain = False
    has_records = False
    decode = staticmethod(entries.decode)

    def topic_of(self, entry: Entry, payload: bytes) -> str:
        return operations.decode(payload).schema_id

    def show_hash(self, hash: bytes) -> str:
        return entries.id_of(hash).hex()


FORMAT = P2PANDA = P2pandaFormat()
