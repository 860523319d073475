"""The benchmark command: every suite imports, and a run writes its JSON report."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from benchmarks.command_line import build_suite_parser, import_suite, list_suites, main
from benchmarks.report import Report

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("name", list_suites())
def test_suite_imports_and_prints_help(name, capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main([name, "--help"])
    assert list_suites()[name] in capsys.readouterr().out


def test_help_and_docs_list_every_suite(capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["--help"])
    help_text, docs = capsys.readouterr().out, (ROOT / "docs/benchmarks.md").read_text("utf-8")
    for name in list_suites():
        assert f"\n  {name} " in help_text and f"| `{name}" in docs


def test_documented_commands_parse():
    docs = "\n".join(path.read_text("utf-8") for path in ROOT.glob("docs/*.md"))
    commands = re.findall(r"python -m benchmarks ([a-z][^`#\n]*)", docs)
    assert commands
    for name, *arguments in map(str.split, commands):
        if "--help" not in arguments:
            build_suite_parser(name, import_suite(name)).parse_args(arguments)


def test_reference_suite_writes_json_report(tmp_path, capsys):
    main(["reference", "--json", str(path := tmp_path / "reports/reference.json")])
    report = json.loads(path.read_text())
    assert report["suite"] == "reference" and report["arguments"] == {}
    assert report["commit"] is None or re.fullmatch(r"[0-9a-f]{40}(-dirty)?", report["commit"])
    assert report["cpu"]["model"] and report["cpu"]["core_count"] >= 1
    assert report["reference_pass_ms"] > 0
    expected = {"label": "ResNet-18", "median_ms": report["reference_pass_ms"], "median_passes": 1}
    assert report["measurements"] == [expected]
    assert "ResNet-18: median_ms" in capsys.readouterr().out


def test_report_converts_times_paths_and_non_finite_values(tmp_path):
    report = Report("speed", {"model_path": Path("a.pose")})
    report.reference_ms = 40
    report.record("case", load_seconds=2, mean_ms=np.float32(10), errors=np.array([1, np.inf]))
    report.write_json(path := tmp_path / "report.json")
    document = json.loads(path.read_text())
    (measurement,) = document["measurements"]
    assert document["arguments"] == {"model_path": "a.pose"}
    assert (measurement["load_passes"], measurement["mean_passes"]) == (50, 0.25)
    assert measurement["errors"] == [1, None]


def test_suite_rejects_unset_data_directory(monkeypatch, capsys):
    monkeypatch.delenv("PUREPOSE_DATA", raising=False)
    with pytest.raises(SystemExit, match=r"^2$"):
        main(["depth"])
    assert "PUREPOSE_DATA must be set" in capsys.readouterr().err
