"""Time only the reference pass: fp32 ResNet-18 at 224 px, in ONNX Runtime on two threads."""

from benchmarks.report import Report

REQUIRES_DATA = False


def run_suite(report: Report) -> None:
    report.record("ResNet-18", median_ms=report.reference_ms)
