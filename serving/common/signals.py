"""Signal handlers that are installed for the duration of a `with` block."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


class Interrupted(KeyboardInterrupt):
    """The signal `number` requested termination. `outcome` is appended to the message."""

    def __init__(self, number: int, outcome: str = "") -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}. {outcome}".strip())
        self.number = number


def can_handle_signals() -> bool:
    """Returns whether this thread may install signal handlers."""
    return threading.current_thread() is threading.main_thread()


@contextmanager
def handle_signals(numbers: Iterable[int], handler: Callable[[int], None]) -> Iterator[None]:
    """Calls `handler(number)` for these signals. Outside the main thread it has no effect."""
    previous_handlers = {
        number: signal.signal(number, lambda received, _frame: handler(received))
        for number in (numbers if can_handle_signals() else ())
        # SIGHUP stays ignored under nohup.
        if signal.Signals(number).name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler or signal.SIG_DFL)
