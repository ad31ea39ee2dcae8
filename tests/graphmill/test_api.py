import subprocess
import sys
from importlib import import_module

import numpy as np
import onnx
import pytest
from small_models import save_small_model, small_model

import graphmill


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHMILL_HOME", str(tmp_path / "home"))


def test_every_public_name_resolves():
    assert [getattr(graphmill, name).__name__ for name in graphmill.__all__] == graphmill.__all__
    assert set(graphmill.__all__) <= set(dir(graphmill))
    assert not hasattr(graphmill, "nonsense")


@pytest.mark.parametrize("package", ["passes", "ir", "formats.onnx", "formats.circle", "testing"])
def test_every_name_for_plug_ins_resolves(package):
    module = import_module(f"graphmill.{package}")
    assert all(hasattr(module, name) for name in module.__all__)
    assert not hasattr(module, "nonsense")


def test_the_names_for_builders_also_stay_in_their_modules():
    from graphmill.formats import circle

    homes = {
        "builder": ["Arity", "Builder", "MultiOutputBuilder"],
        "registry": ["Custom", "Registry", "builder", "default_registry"],
        "importer": ["import_file"],
    }
    assert sorted(name for names in homes.values() for name in names) == circle.__all__
    for home, names in homes.items():
        module = import_module(f"{circle.__name__}.{home}")
        assert [getattr(module, name) for name in names] == [getattr(circle, n) for n in names]


def test_a_plug_in_with_builders_does_not_load_the_schema():
    script = (
        "import sys; from graphmill.formats.circle import Builder, builder;"
        "sys.exit('circle_schema' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_importing_loads_nothing_else():
    script = "import sys, graphmill; print([m for m in sys.modules if m.startswith('graphmill.')])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize("direct", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_script_needs_no_main_guard_and_sees_no_output(tmp_path, direct):
    save_small_model(tmp_path / "zoo/a.onnx")
    (tmp_path / "script.py").write_text(
        "import graphmill\n"
        "print('once')\n"
        f"(model,) = graphmill.optimize('zoo', 'out', direct={direct}).models\n"
        "print(model.status, model.nodes_after)\n"
    )
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True)
    assert (done.stdout, done.stderr) == (b"once\nverified 1\n", b"")


def test_keywords_override_options_and_failures_are_results(tmp_path):
    save_small_model(tmp_path / "zoo/a.onnx")
    (tmp_path / "zoo/bad.onnx").write_text("no model")
    options = graphmill.Options(direct=True, verify=True)
    result = graphmill.optimize(tmp_path / "zoo", tmp_path / "out", options, verify=False)
    assert [model.status for model in result.models] == ["unverified", "failed"]
    assert [model.name for model in result.failed] == ["bad.onnx"]


def test_wrong_requests_raise(tmp_path):
    with pytest.raises(graphmill.UsageError, match='did you mean "jobs"'):
        graphmill.optimize(tmp_path, tmp_path / "out", job=2)
    with pytest.raises(graphmill.UsageError, match="destination is an empty string"):
        graphmill.optimize(tmp_path, "")
    with pytest.raises(TypeError, match="optimize takes paths"):
        graphmill.optimize_model("a.onnx")


def test_a_model_in_memory_is_optimized_and_left_unchanged():
    model = small_model()
    optimized, result = graphmill.optimize_model(model, samples={"x": np.ones((2, 3), "f")})
    assert [node.op_type for node in optimized.graph.node] == ["Relu"]
    assert (result.status, result.nodes_before, result.nodes_after) == ("verified", 3, 1)
    assert model == small_model()


@pytest.mark.parametrize("model", [onnx.ModelProto(), small_model("y = mine.Unknown(x)")])
def test_a_model_in_memory_that_fails_raises(model):
    with pytest.raises(graphmill.ModelError):
        graphmill.optimize_model(model, strict=True)


def test_verify_is_true_only_within_the_tolerance(tmp_path):
    original = save_small_model(tmp_path / "a.onnx", "y = Identity(x)")
    scaled = save_small_model(tmp_path / "b.onnx", "k = Constant<value_float=1.01>() y = Mul(x, k)")
    assert not graphmill.verify(original, scaled)
    result = graphmill.verify(original, scaled, rtol=0.02)
    assert result
    assert result.errors == {"y": pytest.approx(0.01, rel=1e-3)}


@pytest.mark.parametrize("samples", [np.ones((2, 3), "f"), [np.ones((2, 3), "f")], "a.npz"])
def test_samples_without_names_are_refused(samples):
    with pytest.raises(TypeError, match="maps input names to arrays"):
        graphmill.optimize_model(small_model(), samples=samples)


def test_a_path_in_place_of_options_is_refused():
    with pytest.raises(TypeError, match="expected Options, not str"):
        graphmill.optimize_model(small_model(), "small.onnx")


def test_the_samples_of_the_options_are_used(tmp_path):
    """The two models differ only below zero."""
    models = [save_small_model(tmp_path / f"{op}.onnx", f"y = {op}(x)") for op in ("Relu", "Abs")]
    np.savez(tmp_path / "positive.npz", x=np.ones((2, 3), "f"))
    options = graphmill.Options(samples=tmp_path)
    assert graphmill.verify(*models, options).max_error == 0
    np.savez(tmp_path / "negative.npz", x=-np.ones((2, 3), "f"))
    assert not graphmill.verify(*models, options)
    assert graphmill.verify(*models, options, samples=tmp_path / "positive.npz")

    np.savez(tmp_path / "misfit.npz", z=np.ones((2, 3), "f"))
    with pytest.raises(graphmill.ModelError, match='"z"'):
        graphmill.optimize_model(small_model(), options)
    _, result = graphmill.optimize_model(
        small_model(), options, samples={"x": np.ones((2, 3), "f")}
    )
    assert result.status == "verified"
