"""Running one job at a time in a child process, which can be cancelled at any point."""

import multiprocessing
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from purepose.errors import InputError, first_line

_POLL_SECONDS = 0.25


class Progress(NamedTuple):
    """`fraction` is None for a stage that does not report one."""

    stage: str
    fraction: float | None = None


class Failure(NamedTuple):
    message: str


ReportProgress = Callable[[str, float | None], None]
Handler = Callable[[Any, ReportProgress], Any]


class Worker:
    """Calls a picklable `handler` in a child process, where it keeps its state from job to job."""

    def __init__(self, handler: Handler) -> None:
        self._handler, self._lock = handler, threading.Lock()
        self._process: Any = None
        self._connection: Any = None
        self._is_closed = False

    def start(self) -> None:
        if not self._is_closed and (self._process is None or not self._process.is_alive()):
            context = multiprocessing.get_context("spawn")  # The server has threads, so it must not fork.
            self._connection, child_connection = context.Pipe()
            self._process = context.Process(target=_serve_jobs, args=(self._handler, child_connection))
            self._process.start()
            child_connection.close()

    def close(self) -> None:
        """Kill the process. A job that is waiting for its turn must not start another."""
        self._is_closed = True
        self._kill_process()

    def _kill_process(self) -> None:
        if (process := self._process) is not None:
            process.kill()
            process.join()

    def run_job(self, request: Any, cancelled: threading.Event) -> Iterator[Any]:
        """Yield the latest `Progress` periodically, then the handler's result or a `Failure`.

        Setting `cancelled` or closing the iterator kills the job.
        """
        while not self._lock.acquire(timeout=_POLL_SECONDS):
            if cancelled.is_set():
                return
            yield Progress("Waiting for another run to finish")
        message: Any = Progress("Starting")
        try:
            self.start()
            self._connection.send(request)
            while isinstance(message, Progress) and not cancelled.is_set():
                yield message
                timeout = _POLL_SECONDS
                while isinstance(message, Progress) and self._connection.poll(timeout):
                    message, timeout = self._connection.recv(), 0
        except EOFError, OSError:
            self._kill_process()
            message = Failure(
                "the estimator's process ended, possibly out of memory. Try a smaller mesh or photo."
            )
        finally:
            if isinstance(message, Progress):
                self._kill_process()
            self._lock.release()
        if not cancelled.is_set():
            yield message


def _serve_jobs(handler: Handler, connection: Connection) -> None:
    signal.signal(
        signal.SIGINT, signal.SIG_IGN
    )  # Ctrl-C reaches the whole process group; the server kills it.
    send_lock = threading.Lock()

    def report_progress(stage: str, fraction: float | None) -> None:
        with send_lock:
            connection.send(Progress(stage, fraction))

    with suppress(EOFError, ConnectionError):  # The server has exited.
        while True:
            request = connection.recv()
            try:
                outcome = handler(request, report_progress)
            except InputError as error:
                outcome = Failure(str(error))
            except Exception as error:
                traceback.print_exc()
                outcome = Failure(
                    f"an internal error occurred ({first_line(error)}); the terminal has details."
                )
            connection.send(outcome)
