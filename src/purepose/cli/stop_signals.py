"""Ending a long run cleanly on a signal."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

_SIGNAL_NAMES = "SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGBREAK"


class StopSignals:
    """Records terminating signals, and raises KeyboardInterrupt for them inside `allow_interrupts` only."""

    def __init__(self) -> None:
        self.signal_number: int | None = None
        self._is_interruptible = False
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (getattr(signal, name) for name in _SIGNAL_NAMES if hasattr(signal, name)):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):  # nohup ignores SIGHUP.
                    self._previous_handlers[number] = signal.signal(number, self._handle_signal)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    @property
    def exit_status(self) -> int:
        """The shell's convention, except that Ctrl-C is the normal way to end a live run."""
        return 0 if self.signal_number in (None, signal.SIGINT) else 128 + (self.signal_number or 0)

    @contextmanager
    def allow_interrupts(self) -> Iterator[None]:
        self._is_interruptible = True
        try:
            if self.signal_number is not None:
                raise KeyboardInterrupt
            yield
        finally:
            self._is_interruptible = False

    def _handle_signal(self, number: int, frame: object) -> None:
        self.signal_number = number
        if self._is_interruptible:
            self._is_interruptible = False
            raise KeyboardInterrupt
