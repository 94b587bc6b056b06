import pytest

from support.wires import Peer, Wires


@pytest.fixture
def peer(tmp_path):
    peers = []

    def make(*args, **options):
        peers.append(Peer(tmp_path, *args, **options))
        return peers[-1]

    yield make
    for made in peers:
        made.store.close()


@pytest.fixture(params=range(3))
def wires(request):
    return Wires(request.param)
