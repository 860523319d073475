"""The usable core count, and a thread pool over those cores."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2

_thread_state = threading.local()


def count_usable_cores() -> int:
    """Return the CPU count within the affinity mask and the cgroup quota, which only OpenCV reads."""
    return min(os.process_cpu_count() or 1, cv2.getNumberOfCPUs())


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], max_threads: int | None = None
) -> Iterator[Result]:
    """Map `function` over `items` in order, on one thread per core. Networks run single-threaded in it."""
    thread_count = min(count_usable_cores(), len(items), max_threads or len(items))
    if thread_count < 2:
        yield from map(function, items)
        return
    executor = ThreadPoolExecutor(
        thread_count, initializer=lambda: setattr(_thread_state, "is_pool_thread", True)
    )
    try:
        yield from executor.map(function, items, buffersize=8 * thread_count)
    finally:
        executor.shutdown(cancel_futures=True)


def is_pool_thread() -> bool:
    """Whether the caller runs on a thread of `map_in_threads`."""
    return hasattr(_thread_state, "is_pool_thread")
