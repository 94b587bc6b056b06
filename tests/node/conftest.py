from contextlib import ExitStack

import pytest

from logferry import Node

from support.homes import make_reader


class Nodes:
    """Opens nodes by name, and closes them after the test."""

    def __init__(self, folder, stack, are_readers):
        self.folder, self._stack, self._are_readers = folder, stack, are_readers

    def __call__(self, name, **options):
        if self._are_readers:
            with Node(self.folder / name, join=options.get("join"), key=options.get("key")) as node:
                make_reader(node)
        return self._stack.enter_context(Node(self.folder / name, **options))

    def serving(self, name, join=None, **options):
        """It follows everything and does not gossip, so its only links are those that the test makes."""
        Node(self.folder / name, join=join).close()
        settings = self.folder / name / "config.toml"
        settings.write_text(settings.read_text().replace("gossip = true", "gossip = false"))
        node = self(name, listen="127.0.0.1:0", **options)
        node.follow(everything=True)
        return node

    def member(self, name, network):
        """A serving node that has a ticket's secret, and has joined nobody."""
        Node(self.folder / name, join=network).close()
        settings = self.folder / name / "config.toml"
        settings.write_text(settings.read_text().replace(f'"{network}"', ""))
        return self.serving(name)


@pytest.fixture
def nodes(tmp_path, request):
    with ExitStack() as stack:
        yield Nodes(tmp_path, stack, request.node.get_closest_marker("among_readers"))
