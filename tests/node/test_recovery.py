import asyncio
import json
import shutil
from base64 import b64encode
from contextlib import ExitStack

import pytest

from logferry import AsyncNode, InputError, Node, SyncError, UsageError
from logferry.formats.ssb import ids
from logferry.store.own import Member

from support.commands import Cli
from support.logs import key_of
from support.ssb import feed
from support.ssb_peers import CAP, STACKS, js_peer

POST = {"type": "post", "text": "hi"}


@pytest.fixture
def make(tmp_path):
    with ExitStack() as stack:
        yield lambda name, **options: stack.enter_context(Node(tmp_path / name, **options))


@pytest.fixture
def hub(make):
    node = make("hub", listen="127.0.0.1:0")
    node.follow("readings")
    return node


@pytest.fixture
def device(make, hub):
    node = make("device", join=hub.ticket)
    node.log("readings").extend(range_of(30))
    node.sync()
    return node


@pytest.fixture
def restored(make, device, tmp_path):
    return make("restored", key=tmp_path / "device/key")


def range_of(count):
    return [{"n": n} for n in range(count)]


def is_refused(node):
    try:
        node.log("probe").append({})
    except InputError as error:
        assert "logferry recover" in str(error)
        return True
    return False


def test_a_wiped_device_goes_on_where_it_was(hub, device, tmp_path):
    cli = Cli(tmp_path / "new")
    assert cli.json("init", "--key", tmp_path / "device/key", "--join", hub.ticket)["id"] == device.id
    assert "has not recovered" in cli("append", "readings", input="{}\n", expect=1).stderr
    result = cli.json("recover")
    assert (result["received"], result["complete"]) == (30, True)
    with Node(tmp_path / "new") as node:
        assert node.log("readings").append({}) == 31 and not node.sync().forks
        with pytest.raises(InputError, match="SSB feed"):
            node.publish(POST)
    assert len(list(hub.read("readings"))) == 31


def test_nothing_can_be_signed_before_and_a_sync_is_no_recovery(restored, hub):
    restored.sync(hub.ticket)
    for write in (
        lambda: restored.log("readings").end(),
        lambda: restored.publish(POST),
        lambda: restored.define_schema("sites", {"name": "str"}),
        lambda: restored.delete_document("0020" + "0" * 64),
    ):
        with pytest.raises(InputError, match="has not recovered"):
            write()
    with pytest.raises(UsageError, match="knows no peer"):
        restored.recover()
    assert is_refused(restored)


def test_every_known_peer_is_asked_and_the_longest_answer_counts(make, hub, device, tmp_path):
    joined, member = (make(name, join=hub.ticket, listen="127.0.0.1:0") for name in ("joined", "member"))
    hub.close()  # or it would pass the newer entries on
    given = make("hub", listen="127.0.0.1:0")
    for peer, topic in ((joined, "alarms"), (member, "notes")):
        peer.follow(topic)
        device.log(topic).extend(range_of(3))
        device.sync(peer.ticket)
    node = make("new", key=tmp_path / "device/key", join=joined.ticket)
    with node._home.writing() as store:
        store.own.set_members([Member(member.id, member.address, False, None, True)])
    assert node.recover(given.ticket).received == 36
    assert [node.log(topic).append({}) for topic in ("readings", "alarms", "notes")] == [31, 4, 4]


def test_a_peer_that_is_gone_is_named_until_the_risk_is_accepted(make, hub, device, tmp_path):
    gone = make("gone", join=hub.ticket, listen="127.0.0.1:0")
    node = make("new", key=tmp_path / "device/key", join=gone.ticket)
    gone.close()
    with pytest.raises(SyncError, match=f"{gone.id} may hold more.*cannot reach") as failure:
        node.recover(hub.ticket)
    assert failure.value.result.received == 30 and is_refused(node)
    assert gone.id in Cli(tmp_path / "new")("recover", hub.ticket, "--accept-risk").stderr
    assert node.log("readings").append({}) == 31
    with pytest.raises(InputError):
        node.publish(POST)


@pytest.mark.parametrize(
    ("span", "doubt"), [((20, 25), "only part"), ((1, 10), "may go on past entry 10"), (None, "holds a log")]
)
def test_a_relay_with_part_of_a_log_or_none_justifies_nothing(make, hub, device, restored, span, doubt):
    relay = make("relay", listen="127.0.0.1:0")
    if span:
        relay.fetch("readings", hub.invite(reader=True), author=device.id, first=span[0], last=span[1])
    with pytest.raises(SyncError, match=doubt):
        restored.recover(relay.ticket)
    assert is_refused(restored)
    restored.recover(hub.ticket)
    assert restored.log("readings").append({}) == 31


