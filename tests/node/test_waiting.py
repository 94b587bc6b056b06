import signal
import threading
from concurrent.futures import Future

import pytest

from logferry.node.home.results import wait_for


def test_a_signal_that_another_thread_takes_still_ends_the_wait():
    future, is_over = Future(), threading.Event()

    def work():
        is_over.wait(0.1)
        signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
        if not is_over.wait(10):
            future.set_result("the signal was heeded only now")

    earlier = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=work).start()
            wait_for(future)
    finally:
        is_over.set()
        signal.signal(signal.SIGUSR1, earlier)
    assert future.cancelled()
