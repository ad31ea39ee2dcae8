import pytest
from quantized_networks import reloaded
from single_pass import run_pass

from graphmill.ir import DType
from graphmill.ir.fake_quantize import FAKE_QUANTIZE
from graphmill.ir.tables import graph_digest
from graphmill.passes import (
    AlignQuantizationIntervals,
    AlignQuantizationParameters,
    DropMarkup,
    MarkupAvgPoolPrecisionPreserved,
    MarkupCanBeQuantized,
    MarkupOptimizations,
    MarkupPrecisions,
    MarkupQuantizationGranularity,
    PassContext,
    PassSpecError,
    PropagatePrecisions,
    PropagateSharedValue,
)
from graphmill.passes.framework.steps import parse_steps
from graphmill.passes.low_precision.markup.restrictions import Restriction
from graphmill.passes.low_precision.toolkit import attributes as marks
from graphmill.testing import parse_model


def fq(x, high):
    return f"graphmill.FakeQuantize<levels = 256>({x}, zero, {high}, zero, {high})"


U8, I8 = DType.UINT8, DType.INT8
CONSTANTS = """
    double zero = {0}, double wide = {2.55}, double narrow = {0.51}, double tiny = {0.01},
    int8[2,2,1,1] w2 = {1, 2, 3, 4}, int8[2,4,1,1] w4 = {1, 2, 3, 4, 5, 6, 7, 8},
    int16[2,2,1,1] w16 = {1, 2, 3, 4}, int8[4,2] matrix = {1, 2, 3, 4, 5, 6, 7, 8},
    float[2,2,1,1] floats, float s = {0.5}, float[2] s2 = {0.5, 0.25}, int64[1] flat = {-1}
"""
WEIGHTS = "v2 = DequantizeLinear(w2, s)  v4 = DequantizeLinear(w4, s)"
JOINED = f"a = {fq('x', 'wide')}  b = {fq('x', 'narrow')}  c = Concat<axis = 1>(a, b)"
POOL = "MaxPool<kernel_shape = [2, 2]>"
AVERAGE = "AveragePool<kernel_shape = [2, 2]>"


def graph(nodes):
    text = f"g (float[N,2,4,4] x) => (y) <{CONSTANTS}> {{ {WEIGHTS} {nodes} }}"
    return parse_model(text, opset=21)


def node(model, output):
    return next(node for node in model.walk() if node.output.name == output)


def marked(nodes, **options):
    run_pass(MarkupOptimizations, model := graph(nodes), **options)
    return model


def imported(nodes):
    model = graph(nodes)
    for quantizer in model.walk():
        if quantizer.op == FAKE_QUANTIZE:
            quantizer.marks["imported"] = True
    return model


def test_ports_get_the_default_types():
    model = graph(f"p = {POOL}(x)  e = Erf(p)  y = Conv(e, v2)")
    assert run_pass(MarkupPrecisions, model).changed
    assert marks.port_precisions(node(model, "y"), 0) == [U8]
    assert marks.port_precisions(node(model, "y"), 1) == [I8, U8]
    assert marks.is_precision_preserved(node(model, "p"))
    assert marks.port_precisions(node(model, "p"), 0) is None
    assert marks.is_disabled(node(model, "e"))
    assert not marks.is_disabled(node(model, "v2"))


def test_a_second_activation_is_restricted_like_the_first():
    product = node(marked("y = MatMul(x, x)"), "y")
    assert marks.port_precisions(product, 1) == [U8]
    assert marks.is_per_tensor(product, 1)


@pytest.mark.parametrize(("opsets", "expected"), [(None, I8), ((19, 21), I8), ((13, 18), U8)])
def test_a_restriction_replaces_the_default_in_its_opsets(opsets, expected):
    given = (Restriction(op="Conv", ports=[0], types=["int8"], opsets=opsets),)
    conv = node(marked("y = Conv(x, v2)", restrictions=given), "y")
    assert marks.port_precisions(conv, 0) == [expected]
    assert marks.is_per_tensor(conv, 0)


def test_a_restriction_enables_no_disabled_port():
    given = (Restriction(op="Conv", types=["int8"]), Restriction(op="Erf", types=["int8"]))
    model = marked("e = Erf(x)  y = Conv(e, floats)", restrictions=given)
    assert marks.is_disabled(node(model, "e"))
    assert marks.is_disabled(node(model, "y"))


def test_restrictions_come_from_the_command_line():
    [step] = parse_steps(
        "markup-optimizations:restrictions=[{op: Conv, ports: [0], types: [int8]}]"
    )
    step.run(model := graph("y = Conv(x, v2)"), PassContext())
    assert marks.port_precisions(node(model, "y"), 0) == [I8]
    with pytest.raises(PassSpecError, match="'uint8', 'int8'"):
        parse_steps("markup-precisions:restrictions=[{op: Conv, types: [float]}]")


