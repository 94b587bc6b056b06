import pytest

from logferry import HomeError, InputError, Node
from logferry.node.address import Address
from logferry.node.ticket import Ticket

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
