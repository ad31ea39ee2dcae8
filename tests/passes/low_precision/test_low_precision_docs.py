"""The table that maps OpenVINO's NetworkHelper to the toolkit."""

import pkgutil
import re
from pathlib import Path

from graphmill.testing import parse_model

ROOT = Path(__file__).parents[3]
TABLE = (ROOT / "docs/low-precision.md").read_text(encoding="utf-8").partition("## The toolkit")[2]
COUNTERPARTS = dict(re.findall(r"^\| `(\w+)` \| `([\w.]+)` \|", TABLE, re.MULTILINE))
GENERAL = [path for path in COUNTERPARTS.values() if path.startswith(("ir.", "passes."))]
TOOLKIT = [path for path in COUNTERPARTS.values() if path not in GENERAL]


def test_every_function_is_mapped():
    assert len(COUNTERPARTS) == 53


def test_every_counterpart_exists():
    [node] = parse_model("g (float x) => (float y) { y = Abs(x) }").nodes()
    instances = {"ir.Node": node, "ir.Value": node.output}
    for path in GENERAL:
        owner, _, name = path.rpartition(".")
        assert hasattr(instances.get(owner) or pkgutil.resolve_name(f"graphmill.{owner}"), name)
    for path in TOOLKIT:
        assert callable(pkgutil.resolve_name(f"graphmill.passes.low_precision.toolkit.{path}"))