def test_granularity():
    model = graph("c = Conv(x, v2)  a = Add(c, x)  y = Mul(a, x)")
    given = (Restriction(op="Add"), Restriction(op="Mul", ports=[1], granularity="per_channel"))
    run_pass(MarkupQuantizationGranularity, model, restrictions=given)
    assert [marks.node_mark(node(model, name), "granularity") for name in "cay"] == [
        ["per_tensor", None],
        ["per_tensor", "per_tensor"],
        [None, "per_channel"],
    ]


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("y = Conv(x, v2)", None),
        ("v = DequantizeLinear<axis = 0>(w2, s2)  y = Conv(x, v)", None),
        ("v = DequantizeLinear<axis = 1>(w2, s2)  y = ConvTranspose(x, v)", None),
        ("v = DequantizeLinear<axis = 1>(matrix, s2)  y = MatMul(x, v)", None),
        ("v = Transpose<perm = [1, 0, 2, 3]>(v2)  y = Conv(x, v)", None),
        ("f = Cast<to = 1>(w2)  v = Mul(f, s)  y = Conv(x, v)", None),
        (f"v = {fq('floats', 'wide')}  y = Conv(x, v)", None),
        ("y = MatMul(x, x)", None),
        ("y = Conv(x, floats)", "its weights are floats"),
        ("y = Conv(x, x)", "its weights are not constant"),
        ("v = DequantizeLinear(w16, s)  y = Conv(x, v)", "its weights do not have 8 bits"),
        (
            "v = DequantizeLinear<axis = 1>(w2, s2)  y = Conv(x, v)",
            "the scales of its weights vary along the summed axis",
        ),
        (
            "f = Cast<to = 1>(w2)  d = Sub(f, s)  v = Mul(d, s)  y = Conv(x, v)",
            "the zero point of its weights is no integer",
        ),
        (
            "n = NonZero(x)  k = Reshape(n, flat)  u = Reshape(x, k)  y = Concat<axis = 0>(u, u)",
            "its rank is unknown",
        ),
    ],
)
def test_unfit_nodes_are_disabled(nodes, reason):
    run_pass(MarkupCanBeQuantized, model := graph(nodes))
    last = node(model, "y")
    assert marks.disabled_reason(last) == reason
    assert marks.is_disabled(last, 0) == marks.is_disabled(last, 1) == (reason is not None)


def test_all_is_disabled_where_nothing_is_quantized():
    model = parse_model("g (uint8[2] x) => (y) <float s> { f = Cast<to = 1>(x)  y = Mul(f, s) }")
    run_pass(MarkupCanBeQuantized, model)
    assert marks.disabled_reason(node(model, "y")) == "nothing is quantized"


def test_a_spelled_out_dequantization_is_never_excluded():
    model = marked(
        "f = Cast<to = 1>(w2)  d = Sub(f, s)  v = Mul(d, s)  y = Mul(v, v)", exclude=("Sub", "Mul")
    )
    assert [marks.is_disabled(node(model, name)) for name in "dvy"] == [False, False, True]


def test_excluded_nodes_are_disabled():
    model = graph("a = Conv(x, v2)  b = Conv(a, v2)  c = Conv(b, v2)  y = Conv(c, v2)")
    node(model, "a").marks["keep_precision"] = True
    run_pass(MarkupCanBeQuantized, model, exclude=("b*",), spare=lambda n: n.output.name == "c")
    assert [marks.is_disabled(node(model, name)) for name in "abcy"] == [True, True, True, False]


def test_a_restriction_reaches_every_quantizer_before_it():
    model = graph(f"{JOINED}  p = {POOL}(c)  m = Mul(p, s)  y = Conv(m, v4)")
    run_pass(MarkupPrecisions, model)
    assert marks.allowed_precisions(node(model, "a")) == [U8, I8]
    run_pass(PropagatePrecisions, model)
    assert [marks.allowed_precisions(node(model, name)) for name in "ab"] == [[U8], [U8]]


@pytest.mark.parametrize(("reader", "expected"), [("LeakyRelu", None), ("Erf", U8)])
def test_only_an_enabled_reader_restricts(reader, expected):
    given = (Restriction(op=reader, types=["int8"]),)
    model = marked(f"{JOINED}  k = Conv(c, v4)  r = {reader}(a)  y = Add(k, r)", restrictions=given)
    assert marks.chosen_precision(node(model, "b")) == expected


def test_a_natural_type_binds_the_group():
    model = marked(f"{JOINED}  y = Erf(c)")
    assert marks.chosen_precision(node(model, "b")) == U8
    assert marks.chosen_precision(node(model, "a"), I8) == I8
    assert marks.chosen_precision(node(model, "b"), U8) == I8


