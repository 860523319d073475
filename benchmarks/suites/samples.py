"""Throughput of training sample generation, by process count."""

import time
from contextlib import closing
from itertools import islice

from benchmarks.public_data import CAT_AND_DRILLER
from benchmarks.report import Report
from purepose.methods.ea6d.training.sampler import TrainingSampler
from purepose.methods.ea6d.training.targets import make_crop_loader
from purepose.networks.settings import Settings
from purepose.parts.mesh_io import read_part
from purepose.runtime.threads import count_usable_cores
from purepose.synthesis.backgrounds import Backgrounds


def run_suite(report: Report) -> None:
    parts = [read_part(path, "mm", "z") for path in CAT_AND_DRILLER]
    loader = make_crop_loader(TrainingSampler(parts, Settings(), 0, Backgrounds(0)), 32)
    loader.get_batch(0)
    for process_count in (1 << power for power in range(count_usable_cores().bit_length())):
        with closing(loader.iterate_with_processes(0, process_count)) as batches:
            list(islice(batches, 2 * process_count))
            start = time.perf_counter()
            sample_count = sum(len(batch.part_index) for batch in islice(batches, 24 * process_count))
            rate = sample_count / (time.perf_counter() - start)
        report.record(f"{process_count} processes", samples_per_second=rate, sample_ms=1000 / rate)
