import subprocess
import sys

import numpy as np
import onnx
import pytest
from builds import Diary, finish, save_model, save_zoo, start_optimize
from small_models import save_small_model, small_model
from zoo_files import contents

from graphmill.ir import ModelError
from graphmill.pipeline.direct import build_directly
from graphmill.pipeline.memory import optimize_proto
from graphmill.pipeline.zoo import run_direct
from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options
from graphmill.planning.plan import make_plan

UNRUNNABLE = "y = mine.Unknown(x)"


def build(source, **options):
    [job] = make_plan(source, source.parent / "out" / source.name, Options(**options)).stale
    return build_directly(job, 1), job.target


def test_a_model_is_optimized_verified_and_published(tmp_path):
    source = save_model(tmp_path / "m.onnx", external=True)
    result, target = build(source)
    assert (result.status, result.reason) == ("verified", None)
    assert (result.nodes_before, result.nodes_after) == (3, 2)
    assert result.operators_before == {"Conv": 1, "Mul": 1, "Relu": 1}
    assert result.operators_after == {"Conv": 1, "Relu": 1}
    assert any(step.changed and step.fired == {"conv-mul": 1} for step in result.passes)
    assert result.max_error < 1e-5
    published = contents(target.parent)
    assert set(published) == {"m.onnx", "m.onnx_data"}
    assert result.bytes_after == sum(map(len, published.values()))
    assert result.bytes_before == sum(path.stat().st_size for path in tmp_path.glob("m.*"))
    assert not any((target.parent / ".graphmill" / "staging").iterdir())


@pytest.mark.parametrize(
    ("body", "verify", "reason", "strict"),
    [
        ("y = Relu(x)", False, "verification is off", False),
        (UNRUNNABLE, True, "source does not load", False),
        (UNRUNNABLE, True, "source does not load", True),
    ],
)
def test_what_is_not_compared_is_published_unless_strict(tmp_path, body, verify, reason, strict):
    result, target = build(
        save_small_model(tmp_path / "m.onnx", body), verify=verify, strict=strict
    )
    assert result.status == ("failed" if strict else "unverified")
    assert reason in result.reason
    assert target.exists() != strict


def test_missing_external_data_is_named(tmp_path):
    source = save_model(tmp_path / "m.onnx", external=True)
    (tmp_path / "m.onnx_data").unlink()
    result, target = build(source)
    assert result.status == "failed"
    assert "external data" in result.reason and "m.onnx_data" in result.reason
    assert not target.exists()


def test_each_kind_of_failure_takes_one_model_and_one_line(tmp_path):
    names = ["fine", "segfault", "killed", "bug", "refused", "full", "wrong"]
    (save_zoo(tmp_path / "zoo", *names) / "empty.onnx").touch()
    flags = ["--direct", "--jobs", "1", "--passes", "conv-mul,misbehave"]
    status, models, errors = finish(start_optimize(tmp_path, *flags))
    reasons = {name: model["reason"] for name, model in models.items()}
    assert status == 1 and "Traceback" not in errors
    assert set(contents(tmp_path / "out")) == {"fine.onnx", "wrong.onnx"}
    assert reasons["segfault"].startswith("the worker crashed (Segmentation fault")
    assert reasons["killed"] == 'the worker was killed, perhaps for lack of memory in "misbehave"'
    assert reasons["refused"] == "this model is refused"
    assert reasons["full"] == "weights: No space left on device"
    assert "is empty" in reasons["empty"]

    state = tmp_path / "out" / ".graphmill"
    log, sample = state / "failures" / "bug.onnx.log", state / "failures" / "wrong.onnx.npz"
    assert "is a bug" in reasons["bug"] and log.name in reasons["bug"]
    assert "in run_on_model" in log.read_text()
    [warning] = models["wrong"]["warnings"]
    assert '"y"' in warning and "after pass misbehave" in warning and sample.name in warning
    assert np.load(sample)["x"].shape[1:] == (48, 4, 4)
    assert not any((state / "staging").iterdir())


def test_the_largest_model_goes_first_and_the_listener_hears_every_step(tmp_path):
    save_small_model(tmp_path / "zoo" / "a.onnx")
    save_model(tmp_path / "zoo" / "b.onnx")
    options, diary = Options(jobs=1, passes="conv-mul"), Diary()
    run_direct(make_plan(tmp_path / "zoo", tmp_path / "out", options), options, diary)
    steps = ["import", "validate", "conv-mul", "serialize", "verify", "publish"]
    assert diary.events == [
        (name, step) for name in ("b.onnx", "a.onnx") for step in ("started", *steps, "verified")
    ]


@pytest.mark.parametrize("wrong", [{"passes": "nonsense"}, {"provider": "nonsense"}])
def test_wrong_options_are_refused_before_any_work(tmp_path, wrong):
    options, diary = Options(**wrong), Diary()
    plan = make_plan(save_zoo(tmp_path / "zoo", "m"), tmp_path / "out", options)
    with pytest.raises(UsageError, match="nonsense"):
        run_direct(plan, options, diary)
    assert not diary.events and not (tmp_path / "out").exists()


def test_a_direct_run_imports_little(tmp_path):
    save_model(tmp_path / "m.onnx")
    script = """
import sys
from pathlib import Path
import graphmill.flows.launch, graphmill.pipeline.zoo
from graphmill.planning.options import Options
from graphmill.planning.plan import make_plan
assert not {"numpy", "onnx", "prefect"} & set(sys.modules)
from graphmill.pipeline.direct import build_directly
[job] = make_plan(Path("m.onnx"), Path("out.onnx"), Options()).stale
assert build_directly(job, 1).status == "verified"
assert not {"pyarrow", "prefect"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_a_proto_gives_what_its_file_does(tmp_path):
    source = save_model(tmp_path / "m.onnx")
    model = onnx.load(source)
    optimized, result = optimize_proto(model, Options())
    assert (result.status, result.nodes_after) == ("verified", 2)
    published = onnx.load(build(source)[1])
    del published.metadata_props[:]  # Only a file is stamped.
    assert optimized.SerializeToString() == published.SerializeToString()
    assert model == onnx.load(source)


def test_a_proto_that_fails_is_not_returned():
    with pytest.raises(ModelError, match="--strict"):
        optimize_proto(small_model(UNRUNNABLE), Options(strict=True))