def test_a_value_is_shared_across_the_tables():
    model = graph(f"""
        a = {fq("x", "wide")}  left = Reshape(a, flat)  right = Reshape(a, flat)
        both = Concat<axis = 0>(left, right)  c = Conv(a, v2)  after = Reshape(c, flat)
        y = Concat<axis = 0>(after, after)""")
    run_pass(MarkupPrecisions, model)
    run_pass(PropagateSharedValue, model)
    model = reloaded(model)
    marks.set_shared(node(model, "right").output, "precisions", ["int8"])
    read = {n.output.name: marks.shared(n.output, "precisions") for n in model.nodes()}
    assert {name for name in read if read[name] == ["int8"]} == {"a", "left", "right", "both"}
    assert read["c"] is read["after"] is None


def test_concatenated_intervals_have_one_hull():
    model = graph(f"{JOINED}  y = Erf(c)")
    run_pass(MarkupPrecisions, model)
    run_pass(AlignQuantizationIntervals, model)
    expected = {"combined": [0, 2.55], "narrowest": [0, 0.51], "levels": 256, "min_levels": 52}
    assert model.header.marks["markup"] == {"intervals": [expected]}
    assert [marks.shared(node(model, name).output, "intervals") for name in "ab"] == [expected] * 2


def test_a_concat_before_a_conv_is_aligned():
    model = graph(f"{JOINED}  p = {POOL}(c)  y = Conv(p, v4)")
    for kind in (MarkupPrecisions, MarkupQuantizationGranularity, AlignQuantizationIntervals):
        run_pass(kind, model)
    assert marks.aligned_interval(node(model, "b")) is None
    run_pass(AlignQuantizationParameters, model)
    assert [marks.aligned_interval(node(model, name)) for name in "ab"] == [(0, 2.55)] * 2


@pytest.mark.parametrize(
    "nodes",
    [
        f"{JOINED}  y = {POOL}(c)",
        f"{JOINED}  k = Conv(b, v2)  y = Concat<axis = 1>(c, k)",
        f"{JOINED.replace('narrow', 'tiny')}  y = Conv(c, v4)",
        f"{JOINED.replace('256', '16', 1)}  y = Conv(c, v4)",
        f"{JOINED.replace('(a, b)', '(a, b, x)')}  y = MatMul(c, c)",
        f"{JOINED}  v = Cast<to = 1>(x)  y = Conv(c, v)",
    ],
    ids=["no conv", "conv before", "two levels", "other levels", "float input", "disabled conv"],
)
def test_intervals_that_stay_apart(nodes):
    assert marks.aligned_interval(node(marked(nodes), "b")) is None


@pytest.mark.parametrize(
    ("end", "expected"),
    [
        ("y = Conv(m, v2)", True),
        (f"n = {AVERAGE}(m)  y = Conv(n, v2)", True),
        (f"f = {fq('m', 'wide')}  y = Conv(f, v2)", False),
        ("y = Conv(m, floats)", False),
        ("y = Relu(m)", False),
    ],
)
def test_an_average_pool_before_a_conv_is_preserved(end, expected):
    model = graph(f"a = {fq('x', 'wide')}  p = {AVERAGE}(a)  m = {POOL}(p)  {end}")
    for kind in (MarkupCanBeQuantized, MarkupPrecisions, MarkupAvgPoolPrecisionPreserved):
        run_pass(kind, model)
    assert marks.is_precision_preserved(node(model, "p")) is expected


def test_a_pool_of_floats_is_not_preserved():
    assert not marks.is_precision_preserved(node(marked(f"p = {AVERAGE}(x)  y = Conv(p, v2)"), "p"))


@pytest.mark.parametrize("requantize", [False, True])
def test_imported_quantizers_change_only_on_request(requantize):
    model = imported(f"{JOINED}  p = {AVERAGE}(c)  y = Conv(p, v4)")
    run_pass(MarkupOptimizations, model, requantize=requantize)
    assert marks.is_precision_preserved(node(model, "p")) is requantize
    assert (marks.aligned_interval(node(model, "b")) is not None) is requantize


def test_only_marks_change_and_saving_changes_none():
    nodes = f"{JOINED}  p = {AVERAGE}(c)  y = Conv(p, v4)"
    whole, stepwise = marked(nodes), graph(nodes)
    run_pass(DropMarkup, stepwise)
    plain = graph_digest(stepwise)
    for step in MarkupOptimizations().steps():
        step.run(stepwise, PassContext())
        stepwise = reloaded(stepwise)
    assert graph_digest(stepwise) == graph_digest(whole) != plain
    assert not run_pass(MarkupOptimizations, whole).changed
    assert run_pass(DropMarkup, whole).changed
    assert graph_digest(whole) == plain
