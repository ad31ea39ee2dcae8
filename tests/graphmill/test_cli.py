import json
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import pytest
from small_models import save_small_model
from zoo_files import build_all

from graphmill import Options

COMMAND = [sys.executable, "-m", "graphmill"]


pytestmark = pytest.mark.usefixtures("workplace")


def test_a_zoo_is_built_once_and_a_bad_model_fails_alone(run):
    Path("zoo/empty.onnx").touch()
    status, out, err = run("optimize zoo out --direct")
    assert status == 1
    assert re.search(r"^a\.onnx +3 → 1 .* verified$", out, re.MULTILINE)
    assert re.search(r"^failed: empty\.onnx.* empty", out, re.MULTILINE)
    assert "a.onnx: verified" in err

    status, out, _ = run("optimize zoo out --direct --json --exclude empty")
    report = json.loads(out)
    (model,) = report["models"]
    assert (status, report["format_version"]) == (0, 1)
    assert (model["status"], model["nodes_after"], model["tasks_run"]) == ("up-to-date", 1, 0)


def test_a_file_goes_into_a_folder_written_with_a_slash(run):
    status, out, _ = run("optimize zoo/a.onnx new/ --direct --no-verify")
    assert (status, len(onnx.load("new/a.onnx").graph.node)) == (0, 1)
    assert re.search(r"^Identity +2 +0 +-2$", out, re.MULTILINE)
    assert "unverified" in out


def test_a_run_with_nothing_to_do_imports_nothing_heavy(run, tmp_path):
    build_all(tmp_path / "zoo", tmp_path / "out")
    run("optimize zoo out")  # It makes up for the missing reports.
    script = (
        "import sys; from graphmill.cli import main; main(['optimize', 'zoo', 'out']);"
        "print({'prefect', 'onnx', 'onnxruntime', 'numpy', 'pyarrow', 'circle_schema'}"
        " & set(sys.modules))"
    )
    out = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "1 up-to-date" in out
    assert out.endswith("set()\n")


def test_flags_and_environment_reach_the_options(run, tmp_path, monkeypatch):
    options = {"disable": ["a", "b", "c"], "verify": False, "seed": 4, "rtol": 0.5}
    build_all(tmp_path / "zoo", tmp_path / "out", **options)
    monkeypatch.setenv("GRAPHMILL_SEED", "4")
    monkeypatch.setenv("GRAPHMILL_RTOL", "9")
    status, out, _ = run("optimize zoo out --disable a,b --disable c --no-verify --rtol 0.5")
    assert (status, "1 up-to-date" in out) == (0, True)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("optimise zoo out", 'Did you mean "optimize"'),
        ("optimize zoo", "DESTINATION"),
        ("optimize zoo out --only a b", 'unexpected argument "b"'),
        ("optimize zoo out --job 2", "did you mean --jobs"),
        ("optimize zoo out --jobs 0", "--jobs is 0"),
        ("optimize zoo out --jobs 1.5", "--jobs: It should be a whole number"),
        ("optimize zoo out --rtol nan", "--rtol is nan"),
        ("optimize [/]zoo out --json", "[/]zoo does not exist"),
        ("optimize zoo out --direct --passes nonsense", '"nonsense"'),
        ("inspect zoo", "is not a file"),
        ("passes validat", 'did you mean "validate"'),
        ("verify zoo/a.onnx b.onnx", "b.onnx does not exist"),
        ("verify zoo/a.onnx zoo/a.onnx --samples zoo", "no .npz file"),
        ("verify zoo/a.onnx zoo/a.onnx --provider Abacus", '"Abacus" is not available'),
        ("ui --port 99999", "--port is 99999"),
    ],
)
def test_a_usage_error_is_one_line(run, line, words):
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert words in err
    assert not Path("out").exists()


