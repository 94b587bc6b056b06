"""A small application on a Bamboo endpoint, with its logs in memory."""

from logferry.protocols.bamboo import Held, events


class Peer:
    """Holds `entries` and `payloads` by (log, seq). All that it hears is checked against `truth`."""

    def __init__(self, endpoint, rng, truth, entries, payloads):
        self.endpoint, self.entries, self.payloads = endpoint, entries, payloads
        self.unanswered = []
        self.seen = set()  # the kinds of event
        self._rng, self._truth = rng, truth
        self._parts = {}

    def held(self, log):
        return Held(lambda seq: self.entries.get((log, seq)))

    def open_requests(self):
        return [request for request in self.endpoint.requests if request.is_open]

    def hear(self, limit=None):
        while limit != 0 and (event := self.endpoint.next_event()):
            limit = limit and limit - 1
            self.seen.add(type(event).__name__)
            self._handle(event)

    def send(self, request, *, in_pieces=False):
        """Offers the next item, if we hold its entry. True if the cursor moved."""
        item, before = request.next_to_send, (request.ours.index, request.ours.offset)
        if item and (entry := self.entries.get((request.log, item.seq))):
            payload = self.payloads.get((request.log, item.seq))
            rest = payload and payload[request.ours.offset :]
            if rest and in_pieces:
                rest = rest[: self._rng.randint(1, len(rest))]
            self.endpoint.sender.offer(request, entry, rest)
        return before != (request.ours.index, request.ours.offset)

    def err_and_apologize(self, request):
        """As a greedy relay whose source turns out bad."""
        item, cursor = request.next_to_send, request.ours
        entry = item and item.is_payload and self.entries.get((request.log, item.seq))
        if not entry or cursor.offset == entry.size or cursor.apologized_at >= cursor.index:
            return
        wanted = request.their_interest
        is_sent = wanted.min_size <= entry.size <= min(wanted.max_size, request.their_eagerness)
        if is_sent and cursor.index >= request.theirs.index:
            self.endpoint.sender.offer(
                request, entry, b"!" * self._rng.randint(1, entry.size - cursor.offset)
            )
            self.endpoint.sender.apologize(request)

    def _handle(self, event):
        request = event.request
        match event:
            case events.Proposed():
                self.unanswered.append(request)
            case events.Metadata(_, entry):
                self._keep(entry)
            case events.Run(_, records):
                for entry, payload in records:
                    self._keep(entry)
                    self._take_bytes(request, entry, 0, payload)
            case events.PayloadData(_, entry, offset, data):
                self._take_bytes(request, entry, offset, data)
            case events.Apologized() | events.PayloadSkipped():
                self._parts.pop(request, None)

    def _keep(self, entry):
        assert entry == self._truth[entry.log, entry.seq][0]
        self.entries[entry.log, entry.seq] = entry

    def _take_bytes(self, request, entry, offset, data):
        true_payload = self._truth[entry.log, entry.seq][1]
        is_greedy = self.endpoint.receiver.is_greedy
        assert data == true_payload[offset : offset + len(data)] or (is_greedy and set(data) == set(b"!"))
        seq, part = self._parts.get(request, (None, b""))
        part = (part if seq == entry.seq and offset else b"") + data
        self._parts[request] = entry.seq, part
        if entry.matches(part):
            self.payloads[entry.log, entry.seq] = part
