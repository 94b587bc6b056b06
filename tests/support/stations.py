"""What a station has signed."""

import json

from logferry.errors import InputError
from logferry.formats.scopes import Scope
from logferry.records import Options
from logferry.replica.items import batch_in
from logferry.sources.growth import Growth


def data_of(node, topic="readings"):
    return [record.data for record in node.read(topic)]


def rejects_of(node, topic="readings"):
    with node._home.reading() as store:
        batches = [
            batch_in(log.name.key, row)
            for log in store.logs.within(Scope(topic))
            for seq in range(1, log.top + 1)
            for row in store.entries.page(log.id, seq, seq)
        ]
    return [json.loads(each) for batch in batches if batch and batch.is_rejects for each in batch.records]


class Cron:
    """Runs `append --new` on a file, with a dict for a home."""

    def __init__(self, path):
        self.path, self.kept = path, {}

    def run(self, **options):
        return [json.loads(row) for row in self.take(**options)]

    def take(self, **options):
        self.rows, self.rejects, problems = [], [], []
        self.complain = problems.append
        growth = Growth([str(self.path)], Options(**options), self, False, False)
        growth.collect()
        self.bad_lines = growth.bad_lines
        if problems:
            raise InputError(problems[0])
        return self.rows

    def remembered(self, prefix):
        return {name: state for name, state in self.kept.items() if state and name.startswith(prefix)}

    def sign(self, batches, changes):
        for batch in batches:
            (self.rejects if batch.is_rejects else self.rows).extend(batch.records)
        self.kept = self.kept | changes
