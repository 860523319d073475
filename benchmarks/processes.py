"""The wall time and peak memory of a subprocess."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class ProcessResult(NamedTuple):
    wall_seconds: float
    peak_gigabytes: float
    stdout: str

    @property
    def usage(self) -> dict[str, float]:
        return {"wall_seconds": self.wall_seconds, "peak_gigabytes": self.peak_gigabytes}


def run_python(*arguments: object) -> ProcessResult:
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout
        stdout = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{child.args!r} failed with exit code {os.waitstatus_to_exitcode(status)}")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return ProcessResult(time.perf_counter() - start, peak_bytes / 1e9, stdout.strip())


def run_purepose(*arguments: object) -> ProcessResult:
    return run_python("-m", "purepose", *arguments)
