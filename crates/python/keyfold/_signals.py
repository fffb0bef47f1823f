"""Signals that wait until a run is saved."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator

#: Seconds within which another signal is a copy: `timeout` signals a process and then its group.
ECHO = 1.0
SAVED = "the run is saved, and `resume` goes on from here"


@contextlib.contextmanager
def deferring_signals(interrupt: Callable[[], None]) -> Iterator[None]:
    """Calls `interrupt` at the first signal that would end the program, and ends it on leaving.

    A signal that is ignored, or that the program handles itself, is left alone.
    """
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [kind for kind in signal.Signals if kind.name in ("SIGINT", "SIGTERM", "SIGHUP")]
    usual = {int(number): signal.getsignal(number) for number in numbers if is_main}
    usual = {
        n: how for n, how in usual.items() if how in (signal.SIG_DFL, signal.default_int_handler)
    }
    owner = os.getpid()
    heard = list[tuple[int, float]]()

    def defer(number: int, _: object) -> None:
        # A forked worker inherits this handler, and has nothing to save.
        if os.getpid() != owner or (heard and time.monotonic() > heard[0][1] + ECHO):
            signal.signal(number, usual[number])
            signal.raise_signal(number)
        heard.append((number, time.monotonic()))
        interrupt()

    for number in usual:
        signal.signal(number, defer)
    try:
        yield
    finally:
        for number, how in usual.items():
            signal.signal(number, how)
    if heard:
        number = heard[0][0]
        raise KeyboardInterrupt(SAVED) if number == signal.SIGINT else SystemExit(128 + number)


@contextlib.contextmanager
def ignoring_ctrl_c() -> Iterator[None]:
    """Processes that start meanwhile keep ignoring Ctrl-C, and so live until the run is saved."""
    is_main = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGINT, signal.SIG_IGN) if is_main else None
    try:
        yield
    finally:
        if before is not None:
            signal.signal(signal.SIGINT, before)