def test_documents_come_back_in_schemas_that_the_home_never_heard_of(make, hub, device, restored):
    schema, unrelated = (
        device.define_schema("sites", {"name": "str"}),
        hub.define_schema("other", {"n": "int"}),
    )
    hub.follow(schema)
    hub.share(schema)
    hub.create_document(unrelated, {"n": 1})
    site = device.create_document(schema, {"name": "a"})
    device.sync()
    hub.update_document(site.id, {"name": "b"})
    device.sync()
    device.update_document(site.id, {"name": "c"})
    device.sync()
    restored.recover(hub.ticket)
    restored.update_document(site.id, {"name": "d"})
    restored.create_document(schema, {"name": "e"})
    assert not restored.sync(hub.ticket).forks and not hub.status()["forks"]
    assert sorted(each.fields["name"] for each in hub.documents(schema)) == ["d", "e"]
    assert unrelated not in str(restored.status()["follows"])


def test_a_hole_among_the_logs_of_documents_is_a_doubt(hub, device, restored):
    hidden, shared = (device.define_schema(name, {"n": "int"}) for name in ("hidden", "shared"))
    hub.follow(shared)
    device.create_document(hidden, {"n": 1})
    device.create_document(shared, {"n": 1})
    device.sync()
    with pytest.raises(SyncError, match="p2panda logs"):
        restored.recover(hub.ticket)


def test_a_key_that_never_wrote(make, tmp_path):
    make("first")

    async def run():
        async with AsyncNode(tmp_path / "new", key=tmp_path / "first/key") as node:
            assert (await node.recover(accept_risk=True)).complete
            return await node.log("readings").append({})

    assert asyncio.run(run()) == 1
    make("other")
    with pytest.raises(UsageError, match="another key"):
        make("other", key=tmp_path / "first/key")


@pytest.mark.parametrize("stack", STACKS)
def test_a_feed_comes_back_from_a_javascript_peer_that_thinks_it_up_to_date(tmp_path, stack):
    with js_peer(tmp_path / "js", stack) as peer:
        with Node(tmp_path / "home", ssb_cap=CAP) as node:
            peer("request", feed=node.ssb_id)
            for _ in range(3):
                node.publish(POST)
            node.sync(peer.address)
            node.sync(peer.address)
        shutil.move(tmp_path / "home/key", tmp_path)
        shutil.rmtree(tmp_path / "home")
        with Node(tmp_path / "home", key=tmp_path / "key", ssb_cap=CAP) as node:
            if stack == "db2":
                assert Cli(tmp_path / "home").json("recover", peer.address, "--ssb-cap", CAP)["received"] == 3
            else:
                node.add_pub(peer.address)
                assert node.recover().received == 3
            fourth = node.publish(POST)
            node.sync(peer.address)
            assert peer("get", feed=node.ssb_id, seq=4)["key"] == fourth and is_refused(node)


def test_a_secret_that_javascript_wrote_and_a_peer_that_lacks_the_feed(make, tmp_path):
    with js_peer(tmp_path / "js", "db2") as peer:
        text = (tmp_path / "js/secret").read_text()
    (tmp_path / "secret").write_text(text, "utf-8-sig", newline="\r\n")
    node = make("home", key=tmp_path / "secret", ssb_cap=CAP)
    assert "#" in text and node.ssb_id == peer.id
    with pytest.raises(SyncError, match="holds the feed"):
        node.recover(make("stranger", ssb="127.0.0.1:0", ssb_cap=CAP).ssb_address)
    with pytest.raises(InputError, match="has not recovered"):
        node.publish(POST)


def secret_of(private, **more):
    return json.dumps({"private": f"{b64encode(private).decode()}.ed25519", **more})


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        f"logferry-secret-key-1 {'ab' * 31}",
        secret_of(b"short"),
        secret_of(key_of("a").seed + key_of("b").public),
        secret_of(key_of("a").secret, id=ids.feed_id(key_of("b").public)),
    ],
    ids=range(6),
)
def test_a_bad_key_file_makes_no_home(tmp_path, text):
    (tmp_path / "secret").write_text(text)
    with pytest.raises(InputError, match=r"is damaged|is not a home's"):
        Node(tmp_path / "home", key=tmp_path / "secret")
    assert not (tmp_path / "home").exists()


def test_an_old_archive_of_the_feed_justifies_nothing(make, tmp_path):
    (tmp_path / "secret").write_text(secret_of(key_of("ann").secret))
    (tmp_path / "archive").write_bytes(feed("ann", 1)[0].encoded)
    node = make("home", key=tmp_path / "secret", ssb_cap=CAP)
    assert node.import_file(tmp_path / "archive", format="ssb").stored == 1
    with pytest.raises(SyncError, match="holds the feed"):
        node.recover(make("stranger", ssb="127.0.0.1:0", ssb_cap=CAP).ssb_address)
