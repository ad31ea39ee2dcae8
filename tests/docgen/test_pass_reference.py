"""The pages in docs/reference."""

import re
import subprocess
import sys
from pathlib import Path

from graphmill.passes.framework.registry import passes_in

ROOT = Path(__file__).parents[2]
OWN = passes_in("graphmill.passes")


def pages(folder):
    return {path.name: path.read_text(encoding="utf-8") for path in folder.glob("*.md")}


def test_the_reference_is_current(tmp_path):
    subprocess.run([sys.executable, "-m", "docgen", tmp_path], cwd=ROOT, check=True)
    stale = 'docs/reference is stale; run "make reference"'
    assert pages(ROOT / "docs" / "reference") == pages(tmp_path), stale
    assert all(path.stat().st_size < 500_000 for path in tmp_path.iterdir())


def test_every_pass_and_rule_has_its_section():
    written = pages(ROOT / "docs" / "reference")
    sections = re.findall(r"^## (.*)", written["passes.md"], re.MULTILINE)
    assert written["passes.md"].count("```diff") == len(sections)
    sections += re.findall(r"^### (.*)", written["rules.md"], re.MULTILINE)
    assert sorted(sections) == sorted(cls.type_info.name for cls in OWN), 'run "make reference"'


def test_every_example_belongs_to_a_pass():
    names = {path.stem for path in (ROOT / "examples" / "passes").glob("*.onnxtxt")}
    assert not names - {cls.type_info.name for cls in OWN}