def test_ctrl_c(run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("graphmill.api.zoo.make_plan", interrupt)
    assert run("optimize zoo out") == (130, "", "graphmill: interrupted\n")


@pytest.mark.parametrize("line", ["optimize zoo out", "optimize zoo out --json", "--help"])
def test_a_closed_pipe_is_no_error(tmp_path, line):
    build_all(tmp_path / "zoo", tmp_path / "out")
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, *line.split()], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_name_that_the_locale_cannot_show(tmp_path, monkeypatch):
    save_small_model(tmp_path / "zoo/模.onnx")
    build_all(tmp_path / "zoo", tmp_path / "out")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert b"\\u6a21.onnx" in subprocess.check_output([*COMMAND, "optimize", "zoo", "out"])


def test_every_option_has_help_and_documentation(run):
    _, out, _ = run("optimize --help")
    manual = (Path(__file__).parents[2] / "docs/cli.md").read_text(encoding="utf-8")
    for name in Options.model_fields.keys() - {"given"}:
        flag = re.compile(f"--(no-)?{name.replace('_', '-')}")
        assert flag.search(out) and flag.search(manual), name


def test_version(run):
    assert run("--version") == (0, f"{version('graphmill')}\n", "")


def test_passes(run):
    entries = json.loads(run("passes --json")[1])
    assert {"name": "validate", "class": "Validate"}.items() <= next(
        entry for entry in entries if entry["name"] == "validate"
    ).items()
    listing = run("passes")[1]
    assert all(f"\n{entry['name']} " in listing for entry in entries)
    entry = next(entry for entry in entries if entry["options"])
    assert f"  {entry['options'][0]['name']}: " in run(f"passes {entry['class']}")[1]


def test_inspect(run):
    model = onnx.load(save_small_model(Path("m.onnx"), "y = MatMul(x, w)"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(3, dtype="f"), "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    facts = json.loads(run("inspect m.onnx --json")[1])
    assert facts["bytes"] == Path("m.onnx").stat().st_size + 36
    assert (facts["operators"], facts["external_data"]) == ({"MatMul": 1}, {"w.bin": 36})
    assert facts["weights"] == {"float": {"tensors": 1, "elements": 9, "bytes": 36}}
    assert (facts["inputs"][0]["shape"], facts["opsets"]["ai.onnx"]) == (["N", 3], 17)
    rows = [line.split() for line in run("inspect m.onnx")[1].splitlines()]
    assert ["x", "float[N,3]"] in rows
    assert ["by", "[b]me"] in rows


def test_inspecting_what_is_no_model(run):
    Path("m.onnx").write_text("hello")
    status, out, err = run("inspect m.onnx")
    assert (status, out, err.count("\n")) == (1, "", 1)


def test_verify(run):
    save_small_model(Path("abs.onnx"), "y = Abs(x)")
    status, out, _ = run("verify zoo/a.onnx abs.onnx --json")
    report = json.loads(out)
    assert (status, report["status"]) == (1, "failed")
    assert report["reason"].startswith('"y" differs')

    np.savez("positive.npz", x=np.ones((2, 3), "f"))
    status, out, _ = run("verify zoo/a.onnx abs.onnx --samples positive.npz")
    assert (status, out.splitlines()[-1]) == (0, "verified: the outputs agree")


def test_verify_does_not_pass_what_it_could_not_compare(run):
    save_small_model(Path("m.onnx"), "y = mine.Unknown(x)")
    status, out, _ = run("verify m.onnx m.onnx")
    assert (status, "unverified: " in out) == (1, True)


def test_an_empty_variable_is_unset(run, tmp_path, monkeypatch):
    build_all(tmp_path / "zoo", tmp_path / "out")
    for name in Options.model_fields.keys() - {"given"}:
        monkeypatch.setenv(f"GRAPHMILL_{name.upper()}", "")
    status, out, _ = run("optimize zoo out")
    assert (status, "1 up-to-date" in out) == (0, True)


def test_a_wrong_variable_is_named(run, monkeypatch):
    monkeypatch.setenv("GRAPHMILL_RTOL", "-1")
    status, _, err = run("optimize zoo out")
    assert (status, "GRAPHMILL_RTOL" in err) == (2, True)
