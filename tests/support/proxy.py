"""Loopback relays, which stop forwarding at an exact byte."""

import select
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress

from logferry.node.home.address import Address
from logferry.node.home.ticket import Ticket


@contextmanager
def cutting(ticket, after_bytes, on_cut=lambda: None):
    """Yields a ticket to the same node. Once `after_bytes` have crossed, it calls `on_cut` and hangs up."""
    target = Ticket.parse(ticket)

    def forward():
        left = after_bytes
        with listener.accept()[0] as near, socket.create_connection(target.addresses[0]) as far:
            listener.close()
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


@contextmanager
def failing(ticket, after_bytes, times, is_silent):
    """Yields a ticket to the same node. The first `times` links go silent, or are cut, after so many bytes."""
    target, is_over = Ticket.parse(ticket), threading.Event()

    def forward():
        others, left, accepted = {}, {}, 0
        with ExitStack() as sockets:
            while not is_over.is_set():
                for ready in select.select([listener, *others], [], [], 0.05)[0]:
                    if ready is listener:
                        near = sockets.enter_context(listener.accept()[0])
                        far = sockets.enter_context(socket.create_connection(target.addresses[0]))
                        others |= {near: far, far: near}
                        left |= dict.fromkeys((near, far), after_bytes if accepted < times else 1 << 60)
                        accepted += 1
                    elif ready in others:
                        data = b""
                        with suppress(OSError):
                            others[ready].sendall(data := ready.recv(1 << 16))
                        left[ready] -= len(data)
                        if not data or left[ready] <= 0:
                            pair = others.pop(others[ready]), others.pop(ready)
                            for each in () if data and is_silent else pair:
                                each.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=forward)
        thread.start()
        try:
            yield target._replace(addresses=(Address(*listener.getsockname()),)).encode()
        finally:
            is_over.set()
            thread.join()
