"""docs/tflite.md."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from circle_files import T, check_operator

from graphmill.formats.circle import registry

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "tflite.md"


def test_the_operator_table_is_current(tmp_path):
    copy = Path(shutil.copy(PAGE, tmp_path))
    subprocess.run([sys.executable, "-m", "docgen.operators", copy], cwd=ROOT, check=True)
    assert copy.read_bytes() == PAGE.read_bytes(), 'run "make reference"'


def test_the_example_builder_works():
    [source] = re.findall(r"```python\n([^`]*@builder[^`]*)```", PAGE.read_text(encoding="utf-8"))
    exec(source, {"__name__": "acme_rules"})
    try:
        check_operator("AcmeCube", [T((4,))], [T((4,))], expected=lambda x: x**3)
    finally:
        del registry.default_registry().builders[registry.Custom("AcmeCube")]
