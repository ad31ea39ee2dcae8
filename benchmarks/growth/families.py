"""Families of graphs. Each function makes one of about so many nodes."""

from collections.abc import Callable, Iterable
from math import prod

import onnx

_HEADER = '<ir_version: 10, opset_import: ["" : 21, "local" : 1]>'
_TENSOR = "float[N,4,8]"

Family = Callable[[int], onnx.ModelProto]
FAMILIES: dict[str, Family] = {}


def family(make: Family) -> Family:
    FAMILIES[make.__name__.replace("_", "-")] = make
    return make


def _model(
    nodes: Iterable[str],
    outputs: Iterable[str] = ("y",),
    inputs: Iterable[str] = (),
    constants: Iterable[str] = (),
    functions: str = "",
    result: str = _TENSOR,
) -> onnx.ModelProto:
    given = ", ".join([f"{_TENSOR} v0", *inputs])
    returned = ", ".join(f"{result} {name}" for name in outputs)
    held, body = ", ".join(constants), "\n".join(nodes)
    text = f"{_HEADER} g ({given}) => ({returned}) <{held}> {{ {body} }} {functions}"
    return onnx.parser.parse_model(text)


def _chain(
    count: int, *steps: str, own: str = "", shared: str = "", inputs: str = "", functions: str = ""
) -> onnx.ModelProto:
    """Links of these steps. In them and in their `own` constants, $a is the link's input, $b its
    output and the start of its other names, and $n a number near 1 that no other link has."""

    def spell(text: str, link: int) -> str:
        named = text.replace("$a", f"v{link}").replace("$b", f"v{link + 1}")
        return named.replace("$n", f"{1 + (link + 1) / 2**20:.7f}")

    links = count // sum(step.count(" = ") - step.count("<") for step in steps)
    return _model(
        (spell(step, link) for link in range(links) for step in steps),
        outputs=[f"v{links}"],
        inputs=filter(None, [inputs]),
        constants=filter(None, [shared, *(spell(own, link) for link in range(links))]),
        functions=functions,
    )


def _weights(name: str, *shape: int, seed: int = 0) -> str:
    numbers = ", ".join(f"{((7 * n + seed) % 11 - 5) / 20}" for n in range(1, prod(shape)))
    return f"float[{','.join(map(str, shape))}] {name} = {{$n, {numbers}}}"


def _branches(count: int, step: str) -> list[str]:
    """Each makes b0, b1 and so on of the input and a constant of its own."""
    return [step.replace("#", str(n)) for n in range(count)]


def _scalars(count: int) -> list[str]:
    return [f"float c{n} = {{{n + 2}}}" for n in range(count)]


def _listed(prefix: str, count: int) -> str:
    return ", ".join(f"{prefix}{n}" for n in range(count))


@family
def deep(count: int) -> onnx.ModelProto:
    """No rule fires."""
    return _chain(count, "$b_s = Sin($a)", "$b = Tanh($b_s)")


@family
def identities(count: int) -> onnx.ModelProto:
    steps = "$b_i = Identity($a)", "$b_z = Add($b_i, zero)", "$b = Relu($b_z)"
    return _chain(count, *steps, shared="float zero = {0}")


@family
def scales(count: int) -> onnx.ModelProto:
    return _chain(count, "$b = Mul($a, $b_c)", own="float $b_c = {$n}")


@family
def transposes(count: int) -> onnx.ModelProto:
    turn = "Transpose<perm = [0, 2, 1]>"
    return _chain(count, f"$b_t = {turn}($a)", "$b_s = Sin($b_t)", f"$b = {turn}($b_s)")


@family
def reshapes(count: int) -> onnx.ModelProto:
    shapes = "int64[2] flat = {-1, 32}, int64[3] back = {-1, 4, 8}"
    return _chain(count, "$b_f = Reshape($a, flat)", "$b = Reshape($b_f, back)", shared=shapes)


@family
def shape_arithmetic(count: int) -> onnx.ModelProto:
    return _chain(
        count,
        "$b_s = Shape($a)",
        "$b_n = Gather($b_s, first)",
        "$b_t = Concat<axis = 0>($b_n, rest)",
        "$b_f = Reshape($a, $b_t)",
        "$b_m = Softmax($b_f)",
        "$b = Reshape($b_m, $b_s)",
        shared="int64[1] first = {0}, int64[1] rest = {32}",
    )


