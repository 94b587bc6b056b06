"""Many gossipers, in the simulator."""

from random import Random

from logferry.protocols.gossip import Settings

from support.gossip_cluster import Cluster

SETTINGS = Settings(expiry=60, secret=bytes(32))


def formed(size, **options):
    cluster = Cluster(0, SETTINGS, **options)
    first = cluster.start()
    for _ in range(size - 1):
        cluster.start(first)
    assert cluster.rounds_until(lambda: agree(cluster), 15)
    return cluster


def agree(cluster):
    return all(cluster.sees_up(node) == cluster.nodes.keys() - {node} for node in cluster.nodes)


def test_an_update_spreads_and_loss_convicts_nobody():
    cluster = formed(16, loss=0.1)
    *_, writer = cluster.nodes
    cluster.nodes[writer].set(b"k", b"v")
    assert cluster.rounds_until(lambda: cluster.all_hold(writer, b"k", b"v"), 8)
    cluster.run(200)
    assert cluster.false_downs == 0


def test_a_split_that_outlasts_every_expiry_heals_though_the_seed_is_gone():
    cluster = formed(9)
    seed, *rest = cluster.nodes
    del cluster.nodes[seed]
    cluster.can_reach = lambda one, other: (one in rest[:4]) == (other in rest[:4])
    cluster.run(300)
    assert [len(node.members) for node in cluster.nodes.values()] == [3] * 8
    cluster.can_reach = lambda one, other: True
    assert cluster.rounds_until(lambda: agree(cluster), 30)


def test_with_a_thousand_coming_and_going_the_dead_leave_and_a_newcomer_learns_the_living():
    cluster, chance = formed(20), Random(0)
    lasting, visitors = list(cluster.nodes), []
    for _ in range(100):
        visitors += [cluster.start(chance.choice(lasting)) for _ in range(10)]
        cluster.run(1)
        while len(visitors) > 20:
            del cluster.nodes[visitors.pop(0)]
    for visitor in visitors:
        del cluster.nodes[visitor]
    assert all(len(node.members) + len(node._members.removed) > 500 for node in cluster.nodes.values())
    newcomer = cluster.start(lasting[0])
    assert cluster.rounds_until(lambda: cluster.sees_up(newcomer) >= set(lasting), 100)
    assert cluster.rounds_until(lambda: all(len(node.members) == 20 for node in cluster.nodes.values()), 600)
    assert agree(cluster)
    assert 1200 < cluster.largest_datagram <= SETTINGS.payload_limit
