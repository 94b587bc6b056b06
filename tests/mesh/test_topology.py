from contextlib import closing
from random import Random

import pytest

from logferry.formats.scopes import EVERYTHING, Follow, Scope
from logferry.mesh.topology import Dialler, Role, Target, read_role
from logferry.mesh.topology.dialler import GRACE_SECONDS, LONGEST_RETRY_SECONDS
from logferry.mesh.topology.neighbours import MAX_CHOSEN, choose
from logferry.mesh.topology.roles import Circle
from logferry.node.home.address import Address
from logferry.node.net.gossip_port import settings_for

from support.homes import open_store
from support.logs import key_of

A, B = bytes(32), b"\1" * 32


def links_of(roles, turn=0):
    tokens = {key: frozenset(circle.token for circle in role.circles) for key, role in roles.items()}
    return {
        key: choose(key, role, {k: t for k, t in tokens.items() if k != key}, turn)
        for key, role in roles.items()
    }


def hops_from(start, links, among):
    hops, edge = {start: 0}, [start]
    neighbours = {key: set(chosen) for key, chosen in links.items()}
    for key, chosen in links.items():
        for other in chosen:
            neighbours[other].add(key)
    for key in edge:
        for other in neighbours[key] & among - hops.keys():
            hops[other] = hops[key] + 1
            edge.append(other)
    return hops


@pytest.mark.parametrize("seed", range(30))
def test_every_logs_followers_reach_its_author_through_followers_alone(seed):
    chance = Random(seed)
    keys = [chance.randbytes(32) for _ in range(chance.choice([3, 10, 60]))]
    scopes = [Scope(topic, author) for topic in [None, *"abc"] for author in [None, *keys[:2]]]
    scopes = chance.sample(scopes, chance.randrange(1, len(scopes)))
    roles = {}
    for key in keys:
        circles = {
            Circle(chance.choice(scopes), chance.random() < 0.2): None for _ in range(chance.randrange(3))
        }
        widest = tuple(circle for circle in circles if circles.keys().isdisjoint(circle.wider()))
        roles[key] = Role(widest, (Scope(chance.choice("abc"), key),))
    links = links_of(roles)
    assert max(map(len, links.values())) <= MAX_CHOSEN
    for author, role in roles.items():
        for is_partial in (False, True):  # whole copies must not depend on partial ones
            narrowest = Circle(role.sources[0], is_partial)
            followers = {key for key in keys if {narrowest, *narrowest.wider()} & set(roles[key].circles)}
            assert hops_from(author, links, followers).keys() == followers | {author}


def test_followers_of_an_author_and_of_its_topic_meet_after_it_has_gone():
    by_author, by_topic = (
        Role((Circle(scope, False),)) for scope in (Scope(None, b"c" * 32), Scope("readings"))
    )
    assert links_of({A: by_author, B: by_topic}) == {A: [B], B: []}
    assert links_of({A: Role((Circle(EVERYTHING, True),)), B: by_topic}) == {A: [B], B: []}


def test_a_large_ring_has_short_paths_and_no_crowded_node():
    chance = Random(0)
    roles = {chance.randbytes(32): Role((Circle(EVERYTHING, False),)) for _ in range(500)}
    links = links_of(roles)
    assert max(hops_from(next(iter(roles)), links, set(roles)).values()) <= 8
    assert max(sum(key in chosen for chosen in links.values()) for key in roles) <= 15


def test_more_needs_than_links_take_turns():
    topics = [Scope(f"topic{number}") for number in range(30)]
    roles = {bytes([n + 1]) * 32: Role((Circle(scope, False),)) for n, scope in enumerate(topics)}
    roles[A] = Role((), tuple(scope._replace(author=A) for scope in topics))
    turns = [links_of(roles, turn)[A] for turn in range(3)]
    assert [len(chosen) for chosen in turns] == [MAX_CHOSEN] * 3
    assert len(set().union(*turns)) == 30


def test_a_role_names_only_its_widest_follows(peer):
    alice = peer("alice", Follow(Scope("readings")))
    for follow in [Follow(Scope("readings", B)), Follow(Scope("photos"), max_payload=9)]:
        alice.store.interests.follow(follow)
    alice.store.interests.offer(Scope("imported"))
    alice.append([b"x"], topic="own")
    circles, sources = read_role(alice.key.public, alice.store)
    assert set(circles) == {(Scope("readings"), False), (Scope("photos"), True)}
    assert sources == (Scope("own", alice.key.public), Scope("imported"))


def test_retries_back_off_with_jitter():
    dialler, pauses, failed_at = Dialler(A, Random(0)), [], 0
    for tick in range(30_000):
        if dialler.steer([Target(B, A, ("there",))], set(), tick / 100)[0]:
            pauses.append(tick / 100 - failed_at)
            dialler.ended(B, failed_at := tick / 100)
    assert pauses[1] <= 0.26 and pauses[1:8] == sorted(pauses[1:8])
    assert all(LONGEST_RETRY_SECONDS / 2 <= pause <= LONGEST_RETRY_SECONDS + 0.01 for pause in pauses[8:])
    assert len(set(pauses[8:])) > 5


@pytest.mark.parametrize(("owner", "other", "hangs_up"), [(A, B, False), (B, A, True)])
def test_of_two_nodes_that_dial_each_other_one_hangs_up(owner, other, hangs_up):
    dialler, wanted = Dialler(owner, Random(0)), [Target(other, A, ("there",))]
    assert Dialler(owner, Random(0)).steer(wanted, {other}, 0) == ([], [])
    assert dialler.steer(wanted, set(), 0) == (wanted, [])
    assert dialler.steer(wanted, {other}, GRACE_SECONDS + 1) == ([], [other] * hangs_up)


@pytest.mark.parametrize(
    ("own", "address", "is_allowed"),
    [
        ("127.0.0.1", "127.0.0.2:1", True),
        ("127.0.0.1", "192.0.2.1:1", False),
        ("192.0.2.9", "192.0.2.1:1", True),
        ("192.0.2.9", "[2001:db8::1]:1", True),
        ("192.0.2.9", "127.0.0.1:1", False),
        ("192.0.2.9", "[::ffff:127.0.0.1]:1", False),
        ("192.0.2.9", "169.254.0.1:1", False),
        ("192.0.2.9", "224.0.0.1:1", False),
        ("192.0.2.9", "255.255.255.255:1", False),
        ("192.0.2.9", "hub.example:1", False),
        ("192.0.2.9", "nonsense", False),
    ],
)
def test_where_gossip_may_lead(own, address, is_allowed):
    """Only the rule is asked; nothing is sent."""
    assert settings_for(A, Address(own), ()).may_send_to(address) == is_allowed


def test_an_author_or_follower_passes_over_a_member_that_makes_an_exception_for_its_topic(tmp_path):
    with closing(open_store(tmp_path)) as store, store.transaction():
        store.interests.follow(Follow(EVERYTHING))
        store.interests.follow(Follow(Scope("readings"), tail=2))
        excepting = frozenset(circle.token for circle in read_role(b"", store).circles)
    members = {bytes([n]) * 32: excepting for n in range(1, 9)}
    members[whole := b"w" * 32] = frozenset([Circle(EVERYTHING, False).token])
    for author in (key_of(name).public for name in "abcd"):
        assert choose(author, Role((), (Scope("readings", author),)), members, 0) == [whole]
        assert choose(author, Role((Circle(Scope("readings"), False),)), members, 0) == [whole]
