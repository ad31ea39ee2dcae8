"""Tiny models that ask for far more memory or time than any machine has."""

import onnx

HUGE = 2**36
_HEADER = '<ir_version: 10, opset_import: ["" : 21, "local" : 1]>\n'
_FUNCTION = '<domain: "local", opset_import: ["" : 21, "local" : 1]>\n'


def parse(text):
    return onnx.parser.parse_model(_HEADER + text)


def summed(node, constants=""):
    """The node makes `big`, which only a sum reads."""
    return parse(f"""g (float[1] x) => (float[1] y) <int64[1] n = {{{HUGE}}} {constants}> {{
        {node}
        total = ReduceSum<keepdims = 0>(big)
        y = Add(x, total)
    }}""")


def looping(limit, start="x", stacks=False):
    extra, declared, made = (", s", ", float[1] item", "item = Neg(v)") if stacks else ("", "", "")
    return parse(f"""g (float[1] x) => (float[1] y)
        <int64 n = {{{2**62}}}, bool go = {{1}}, float[1] c = {{1}}> {{
        r{extra} = Loop({limit}, go, {start}) <body = b (int64 i, bool on, float[1] v)
                => (bool next, float[1] w{declared}) {{
            next = Identity(on)
            w = Sin(v)
            {made}
        }}>
        y = Add(x, r)
    }}""")


def chain(step, length, dims="N,M", dtype="float", constants=""):
    """Each step reads {a} and makes {b}."""
    steps = "\n".join(step.format(a=f"v{n}", b=f"v{n + 1}") for n in range(length))
    held = f"<{constants}>" if constants else ""
    return parse(f"g ({dtype}[{dims}] v0) => (int64 y) {held} {{ {steps} y = Size(v{length}) }}")


def calling(depth, calls):
    """Each function calls the next so many times."""
    functions = [f"{_FUNCTION} f{depth} (a) => (b) {{ b = Sin(a) }}"]
    for level in range(1, depth):
        steps = " ".join(f"v{n + 1} = local.f{level + 1}(v{n})" for n in range(calls))
        functions.append(f"{_FUNCTION} f{level} (v0) => (v{calls}) {{ {steps} }}")
    return parse("g (float[1] x) => (float[1] y) { y = local.f1(x) }\n" + "\n".join(functions))


def passing_graphs(depth):
    """Each function hands on a graph that holds its own attribute twice."""
    both = "If(c) <then_branch: graph = @g, else_branch: graph = @g>"
    functions = [f"{_FUNCTION} f{depth} <g> (c) => (b) {{ b = {both} }}"]
    for level in range(1, depth):
        graph = f"twice () => (float r) {{ r = {both} }}"
        call = f"b = local.f{level + 1} <g = {graph}> (c)"
        functions.append(f"{_FUNCTION} f{level} <g> (c) => (b) {{ {call} }}")
    leaf = "leaf () => (float r) { r = Constant<value = float {1}>() }"
    main = f"g (bool c) => (float y) {{ y = local.f1 <g = {leaf}> (c) }}\n"
    return parse(main + "\n".join(functions))


def nested_loops(depth, trips=1):
    """The state of each changes its shape, so inference has to go over its body again."""
    model = parse(f"""g (float[1] v0) => (float[?] w0) <int64 n = {{{trips}}}, bool go = {{1}}>
        {{ w0 = Identity(v0) }}""")
    graph = model.graph
    for level in range(depth):
        inner = level + 1
        del graph.node[-1]
        graph.node.append(
            onnx.parser.parse_node(f"""w{level} = Loop(n, go, start{level}) <body = b
                (int64 i{inner}, bool on{inner}, float[?] v{inner})
                => (bool next{inner}, float[?] w{inner}) {{
                next{inner} = Identity(on{inner})
                w{inner} = Concat<axis = 0>(v{inner}, v{inner})
            }}>""")
        )
        graph.node.insert(0, onnx.parser.parse_node(f"start{level} = Sin(v{level})"))
        graph = graph.node[-1].attribute[0].g
    return model


def sparse(dims):
    model = summed("big = Sin(table)")
    table = model.graph.sparse_initializer.add(dims=dims)
    table.values.CopyFrom(onnx.helper.make_tensor("table", onnx.TensorProto.FLOAT, [1], [1]))
    table.indices.CopyFrom(onnx.helper.make_tensor("", onnx.TensorProto.INT64, [1], [0]))
    return model


ONE = ", float[1] one = {1}"
HUNGRY = {
    "ConstantOfShape": summed("big = ConstantOfShape(n)"),
    "Expand": summed("big = Expand(one, n)", ONE),
    "Tile": summed("big = Tile(one, n)", ONE),
    "Range": summed("big = Range(a, b, a)", f", float a = {{1}}, float b = {{{HUGE}}}"),
    "Pad": summed("big = Pad(one, pads)", f"{ONE}, int64[2] pads = {{0, {HUGE}}}"),
    "Resize": summed("big = Resize(one, , , n)", ONE),
    "OneHot": summed("big = OneHot(i, n, v)", ", int64[1] i = {0}, float[2] v = {0, 1}"),
    "EyeLike": summed(
        "zeros = ConstantOfShape(square) big = EyeLike(zeros)",
        ", int64[2] square = {262144, 262144}",
    ),
    "outer product": summed(
        "row = Expand(x, wide) column = Expand(x, tall) big = Mul(row, column)",
        ", int64[2] wide = {1, 262144}, int64[2] tall = {262144, 1}",
    ),
    "size from the data": summed(
        "s = Sign(x) a = Abs(s) k = Cast<to = 7>(a) size = Mul(k, n) big = Expand(x, size)"
    ),
    "input": parse(f"g (float[{HUGE}] x) => (float[{HUGE}] y) {{ y = Sin(x) }}"),
    "empty input": parse(f"g (float[0,{HUGE},{HUGE}] x) => (int64[3] y) {{ y = Shape(x) }}"),
}
ENDLESS = {
    "loop": looping(""),
    "long loop": looping("n"),
    "constant loop": looping("n", start="c"),
    "stacking loop": looping("n", stacks=True),
}
