"""An unknown pass or option is a usage error that names the nearest."""

import subprocess
import sys

import onnx
import pytest

from graphmill import UsageError, optimize_model
from graphmill.passes import Manager, PassSpecError
from graphmill.passes.framework.catalogue import catalogue
from graphmill.passes.framework.steps import parse_steps
from graphmill.testing import parse_proto

MODEL = "g (float[N] x) => (float[N] y) { y = Relu(x) }"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("constant-foldng", 'did you mean "constant-folding"'),
        ("constant_folding", 'did you mean "constant-folding"'),
        ("HASH", 'did you mean "hash"'),
        ("ConvertOpset3ToOpset2", 'did you mean "lower-to-opset17"'),
        ("collisions", 'did you mean "resolve-name-collisions"'),
        ("qqqq", '"graphmill passes" lists them all'),
        ("graph-rewrite:rules=[conv-mull]", 'did you mean "conv-mul"'),
        ("fixed-point:passes=[simplfy]", 'did you mean "simplify"'),
        ("fixed-point:passes=[{name: hash, options: {name: no}}]", 'did you mean "names"'),
        ("constant-folding:elements=4", 'did you mean "max_elements"'),
        ("constant-folding:qqqq=4", 'no option "qqqq"; it has mode, max_elements'),
        ("constant-folding:mode=shapes", "should be 'full' or 'shape'"),
        ("unroll-if:depth=4", 'no option "depth"; it has none'),
        ("fuse-qkv:max-byte=4", 'did you mean "max_bytes"'),
    ],
)
def test_the_nearest_name_is_suggested(text, message):
    with pytest.raises(PassSpecError, match=message):
        parse_steps(text)


@pytest.mark.parametrize("option", ["passes", "enable", "disable"])
def test_the_api_raises_a_usage_error(option):
    with pytest.raises(UsageError, match='did you mean "unroll-if"'):
        optimize_model(parse_proto(MODEL), **{option: "unrol-if"})


def test_the_managers_config_suggests_too():
    with pytest.raises(PassSpecError, match='did you mean "unroll-if"'):
        Manager().get_pass_config().disable("unrol-if")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("passes unrol-if", 'did you mean "unroll-if"?'),
        ("optimize m.onnx out --direct --passes hash:name=false", 'did you mean "names"?'),
        ("optimize zoo.yaml out --direct", 'did you mean "unroll-if"?'),
    ],
)
@pytest.mark.slow
def test_the_command_line_says_so_and_builds_nothing(tmp_path, arguments, message):
    onnx.save(parse_proto(MODEL), tmp_path / "m.onnx")
    (tmp_path / "zoo.yaml").write_text("models:\n  - source: m.onnx\n    passes: [unrol-if]\n")
    command = [sys.executable, "-m", "graphmill", *arguments.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    [line] = done.stderr.splitlines()
    assert message in line
    assert not list(tmp_path.glob("out/*.onnx"))


def test_the_catalogue_gives_defaults_and_help_of_any_kind_of_class():
    options = {(entry.name, o.name): o for entry in catalogue() for o in entry.options}
    assert options["set-input-shapes", "dims"].default == "{}"
    assert "one sweep" in options["simplify", "once"].help
