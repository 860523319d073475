import re
import shlex
import shutil
from pathlib import Path

from conftest import run_cli

README = (Path(__file__).parents[1] / "README.md").read_text("utf-8")


def test_readme_examples_detect_part(
    example_directory, first_estimate_result, trained_model_path, tmp_path, monkeypatch, capsys
):
    """The fixtures have already run the README's slow commands."""
    shutil.copytree(example_directory, tmp_path / "demo")
    monkeypatch.chdir(tmp_path)
    lines = re.findall(r"^purepose (estimate .*)$", README, re.MULTILINE)
    assert len(lines) == 2 and "train demo/support.stl --unit mm --up z --steps 180" in README
    for line in lines:
        assert "support, score" in run_cli(*shlex.split(line)).stdout
    exec(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1], {})
    assert capsys.readouterr().out.startswith("support 0.")
