"""Results of runs, for the tests of reports."""

from datetime import UTC, datetime

from graphmill.planning.results import ModelResult, Port, ZooResult

STARTED = datetime(2030, 5, 17, 3, 0, tzinfo=UTC)
AWKWARD_TEXTS = [
    "<script>alert(1)</script>",
    "=cmd|' /C calc'!A0",
    "[x](y)",
    '"><img src=x onerror=alert(1)>',
    "a|b\\|c `d` *e* _f_ ~~g~~ $h$",
    "&amp; {{ 1 + 1 }}",
    "</title></style><!--",
]


def port(name, *shape, role="input"):
    return Port(role=role, name=name, type="float32", shape=shape)


def built(name="a.onnx", **fields):
    ports = [port("x", "N", 3), port("y", "N", role="output")]
    usual = {
        "status": "verified",
        "output": name,
        "nodes_before": 1200,
        "nodes_after": 600,
        "bytes_before": 9_000_000,
        "bytes_after": 8_500_000,
        "max_error": 2e-7,
        "errors": {"y": 2e-7},
        "seconds": 1.25,
        "operators_before": {"Add": 700, "Erf": 500},
        "operators_after": {"Add": 550, "Gelu": 50},
        "interface_before": ports,
        "interface_after": ports,
        "rules": {"gelu-fusion": {"fired": 50}},
        "passes": [
            {"name": "fold", "seconds": 0.25, "nodes_after": 1000, "cached": True},
            {"name": "fuse", "seconds": 0.5, "nodes_after": 600, "fired": {"gelu-fusion": 50}},
        ],
    }
    return ModelResult(name=name, **usual | fields)


def failed(name="bad.onnx", **fields):
    return ModelResult(name=name, **{"status": "failed", "reason": "it is empty"} | fields)


def run(*models, **fields):
    return ZooResult(models=list(models), **{"started": STARTED, "seconds": 2} | fields)


def runs_full_of(text):
    """A run and the one before it, with this text wherever a user's text can stand."""
    model = built(
        text,
        output=f"{text}.out",
        warnings=[text],
        errors={text: 1e-6},
        operators_before={text: 3},
        interface_after=[port(text, text)],
        disabled_rules=[text],
        rules={f"{text} rule": {"fired": 1}},
        passes=[{"name": text, "nodes_after": 1, "fired": {text: 1}}],
        low_precision={
            "precision": "int8",
            "sqnr": 30,
            "layers": [{"name": text, "quantized": True, "noise": 0.01}],
        },
    )
    failure = failed(f"{text}2", reason=text, known_failure=text)
    now = run(model, failure, orphans=[text], pruned=[text], warnings=[text])
    return now, run(built(text), built(f"{text}3"))
