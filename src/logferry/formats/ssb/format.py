"""SSB's feeds, as a `LogFormat`. A feed is a log with id 0 and no topic."""

from logferry.formats.bamboo import LogKey
from logferry.formats.interface import LogFormat
from logferry.formats.ssb import ids, messages
from logferry.formats.ssb.messages import Message


class SsbFormat(LogFormat[Message]):
    name = "ssb"
    bundle_kind = 9
    lake_topic = "ssb_messages"
    noun = "message"
    side = "ssb"
    has_payloads = False
    decode = staticmethod(messages.decode)
    fork_position = staticmethod(messages.fork_position)
    show_author = staticmethod(ids.feed_id)
    show_hash = staticmethod(ids.message_id)

    def parse_author(self, text: str) -> bytes | None:
        return ids.parse_feed_id(text) if ids.looks_like_feed_id(text) else None

    def show_log(self, log: LogKey) -> str:
        return ids.feed_id(log.author)


FORMAT = SSB = SsbFormat()
