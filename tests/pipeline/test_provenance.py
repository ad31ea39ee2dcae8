import json

import onnx
from blake3 import blake3
from builds import save_model
from small_models import save_small_model

from graphmill.pipeline.direct import build_directly
from graphmill.planning.options import Options
from graphmill.planning.plan import make_plan


def build(source, name="out.onnx", **options):
    [job] = make_plan(source, source.with_name(name), Options(verify=False, **options)).stale
    result = build_directly(job, 1)
    assert result.status != "failed", result.reason
    model = onnx.load(job.target, load_external_data=False)
    return [(entry.key, entry.value) for entry in model.metadata_props], result


def digest(path):
    return f"blake3:{blake3(path.read_bytes()).hexdigest()}"


def test_the_stamp_names_the_source_and_the_options_that_shape_the_result(tmp_path):
    source = save_model(tmp_path / "m.onnx", external=True)
    stamp, result = build(source, opset=18, dim="N=2", jobs=1, max_size="1GB", rtol=0.1, seed=3)
    assert stamp == [
        ("graphmill.source", digest(source)),
        ("graphmill.source_data", digest(tmp_path / "m.onnx_data")),
        ("graphmill.options", '{"dim":["N=2"],"opset":18}'),
    ]
    ports = (*result.interface_before, *result.interface_after)
    assert [(port.role, port.name, port.shape) for port in ports] == [
        ("input", "x", ("N", 48, 4, 4)),
        ("output", "y", ("N", 48, 2, 2)),
        ("input", "x", (2, 48, 4, 4)),
        ("output", "y", (2, 48, 2, 2)),
    ]


def test_an_earlier_stamp_is_replaced_and_other_metadata_stays(tmp_path):
    source = save_small_model(tmp_path / "m.onnx", "y = Relu(x)")
    model = onnx.load(source)
    earlier = {"graphmill.source": "old", "graphmill.source_data": "old"}
    onnx.helper.set_model_props(model, {**earlier, "labels": "cat,dog", "graphmill.note": "mine"})
    onnx.save(model, source)
    assert build(source)[0] == [
        ("labels", "cat,dog"),
        ("graphmill.note", "mine"),
        ("graphmill.source", digest(source)),
        ("graphmill.options", "{}"),
    ]


def test_paths_and_long_values_are_given_by_their_digests(tmp_path):
    source = save_small_model(tmp_path / "m.onnx", "y = Relu(x)")
    keep = ["y", *(f"tensor{number}" for number in range(100))]
    stamp, _ = build(source, passes=f"serialize:path={tmp_path}/dump.onnx", keep=keep)
    options = json.loads(dict(stamp)["graphmill.options"])
    assert {name: value[:7] for name, value in options.items()} == dict.fromkeys(
        ("keep", "passes"), "blake3:"
    )
