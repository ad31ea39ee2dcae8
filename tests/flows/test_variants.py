import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

import graphmill

MODEL = """<ir_version: 9, opset_import: ["": 18]>
    g (float[1,256] x) => (float[1,256] y) { t = MatMul(x, w) y = Identity(t) }"""
MANIFEST = """\
defaults: {verify: false}
models:
  - source: m.onnx
    samples: data
    variants: [fp32, fp16, int8-weights]
"""


@pytest.mark.slow
def test_variants_share_their_passes_and_a_flag_reaches_them(tmp_path, private_home):
    model, random = parser.parse_model(MODEL), np.random.default_rng(0)
    weight = random.normal(size=(256, 256)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    (tmp_path / "data").mkdir()
    np.savez(tmp_path / "data/0.npz", x=weight[:1])
    (tmp_path / "zoo.yaml").write_text(MANIFEST)

    result = graphmill.optimize(
        tmp_path / "zoo.yaml", tmp_path / "out", verify=True, jobs=2, cache_dir=tmp_path / "cache"
    )
    assert [model.status for model in result.models] == ["verified"] * 3
    common = len(result.models[1].passes)
    shared = [all(step.cached for step in model.passes[:common]) for model in result.models]
    assert sorted(shared) == [False, True, True]
    for variant in result.models:
        onnx.checker.check_model(onnx.load(tmp_path / "out" / variant.output))
