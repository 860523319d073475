"""The measurements of one run, printed as they are recorded and written as JSON."""

import json
import math
import os
import platform
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import reference_timing
from benchmarks.processes import run_python

MILLISECONDS_PER_UNIT = {"ms": 1, "seconds": 1000}


class Report:
    def __init__(self, suite: str, arguments: Mapping[str, Any]) -> None:
        self._header = {"suite": suite, "arguments": arguments, "commit": get_commit(), "cpu": describe_cpu()}
        self.measurements: list[dict[str, Any]] = []

    @cached_property
    def reference_ms(self) -> float:
        """The reference pass, timed in a subprocess so that it does not add to the suite's peak memory."""
        return float(run_python(reference_timing.__file__).stdout)

    def record(self, label: str, **values: Any) -> None:
        """Print and store `values`. Each `NAME_ms` or `NAME_seconds` also gives a `NAME_passes`."""
        fields = {}
        for key, value in values.items():
            fields[key] = np.asarray(value).tolist()
            name, _, unit = key.rpartition("_")
            if unit in MILLISECONDS_PER_UNIT:
                fields[f"{name}_passes"] = float(value) * MILLISECONDS_PER_UNIT[unit] / self.reference_ms
        text = ", ".join(f"{key} {_format_value(value)}" for key, value in fields.items())
        print(f"{label}: {text}", flush=True)
        self.measurements.append({"label": label} | {key: _as_json(value) for key, value in fields.items()})

    def write_json(self, path: Path) -> None:
        document = self._header | {"reference_pass_ms": self.reference_ms, "measurements": self.measurements}
        path.write_text(json.dumps(document, indent=2, allow_nan=False, default=os.fspath) + "\n")


def get_commit() -> str | None:
    """Return the hash of HEAD, with `-dirty` if a tracked file is modified; None outside a git checkout."""
    command = "git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"
    with suppress(OSError, subprocess.CalledProcessError):
        output = subprocess.check_output(command, cwd=Path(__file__).parent, stderr=subprocess.DEVNULL)
        return output.decode().strip()
    return None


def describe_cpu() -> dict[str, Any]:
    model = platform.processor() or platform.machine()
    with suppress(OSError):
        if match := re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            model = match[1]
    return {"model": model, "core_count": os.process_cpu_count()}


def _format_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return str(value)


def _as_json(value: Any) -> Any:
    """Replace NaN and infinity, which JSON cannot represent, with None."""
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
