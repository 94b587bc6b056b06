"""Datagrams recorded from the Go library andydunstall/scuttlebutt. Their addresses are data; nothing is sent."""

import json
from random import Random

import pytest

from logferry.formats.varu64 import Malformed
from logferry.protocols.gossip import Gossiper, codec

from support.needs import public_file

KINDS = {"digest-request": 1, "digest-response": 2, "delta": 3}


@pytest.fixture(scope="module")
def rows():
    return [json.loads(line) for line in public_file("vectors/gossip/packets.jsonl").read_text().splitlines()]


def update_of(address, entry):
    return address, entry["key"].encode(), bytes.fromhex(entry["value_hex"]), entry["version"]


def held(node):
    members = [node._members.own, *node.members.values()]
    return {
        m.address: (m.version, [(m.address, key, *pair) for key, pair in m.entries.items()]) for m in members
    }


def test_each_valid_packet_decodes_and_encodes(rows):
    valid = [row for row in rows if row.get("valid")]
    assert len(valid) > 50
    for row in valid:
        data, kind = bytes.fromhex(row["hex"]), codec.Kind(KINDS[row["type"]])
        if kind is codec.Kind.DELTA:
            entries, write = [update_of(entry["addr"], entry) for entry in row["entries"]], codec.update_bytes
            assert codec.decode(data) == codec.Delta(entries)
        else:
            entries, write = (
                [(entry["addr"], entry["version"]) for entry in row["entries"]],
                codec.version_bytes,
            )
            assert codec.decode(data) == codec.Digest(kind, entries)
        assert codec.packet(kind, (write(*entry) for entry in entries)) == data


def test_each_invalid_packet_is_dropped_whole(rows):
    invalid = [bytes.fromhex(row["hex"]) for row in rows if row.get("valid") is False]
    node = Gossiper("us", 0, Random(0), 0)
    for data in invalid:
        with pytest.raises(Malformed):
            codec.decode(data)
        node.receive(data, "them", 0)
    assert (node.dropped, node.members, node.take_datagrams()) == (len(invalid), {}, [])
    assert invalid


@pytest.mark.parametrize(
    "scenario",
    [
        "three-nodes",
        "no-keys",
        "odd-values",
        "large-version",
        "delta-512",
        "delta-over-limit",
        "restart",
        "made-input",
    ],
)
def test_replaying_a_scenario_gives_its_state(rows, scenario, monkeypatch):
    # Go never answers a digest that is ahead of itself; we begin a new generation, which has its own test.
    nodes, states = {}, 0

    def node(address):
        if address not in nodes:
            nodes[address] = Gossiper(address, 0, Random(0), 0)
            monkeypatch.setattr(nodes[address], "_begin_generation", lambda _: None)
        return nodes[address]

    for row in (row for row in rows if row["scenario"] == scenario):
        match row["kind"]:
            case "set":
                node(row["addr"])._members.own.put(*update_of(None, row)[1:])
            case "restart":
                del nodes[row["node"]]
            case "packet":
                node(row["to"]).receive(bytes.fromhex(row["hex"]), row["from"], 0)
            case "state":
                states += 1
                assert held(node(row["node"])) == {
                    address: (peer["version"], [update_of(address, entry) for entry in peer["entries"]])
                    for address, peer in row["peers"].items()
                }
    assert states
