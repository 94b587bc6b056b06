"""Standard input. Each line is on disk before the next read, since it cannot be read again."""

import os
import select
import threading

from logferry.errors import UsageError
from logferry.records.lines import START, Line
from logferry.records.options import Options
from logferry.sources.decoder import CHUNK_BYTES, Decoder, Memory
from logferry.sources.sinks import StreamSink, reject

_LOOK_SECONDS = 0.2  # between looks at whether to stop


class Pipe:
    def __init__(self, descriptor: int, options: Options, sink: StreamSink) -> None:
        form = options.choose_format("jsonl")
        if form is None or form == "raw":
            raise UsageError("`collect` reads lines; `append --format raw` takes a whole input")
        self._descriptor, self._form, self._sink, self._decoder = descriptor, form, sink, Decoder(options)
        self._data, self._start, self._after = b"", b"", START
        self._memory: Memory = None

    def run(self, stop: threading.Event, once: bool) -> None:
        """Until it ends. At a stop it takes what already waits in the pipe."""
        while True:
            is_stopping = stop.is_set()
            if select.select([self._descriptor], [], [], 0 if is_stopping else _LOOK_SECONDS)[0]:
                if not (data := os.read(self._descriptor, CHUNK_BYTES - len(self._data))):
                    self._take(is_last=True)
                    break
                self._data, self._start = self._data + data, self._start or data[:1]
                self._take(is_last=False)
            if is_stopping:
                break
        self._give_up("the pipe was stopped or ended before it could be read")

    def _take(self, is_last: bool) -> None:
        while self._data:
            taken = self._decoder.decode(
                "-",
                self._form,
                self._start,
                self._data,
                self._after,
                self._memory,
                "meant" if is_last else "open",
            )
            if taken.doubt:
                self._sink.complain(taken.doubt)
            if taken.done.end == self._after.end or not (taken.first_end or self._after.end):
                if len(self._data) >= CHUNK_BYTES:
                    self._give_up(taken.doubt or "no header has come")
                return
            self._sink.spool([each for _, each in taken.records], [each for _, each in taken.rejects], {})
            self._data = self._data[taken.done.end - self._after.end :]
            self._after, self._memory = taken.done, taken.memory

    def _give_up(self, reason: str) -> None:
        lines = self._data.splitlines()
        self._sink.spool([], [reject("-", reason, line) for line in lines if line.strip()], {})
        if self._after.end:
            self._after = Line(self._after.number + len(lines), "", self._after.end + len(self._data))
        self._data = b""
