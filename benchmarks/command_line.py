"""The command line: `python -m benchmarks SUITE [ARGS]`."""

import argparse
import ast
import inspect
import os
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Literal, get_args, get_origin

from benchmarks.report import Report

PROGRAM = "python -m benchmarks"
SUITES_DIRECTORY = Path(__file__).with_name("suites")


def list_suites() -> dict[str, str]:
    """Map each suite's name to its summary line, without the time and memory cost of importing it."""
    return {
        path.stem.replace("_", "-"): (ast.get_docstring(ast.parse(path.read_bytes())) or "").split("\n")[0]
        for path in sorted(SUITES_DIRECTORY.glob("[!_]*.py"))
    }


def import_suite(name: str) -> ModuleType:
    return import_module(f"benchmarks.suites.{name.replace('-', '_')}")


def build_main_parser() -> argparse.ArgumentParser:
    summaries = list_suites()
    parser = argparse.ArgumentParser(
        PROGRAM,
        description="Run a benchmark suite, print its measurements and write them as JSON.",
        epilog="suites:\n" + "\n".join(f"  {name:19}{summary}" for name, summary in summaries.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suite", choices=summaries, metavar="SUITE", help="one of the suites below")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARGS", help="see SUITE --help")
    return parser


def build_suite_parser(name: str, suite: ModuleType) -> argparse.ArgumentParser:
    """Derive the arguments from the signature of `suite.run_suite`."""
    parser = argparse.ArgumentParser(
        f"{PROGRAM} {name}", description=suite.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for parameter in list(inspect.signature(suite.run_suite).parameters.values())[1:]:
        annotation, default = parameter.annotation, parameter.default
        if annotation is bool:
            parser.add_argument(f"--{parameter.name.replace('_', '-')}", action="store_true")
            continue
        action = parser.add_argument(parameter.name, nargs=None if default is parameter.empty else "?")
        if get_origin(annotation) is Literal:
            action.choices = get_args(annotation)
        elif get_origin(annotation) is Sequence:
            action.nargs = "*"
        else:
            action.type = (get_args(annotation) or [annotation])[0]  # T, also for `T | None`.
        if default is not parameter.empty:
            action.default, action.help = default, "default: %(default)s" if default else None
    parser.add_argument("--json", type=Path, metavar="FILE", help="default: build/benchmarks/SUITE-TIME.json")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    command = build_main_parser().parse_args(argv)
    suite = import_suite(command.suite)
    parser = build_suite_parser(command.suite, suite)
    arguments = vars(parser.parse_args(command.arguments))
    if getattr(suite, "REQUIRES_DATA", True) and "PUREPOSE_DATA" not in os.environ:
        parser.error("PUREPOSE_DATA must be set to the public data directory")
    timestamp = f"{datetime.now(UTC):%Y%m%dT%H%M%S}"
    json_path = arguments.pop("json") or Path("build/benchmarks", f"{command.suite}-{timestamp}.json")
    if json_path.is_dir():
        parser.error(f"--json must be a file path, got the directory {json_path}")
    json_path.parent.mkdir(parents=True, exist_ok=True)
    report = Report(command.suite, arguments)
    suite.run_suite(report, **arguments)
    report.write_json(json_path)
    print(f"Reference pass: {report.reference_ms:.1f} ms. Wrote {json_path}")
