"""Network inference on NumPy arrays with ONNX Runtime."""

import ctypes
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol
from weakref import WeakSet

import numpy as np

from purepose.errors import InputError, summarise_error
from purepose.runtime.memory_errors import is_out_of_memory
from purepose.runtime.threads import count_usable_cores, is_pool_thread

MAX_INFERENCE_THREADS = 4  # Per crop; more threads give little speed-up.
_networks: WeakSet[OnnxNetwork] = WeakSet()


class Network(Protocol):
    def __call__(self, *inputs: np.ndarray) -> Sequence[np.ndarray]: ...


class OnnxNetwork:
    """An ONNX graph with inputs `input_0`, `input_1`…, whose session is created on first use.

    `origin` describes the file that holds the graph, for the InputError that reports it as corrupt. It is
    None for a graph that this process exported, whose errors propagate unchanged.
    """

    def __init__(self, graph: bytes, origin: str | None = None) -> None:
        self._graph, self._origin = graph, origin
        self._sessions: dict[int, Any] = {}  # By thread count.
        self._lock = threading.Lock()
        _networks.add(self)

    def __call__(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        feeds = {f"input_{index}": array for index, array in enumerate(inputs)}
        for name, array in feeds.items():
            # A model file determines the shapes of the inputs, but only the caller determines their types.
            if not isinstance(array, np.ndarray) or array.dtype == np.float64:
                actual_type = getattr(array, "dtype", type(array).__name__)
                raise TypeError(f"{name} must be an array of float32 or integers, got {actual_type}")
        thread_count = 1 if is_pool_thread() else min(count_usable_cores(), MAX_INFERENCE_THREADS)
        session = self._get_session(thread_count)
        with _wrap_graph_errors(self._origin, "does not fit its inputs"):
            return session.run(None, feeds)

    def _get_session(self, thread_count: int) -> Any:
        with self._lock:
            if thread_count not in self._sessions:
                self._sessions[thread_count] = _open_session(self._graph, self._origin, thread_count)
            return self._sessions[thread_count]

    def _reset_after_fork(self) -> None:
        """Leak the inherited sessions: their destructors would join threads that only the parent has."""
        for session in self._sessions.values():
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))
        self._sessions, self._lock = {}, threading.Lock()


def _reset_networks_after_fork() -> None:
    for network in _networks:
        network._reset_after_fork()


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_reset_networks_after_fork)


def open_graphs(graphs: Mapping[str, bytes], required_names: Iterable[str], path: Path) -> dict[str, Network]:
    """Wrap the `graphs` of the model file at `path`. Raise InputError if a required one is absent."""
    if missing_names := set(required_names) - set(graphs):
        raise InputError(f"{path}: the model is corrupt: it has no graph '{missing_names.pop()}'")
    return {name: OnnxNetwork(graph, f"the graph '{name}' in {path}") for name, graph in graphs.items()}


def _open_session(graph: bytes, origin: str | None, thread_count: int) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # Covers a program that imported ONNX Runtime before purepose.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    # Each graph has its own threads, and idle ones would spin on the cores that the next one needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 4
    # A graph may reference external weight files. Resolve them under the null device, so none is read.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
    with _wrap_graph_errors(origin, "does not load"):
        return onnxruntime.InferenceSession(
            graph, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )


@contextmanager
def _wrap_graph_errors(origin: str | None, symptom: str) -> Iterator[None]:
    """Convert ONNX Runtime's rejection of the graph from the file `origin` to an InputError."""
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors share no base class.
        if is_out_of_memory(error):
            raise MemoryError(summarise_error(error)) from error
        if origin is None or isinstance(error, TypeError | AttributeError):  # A misuse of its API.
            raise
        raise InputError(f"{origin} {symptom}: {summarise_error(error)}") from error