@family
def constants(count: int) -> onnx.ModelProto:
    """Each link has a constant to fold."""
    steps = "$b_k = Sqrt($b_c)", "$b_m = Mul($a, $b_k)", "$b = Sin($b_m)"
    return _chain(count, *steps, own="float $b_c = {$n}")


@family
def weights(count: int) -> onnx.ModelProto:
    """Each link has a larger constant to fold, and all are of one shape."""
    steps = "$b_k = Transpose($b_w)", "$b_m = MatMul($a, $b_k)", "$b = Sin($b_m)"
    model = _chain(count, *steps, own=_weights("$b_w", 8, 8))
    for tensor in model.graph.initializer:
        wide = onnx.numpy_helper.to_array(tensor).astype("float64")
        tensor.CopyFrom(onnx.numpy_helper.from_array(wide, tensor.name))
    for port in *model.graph.input, *model.graph.output:
        port.type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
    return model


@family
def quantized(count: int) -> onnx.ModelProto:
    return _chain(
        count,
        "$b_q = QuantizeLinear($a, $b_c, zero)",
        "$b_d = DequantizeLinear($b_q, $b_c, zero)",
        "$b_r = QuantizeLinear($b_d, $b_c, zero)",
        "$b_e = DequantizeLinear($b_r, $b_c, zero)",
        "$b = Sigmoid($b_e)",
        own="float $b_c = {$n}",
        shared="uint8 zero = {128}",
    )


@family
def transformer(count: int) -> onnx.ModelProto:
    return _chain(
        count,
        "$b_mean = ReduceMean($a, last)",
        "$b_d = Sub($a, $b_mean)",
        "$b_square = Pow($b_d, two)",
        "$b_variance = ReduceMean($b_square, last)",
        "$b_sum = Add($b_variance, tiny)",
        "$b_root = Sqrt($b_sum)",
        "$b_x = Div($b_d, $b_root)",
        *(
            step.replace("@", part)
            for part, perm in (("q", "1, 3"), ("k", "3, 1"), ("v", "1, 3"))
            for step in (
                "$b_@ = MatMul($b_x, $b_w@)",
                "$b_@h = Reshape($b_@, heads)",
                f"$b_@t = Transpose<perm = [0, 2, {perm}]>($b_@h)",
            )
        ),
        "$b_scores = MatMul($b_qt, $b_kt)",
        "$b_scaled = Div($b_scores, two)",
        "$b_masked = Add($b_scaled, mask)",
        "$b_p = Softmax($b_masked)",
        "$b_mixed = MatMul($b_p, $b_vt)",
        "$b_t = Transpose<perm = [0, 2, 1, 3]>($b_mixed)",
        "$b_shape = Shape($a)",
        "$b_y = Reshape($b_t, $b_shape)",
        "$b_z = Div($b_y, root2)",
        "$b_erf = Erf($b_z)",
        "$b_gate = Add($b_erf, one)",
        "$b_half = Mul($b_y, half)",
        "$b_gelu = Mul($b_half, $b_gate)",
        "$b = Add($a, $b_gelu)",
        own=", ".join(_weights(f"$b_w{part}", 8, 8, seed=n) for n, part in enumerate("qkv")),
        shared="int64[1] last = {-1}, int64[4] heads = {0, 4, 2, 4}, float two = {2}, "
        "float tiny = {0.001}, float root2 = {1.4142135}, float one = {1}, float half = {0.5}",
        inputs="float[N,1,1,4] mask",
    )


@family
def sum_chain(count: int) -> onnx.ModelProto:
    """One value has very many users, whose results are added one by one."""
    steps = "$b_m = Pow(v0, $b_c)", "$b = Add($a, $b_m)"
    return _chain(count, *steps, own="float $b_c = {$n}")


@family
def wide_sum(count: int) -> onnx.ModelProto:
    """One node has very many inputs, and each of those is rewritten."""
    half = count // 2
    nodes = _branches(half, "a# = Pow(v0, c#) b# = Identity(a#)")
    return _model([*nodes, f"y = Sum({_listed('b', half)})"], constants=_scalars(half))


