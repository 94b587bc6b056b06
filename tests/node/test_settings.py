import pytest

from logferry import HomeError, InputError, Node
from logferry.node.home.address import Address
from logferry.node.home.ticket import Ticket

from support.commands import Cli

TICKET = Ticket(bytes(range(32)), bytes(32), (Address("hub.example", 7654), Address("::1", 80)))


def test_a_ticket_survives_wrapped_lines():
    text = TICKET.encode()
    assert Ticket.parse(f" {text[:40]}\r\n  {text[40:]}\n") == TICKET


def test_a_cut_or_mistyped_ticket_is_refused_and_never_quoted():
    text = TICKET.encode()
    mistyped = [text[:at] + ("B" if text[at] == "A" else "A") + text[at + 1 :] for at in range(len(text) - 1)]
    for wrong in [*mistyped, *(text[:end] for end in range(len(text)))]:
        with pytest.raises(InputError) as raised:
            Ticket.parse(wrong)
        assert text[10:30] not in str(raised.value)


def edit(home, old, new):
    Node(home).close()
    (home / "config.toml").write_text((home / "config.toml").read_text().replace(old, new))


def test_a_ticket_gives_the_advertised_address(tmp_path):
    edit(tmp_path, "version", '\ufeffadvertise = "hub.example:99"\r\nversion')
    with Node(tmp_path, listen="127.0.0.1:0") as node:
        assert Ticket.parse(node.ticket).addresses == (("hub.example", 99),)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("listen", "lisen", "no setting `lisen`"),
        ("version", "Version", "`Version`.*Did you mean `version`"),
        ("network =", "NETWORK =", "`NETWORK`.*Did you mean `network`"),
        ("version = 1", 'version = "1"', "`version` must be a whole number"),
        ("version = 1", "", "`version` is missing"),
        ('"auto"', "true", "`compression` must be text"),
        ('"auto"', '"fast"', "not one of auto, on and off"),
        ("version = 1", "version = 2", "reads version 1"),
        ("peers = []", 'peers = ["x"]', "not a ticket"),
        ("peers = []", "peers = [", "line"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, old, new, cause):
    edit(tmp_path, old, new)
    with pytest.raises(HomeError, match=cause):
        Node(tmp_path)


def test_settings_in_another_encoding_say_so(tmp_path):
    Node(tmp_path).close()
    path = tmp_path / "config.toml"
    path.write_text(path.read_text(), "utf-16")
    with pytest.raises(HomeError, match="is not in UTF-8"):
        Node(tmp_path)


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_new_ticket_leaves_comments_and_other_settings_alone(tmp_path, start, end):
    spare, moved = Ticket(bytes(32), bytes(32), TICKET.addresses), Ticket(TICKET.key, bytes(32), (Address(),))
    Node(tmp_path).close()
    lines = ["# Zürich", "version = 1", f'network = "{"00" * 32}"  # secret', "peers = ["]
    lines += [f'  "{spare.encode()}",  # spare', f'  "{TICKET.encode()}",', "]", "# gossip = false", ""]
    path = tmp_path / "config.toml"
    path.write_bytes((start + end.join(lines)).encode())
    Node(tmp_path, join=moved.encode()).close()
    assert path.read_text().split("\n") == [*lines[:4], f'  "{moved.encode()}",', lines[4], *lines[6:]]
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_device_joins_the_hub_that_replaces_its_own(tmp_path):
    device = Cli(tmp_path / "device")
    with Node(device.home, join=TICKET.encode()) as node:
        node.log("readings").append({"celsius": 4})
    with Node(tmp_path / "hub", listen="127.0.0.1:0") as hub:
        hub.follow("readings")
        assert device.json("join", hub.ticket) == {"joined": [hub.id, TICKET.key.hex()]}
        assert device.json("join", hub.ticket, "--replace") == {"joined": [hub.id]}
        with Node(device.home) as node:
            assert node.sync().sent == 1
            assert Ticket.parse(node.ticket).network == Ticket.parse(hub.ticket).network
