"""A loopback relay for one connection, which can stop forwarding at an exact byte."""

import select
import socket
import threading
from contextlib import contextmanager, suppress

from logferry.node.address import Address
from logferry.node.ticket import Ticket


@contextmanager
def cutting(ticket, after_bytes, on_cut=lambda: None):
    """Yields a ticket to the same node. Once `after_bytes` have crossed, it calls `on_cut` and hangs up."""
    target = Ticket.parse(ticket)

    def forward():
        left = after_bytes
        with listener.accept()[0] as near, socket.create_connection(target.addresses[0]) as far:
            with suppress(OSError):
                while left and (ready := select.select([near, far], [], [], 60)[0]):
                    if not (data := ready[0].recv(min(left, 1 << 16))):
                        return
                    (far if ready[0] is near else near).sendall(data)
                    left -= len(data)
            on_cut()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        thread = threading.Thread(target=forward)
        thread.start()
        yield target._replace(addresses=(Address(*listener.getsockname()),)).encode()
        thread.join()