@family
def wide_concat(count: int) -> onnx.ModelProto:
    third = count // 3
    nodes = _branches(third, "a# = Pow(v0, c#) n# = Neg(a#) b# = Neg(n#)")
    nodes.append(f"y = Concat<axis = 1>({_listed('b', third)})")
    return _model(nodes, constants=_scalars(third), result="float[N,?,8]")


@family
def concat_chain(count: int) -> onnx.ModelProto:
    steps = "$b_m = Pow(v0, $b_c)", "$b = Concat<axis = 0>($a, $b_m)"
    return _chain(count, *steps, own="float $b_c = {$n}")


@family
def steps(count: int) -> onnx.ModelProto:
    """An unrolled recurrence: each link takes its own row of one input."""
    links = count // 3
    nodes = [
        f"x{n} = Gather(rows, i{n}) s{n} = Add(v{n}, x{n}) v{n + 1} = Tanh(s{n})"
        for n in range(links)
    ]
    indices = [f"int64 i{n} = {{{n}}}" for n in range(links)]
    return _model(nodes, [f"v{links}"], [f"float[{links},8] rows"], indices)


@family
def slices(count: int) -> onnx.ModelProto:
    """The same with Slices."""
    links = count // 3
    nodes = [
        f"x{n} = Slice(rows, i{n}, i{n + 1}) s{n} = Add(v{n}, x{n}) v{n + 1} = Tanh(s{n})"
        for n in range(links)
    ]
    indices = [f"int64[1] i{n} = {{{n}}}" for n in range(links + 1)]
    return _model(nodes, [f"v{links}"], [f"float[{links},8] rows"], indices)


@family
def wide_split(count: int) -> onnx.ModelProto:
    """The same with one Split."""
    links = count // 3
    nodes = [f"{_listed('x', links)} = Split<num_outputs = {links}>(rows)"]
    nodes += [
        f"r{n} = Squeeze(x{n}) s{n} = Add(v{n}, r{n}) v{n + 1} = Tanh(s{n})" for n in range(links)
    ]
    return _model(nodes, [f"v{links}"], [f"float[{links},8] rows"])


@family
def ports(count: int) -> onnx.ModelProto:
    """Very many inputs, outputs and initializers."""
    half = count // 2
    return _model(
        _branches(half, "a# = Pow(x#, c#) b# = Identity(a#)"),
        outputs=[f"b{n}" for n in range(half)],
        inputs=[f"{_TENSOR} x{n}" for n in range(half)],
        constants=_scalars(half),
    )


@family
def equal_nodes(count: int) -> onnx.ModelProto:
    steps = "$b_e = Exp(v0)", "$b_m = Mul($a, $b_e)", "$b = Sin($b_m)"
    return _chain(count, *steps)


@family
def subgraphs(count: int) -> onnx.ModelProto:
    """Every other If is always taken, and each Loop runs once."""
    links = count // 9
    branches = "<then_branch = t () => (float[N,4,8] r) {{ r = Sin({0}) }}, "
    branches += "else_branch = e () => (float[N,4,8] r) {{ r = Cos({0}) }}>"
    body = "<body = b (int64 i, bool on, float[N,4,8] s) => (bool next, float[N,4,8] r)"
    body += "{ next = Identity(on) r = Tanh(s) }>"
    nodes = [
        f"a{n} = If(flag) {branches.format(f'v{n}')} b{n} = If(yes) {branches.format(f'a{n}')} "
        f"v{n + 1} = Loop(once, yes, b{n}) {body}"
        for n in range(links)
    ]
    return _model(nodes, [f"v{links}"], ["bool flag"], ["bool yes = {1}", "int64 once = {1}"])


