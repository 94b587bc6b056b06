"""What a station has signed."""

import json

from logferry.formats.scopes import Scope
from logferry.node.ops.items import batch_in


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
