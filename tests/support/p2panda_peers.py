"""A replica behind a replicator: the whole of what a caller has to do."""

from logferry.formats.forks import ForkProof
from logferry.formats.p2panda.entries import id_of
from logferry.formats.p2panda.records import in_delivery_order
from logferry.protocols.p2panda import Index, Replicator, Stream, events, lift
from logferry.protocols.p2panda.stream import MessageReader


class End:
    def __init__(self, replica, other, schema_ids, **options):
        self.replica = replica
        self.replicator = Replicator(replica.key.public, other.key.public, self.snapshot, **options)
        self.stream = Stream(self.replicator)
        self.events, self.sent, self.inbox = [], [], bytearray()
        if schema_ids is not None:
            self.replicator.announce(schema_ids, 1000)

    def snapshot(self, schema_ids):
        heads = [log[-1] for _, log in sorted(self.replica.logs.items())]
        wanted = [head.entry for head in heads if head.operation.schema_id in schema_ids]
        return Index((*head.log, head.seq, lift(*head.log, head.seq, id_of(head.hash))) for head in wanted)

    def handle_events(self):
        for event in iter(self.replicator.next_event, None):
            self.events.append(event)
            if isinstance(event, events.Arrived):
                self.replica.add(event.record)
                self.replicator.changed()
            elif isinstance(event, events.Wanted):
                logs = self.replica.logs
                spans = [logs[log[:2]][min(log.theirs, log.ours - 1) : log.ours] for log in event.logs]
                for record in in_delivery_order(record for span in spans for record in span):
                    event.session.send(record.entry.encoded, record.payload)
                event.session.sent_all()

    def output(self, now=0, budget=1 << 16):
        self.handle_events()
        data = self.stream.take(now, budget)
        self.sent += MessageReader().receive(data)
        return data

    def seen(self, kind):
        return [item for item in (*self.events, *self.sent) if isinstance(item, kind)]

    def forks(self):
        return [verdict for verdict in self.replica.verdicts if isinstance(verdict, ForkProof)]


def join(one, other, schema_ids, **options):
    ends = End(one, other, schema_ids, **options), End(other, one, schema_ids, **options)
    run(ends)
    return ends


def step(pair, rng):
    """One side writes a little, or reads a little."""
    end, other = rng.sample(pair, 2)
    if rng.random() < 0.5:
        other.inbox += end.output(budget=rng.choice([1, 1, 500]))
    else:
        read(end, rng.choice([1, 50, 300, 9999]))


def read(end, count, now=0):
    if data := bytes(end.inbox[:count]):
        del end.inbox[:count]
        end.stream.receive(data, now)
    end.handle_events()


def run(*pairs, now=0):
    """Until nobody has more to say."""
    for _ in range(200):
        moved = 0
        for one, other in pairs:
            for sender, receiver in ((one, other), (other, one)):
                receiver.inbox += sender.output(now)
                moved += len(receiver.inbox)
                read(receiver, len(receiver.inbox), now)
        if not moved:
            return
    raise AssertionError("the peers never fell silent")