@family
def calls(count: int) -> onnx.ModelProto:
    function = '<domain: "local", opset_import: ["" : 21]> f (x) => (y) { s = Sin(x) y = Tanh(s) }'
    return _chain(count // 2, "$b = local.f($a)", functions=function)


@family
def one_name(count: int) -> onnx.ModelProto:
    """The nodes of the other families have no names. These all have the same."""
    model = transposes(count)
    for node in model.graph.node:
        node.name = "node"
    return model


@family
def expands(count: int) -> onnx.ModelProto:
    """With a fixed batch that is written into the graph, for `smart-reshape` and `--batch`."""
    steps = "$b_e = Expand($b_w, full)", "$b_c = Concat<axis = 1>($a, $b_e)"
    steps += "$b_s = Slice($b_c, one, end, one)", "$b = Sin($b_s)"
    shared = "int64[3] full = {2, 1, 8}, int64[1] one = {1}, int64[1] end = {5}"
    model = _chain(count, *steps, own=_weights("$b_w", 8), shared=shared)
    for port in *model.graph.input, *model.graph.output:
        port.type.tensor_type.shape.dim[0].dim_value = 2
    return model


@family
def wide_join(count: int) -> onnx.ModelProto:
    """Very many inputs, each of its own length, in one Concat."""
    nodes = [*_branches(count, "b# = Sin(x#)"), f"y = Concat<axis = 0>({_listed('b', count)})"]
    return _model(nodes, inputs=[f"{_TENSOR} x{n}" for n in range(count)])


@family
def picks(count: int) -> onnx.ModelProto:
    """A wide Concat that is taken apart again."""
    links = count // 3
    nodes = _branches(links, "a# = Pow(v0, c#)")
    nodes.append(f"all = Concat<axis = 1>({_listed('a', links)})")
    nodes += [
        f"x{n} = Gather<axis = 1>(all, i{n}) v{n + 1} = Mul(v{n}, x{n})" for n in range(links)
    ]
    indices = [f"int64[1] i{n} = {{{4 * n}}}" for n in range(links)]
    return _model(nodes, [f"v{links}"], constants=[*_scalars(links), *indices])


@family
def projections(count: int) -> onnx.ModelProto:
    """Very many products of one value."""
    steps = "$b_m = MatMul(v0, $b_w)", "$b_r = Relu($b_m)", "$b = Add($a, $b_r)"
    return _chain(count, *steps, own=_weights("$b_w", 8, 8))


@family
def masked(count: int) -> onnx.ModelProto:
    """Very many regions between Transposes read one value."""
    turn = "Transpose<perm = [0, 2, 1]>"
    steps = f"$b_t = {turn}($a)", "$b_m = Mul($b_t, mask)", f"$b_u = {turn}($b_m)"
    return _chain(count, *steps, "$b = Hardmax($b_u)", inputs="float[N,8,4] mask")


@family
def large_constants(count: int) -> onnx.ModelProto:
    """A chain of constants, each too large to store."""
    nodes = ["k0 = Expand(seed, size)", *(f"k{n + 1} = Sin(k{n})" for n in range(count))]
    held = ["float[2,1] seed = {1, 2}", "int64[4] size = {256, 2, 2, 1}"]
    nodes += [f"k = Reshape(k{count}, flat) y = Mul(v0, k)"]
    return _model(
        nodes, constants=[*held, "int64[4] flat = {-1, 1, 4, 8}"], result="float[?,N,4,8]"
    )


@family
def filters(count: int) -> onnx.ModelProto:
    """Each link has a size that only a run can tell."""
    return _chain(
        count,
        "$b_c = Compress<axis = 0>($a, keep)",
        "$b_s = Shape($b_c)",
        "$b_f = Reshape($b_c, flat)",
        "$b_m = Softmax($b_f)",
        "$b_r = Reshape($b_m, $b_s)",
        "$b = Add($a, $b_r)",
        shared="int64[2] flat = {0, -1}",
        inputs="bool[K] keep",
    )


@family
def sequences(count: int) -> onnx.ModelProto:
    """A list that grows, and whose last item is read each time."""
    links = count // 3
    nodes = ["s0 = SequenceEmpty()"]
    nodes += [
        f"s{n + 1} = SequenceInsert(s{n}, v{n}) x{n} = SequenceAt(s{n + 1}, last) "
        f"v{n + 1} = Sin(x{n})"
        for n in range(links)
    ]
    return _model(nodes, [f"v{links}"], constants=["int64 last = {-1}"])


@family
def one_body(count: int) -> onnx.ModelProto:
    """All lies in a branch of one If, as in a merged decoder."""
    inner = transformer(count).graph
    branch = onnx.helper.make_graph(inner.node, "then", [], inner.output, inner.initializer)
    other = f"e () => ({_TENSOR} r) {{ r = Cos(v0) }}"
    model = _model([f"y = If(flag) <else_branch = {other}>"], inputs=["bool flag"])
    model.graph.input.extend(inner.input[1:])
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("then_branch", branch))
    return model
