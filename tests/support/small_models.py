"""Small model files for tests of the command line and the API."""

import onnx

REDUNDANT = "t = Relu(x) u = Identity(t) y = Identity(u)"


def small_model(body=REDUNDANT):
    return onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17, "mine" : 1], metadata_props: ["by": "[b]me"]>'
        f"g (float[N,3] x) => (float[N,3] y) {{ {body} }}"
    )


def save_small_model(path, body=REDUNDANT):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(small_model(body), path)
    return path
