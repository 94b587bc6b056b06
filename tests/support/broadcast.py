"""Trees on ordered links with fixed delays, and a virtual clock."""

import heapq
from collections import Counter
from itertools import count
from math import inf

from logferry.protocols.ebt import Tree


class Network:
    def __init__(self, size, feeds):
        self.now = 0.0
        self.trees = [Tree(node) for node in range(size)]
        self.links = [{} for _ in range(size)]  # by neighbour: the delay, and the connection's number
        self.saved = {}
        self.frozen = set()
        self.counts = Counter()  # notes, copies, useful
        self.stored_at = {}
        self._agenda, self._order, self._timers = [], count(), [inf] * size
        for tree in self.trees:
            for feed in feeds:
                tree.request(feed, True, 0)

    def connect(self, client, server, delay=0.01):
        link = (delay, next(self._order))
        for node, peer in ((client, server), (server, client)):
            self.links[node][peer] = link
            saved = self.saved.get((node, peer))
            self.trees[node].connect(peer, self.now, is_client=node == client, saved_clock=saved)
        self.flush(client)
        self.flush(server)

    def disconnect(self, one, other):
        for node, peer in ((one, other), (other, one)):
            del self.links[node][peer]
            self.saved[node, peer] = self.trees[node].disconnect(peer, self.now)
            self.flush(node)

    def publish(self, node, messages=1):
        self.trees[node].appended(node, self.trees[node].clock.get(node, 0) + messages, self.now)
        self.flush(node)

    def run(self, seconds):
        until = self.now + seconds
        while self._agenda and self._agenda[0][0] <= until:
            self.now, _, node, action, arguments = heapq.heappop(self._agenda)
            if node not in self.frozen:
                action(node, *arguments)
                self.flush(node)
        self.now = until

    def flush(self, node):
        tree = self.trees[node]
        for peer, link in self.links[node].items():
            if (notes := tree.take_notes(peer)) is not None:
                self._at(self.now + link[0], peer, self._hear_notes, node, link, notes)
            while due := tree.take_due(peer, self.now):
                self._at(self.now + link[0], peer, self._hear_message, node, link, due.feed, due.first)
        if (deadline := tree.deadline) < self._timers[node]:
            self._timers[node] = deadline
            self._at(deadline, node, self._tick)

    def _at(self, when, node, action, *arguments):
        heapq.heappush(self._agenda, (when, next(self._order), node, action, arguments))

    def _tick(self, node):
        if self._timers[node] <= self.now:
            self._timers[node] = inf
            self.trees[node].tick(self.now)

    def _hear_notes(self, node, peer, link, notes):
        if self.links[node].get(peer) == link:
            self.counts["notes"] += len(notes)
            self.trees[node].receive_notes(peer, notes, self.now)

    def _hear_message(self, node, peer, link, feed, seq):
        tree = self.trees[node]
        if self.links[node].get(peer) == link:
            self.counts["copies"] += 1
            if tree.receive_message(peer, feed, seq, self.now):
                assert seq == tree.clock.get(feed, 0) + 1
                self.counts["useful"] += 1
                self.stored_at[node] = self.now
                tree.appended(feed, seq, self.now)
