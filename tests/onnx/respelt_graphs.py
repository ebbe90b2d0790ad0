"""Seeded transformers, convolutional networks and single nodes, spelt as exporters spell them.

Each function gives a model, and the inputs of its runs.
"""

import numpy as np
from onnx import helper, numpy_helper

from tests.onnx.drawing import Draw, Fixed
from tests.onnx.random_nodes import GENERATORS, HUGE
from tests.onnx.respelling import BOOL, FLOAT, Speller, without_repeats

WIDTH, HEADS, HEAD_WIDTH, VOCABULARY, LONGEST = 32, 4, 8, 50, 128
LOWEST = float(np.finfo(np.float32).min)


def _speller(seed, sizes):
    """By turns, no size is free, the batch is, and all are. Also gives the sizes of each run."""
    draw = Draw(seed, 0)
    sizes = {name: draw.size(*bounds) for name, bounds in sizes.items()}
    free = [(), ("batch",), tuple(sizes)][seed % 3]
    runs = [sizes, *[sizes | {name: sizes[name] + draw.size(1, 9) for name in free}] * bool(free)]
    return Speller(seed, draw.sizes.choice([11, 14, 17, 20, 23]), sizes, free), runs


def _positions(s, tokens):
    return s.one_of(
        lambda: s.Range(0, s.size(tokens), 1),
        lambda: s.Slice(np.arange(LONGEST), [0], s.shape(tokens)),
        lambda: s.Sub(s.CumSum(s.expanded(1, tokens), 0), 1),
    )


def _embeddings(s, ids):
    kinds = s.Slice(s.constant(s.random.integers(0, s.pick(1, 2), (1, LONGEST))), [0], s.shape("tokens"), [1])
    x = s.Gather(s.constant(s.weight(VOCABULARY, WIDTH, spread=1)), s.disguised(ids))
    for index in (kinds, s.over("Unsqueeze", _positions(s, "tokens"), [0])):
        index = s.repeated(index, (1, "tokens"), ("batch", "tokens")) if s.pick(0, 1, 1) else index
        x = s.either_order("Add", x, s.Gather(s.weight(LONGEST, WIDTH, spread=1), s.disguised(index)))
    return x


def _visible(s, mask):
    """Which keys each query sees, with four axes."""
    visible = s.one_of(
        lambda: s.over("Unsqueeze", s.Cast(mask, to=BOOL), [1, 2]),
        lambda: s.Not(s.Equal(s.reshaped(mask, "batch", 1, 1, "tokens"), 0)),
        lambda: s.Gather(  # as transformers 5 indexes it
            s.Reshape(s.Cast(mask, to=BOOL), [-1]),
            s.Add(
                s.Mul(s.Reshape(_positions(s, "batch"), [-1, 1, 1, 1]), s.size("tokens")),
                _positions(s, "tokens"),
            ),
        ),
    )
    if s.flag():
        places, triangle = _positions(s, "tokens"), np.tri(LONGEST, dtype=bool)
        causal = s.one_of(
            lambda: s.Not(s.Greater(places, s.over("Unsqueeze", places, [1]))),
            lambda: s.Slice(s.constant(triangle), [0, 0], s.shape("tokens", "tokens")),
            s.opset >= 14 and (lambda: s.Trilu(s.expanded(True, "tokens", "tokens"), upper=0)),
        )
        visible = s.And(visible, causal)
    return s.expanded(visible, "batch", s.pick(1, HEADS), "tokens", "tokens") if s.flag() else visible


def _masked(s, scores, visible):
    hidden = s.pick(-1e4, LOWEST, -np.inf)
    return s.one_of(
        lambda: s.Where(s.Not(visible), s.constant(hidden), scores),
        lambda: s.either_order("Add", scores, s.Where(visible, s.constant(0.0), s.constant(hidden))),
        lambda: s.Add(scores, s.Mul(s.Sub(1.0, s.Cast(visible, to=FLOAT)), max(hidden, LOWEST))),
    )


def _rotated(s, x, tokens):
    half = HEAD_WIDTH // 2
    places = s.over("Unsqueeze", s.Cast(_positions(s, tokens), to=FLOAT), [1])
    angles = s.pick(s.Mul, s.MatMul)(
        places, np.float32(100) ** -np.linspace(0, 1, half, dtype=np.float32)[None]
    )
    angles = s.Concat(angles, angles, axis=-1) if s.flag() else s.Tile(angles, [1, 2])
    first, second = s.parts(x, 2, half)
    return s.Add(s.Mul(x, s.Cos(angles)), s.Mul(s.Concat(s.Neg(second), first, axis=-1), s.Sin(angles)))


def _attention(s, x, tokens, visible):
    rows, groups = ("batch", tokens), s.pick(HEADS, HEADS, 2, 1)
    counts = (HEADS, groups, groups)
    if groups == HEADS and s.flag():
        projections = s.parts(s.linear(x, rows, WIDTH, 3 * WIDTH), 3, WIDTH)
    else:
        projections = [s.linear(x, rows, WIDTH, count * HEAD_WIDTH) for count in counts]
    queries, keys, values = (
        s.Transpose(s.reshaped(each, *rows, count, HEAD_WIDTH), perm=[0, 2, 1, 3])
        for each, count in zip(projections, counts, strict=True)
    )
    if s.flag():
        queries, keys = _rotated(s, queries, tokens), _rotated(s, keys, tokens)

    def for_each_head(x):
        if groups == HEADS or not s.pick(0, 1, 1):
            return s.Gather(x, np.arange(HEADS) * groups // HEADS, axis=1)
        own, all_ = (("batch", groups, count, tokens, HEAD_WIDTH) for count in (1, HEADS // groups))
        return s.reshaped(
            s.repeated(s.over("Unsqueeze", x, [2]), own, all_), "batch", HEADS, tokens, HEAD_WIDTH
        )

    def product(a, b, depth, columns):
        if s.pick(0, 1, 1):
            return s.MatMul(a, b)
        a, b = s.reshaped(a, ("batch", HEADS), tokens, depth), s.reshaped(b, ("batch", HEADS), depth, columns)
        return s.reshaped(s.MatMul(a, b), "batch", HEADS, tokens, columns)

    if s.opset >= 23 and s.flag():
        mask = [s.expanded(visible, "batch", 1, tokens, tokens)] if visible else []
        mixed = s.Attention(queries, keys, values, *mask)
    else:
        keys, values = (
            x if groups == HEADS and s.pick(0, 1, 1) else for_each_head(x) for x in (keys, values)
        )
        root = (
            s.Sqrt(s.Cast(s.Slice(s.Shape(queries), [-1], [HUGE]), to=FLOAT)) if s.flag() else HEAD_WIDTH**0.5
        )
        keys, scaled = s.Transpose(keys, perm=[0, 1, 3, 2]), s.pick("queries", "both", "scores")
        if scaled == "both":
            queries, keys = (s.divided(x, s.Sqrt(root)) for x in (queries, keys))
        scores = product(
            s.divided(queries, root) if scaled == "queries" else queries, keys, HEAD_WIDTH, tokens
        )
        scores = s.divided(scores, root) if scaled == "scores" else scores
        if s.flag():  # a learned bias for each distance
            places = _positions(s, tokens)
            bias = s.Gather(
                s.weight(2 * LONGEST, HEADS, spread=1), s.Sub(s.over("Unsqueeze", places, [1]), places)
            )
            bias = s.Transpose(bias, perm=[2, 0, 1])
            scores = s.Add(scores, s.expanded(bias, "batch", HEADS, tokens, tokens) if s.flag() else bias)
        mixed = product(
            s.softmax(_masked(s, scores, visible) if visible else scores), values, tokens, HEAD_WIDTH
        )
    return s.linear(s.reshaped(s.Transpose(mixed, perm=[0, 2, 1, 3]), *rows, WIDTH), rows, WIDTH, WIDTH)


def _feed_forward(s, x, rows):
    inner = s.linear(x, rows, WIDTH, 2 * WIDTH)
    if s.flag():
        return s.linear(s.activation(inner), rows, 2 * WIDTH, WIDTH)
    gate, values = s.parts(inner, 2, WIDTH)
    return s.linear(s.Mul(s.activation(gate), values), rows, WIDTH, WIDTH)


def _transformer_layer(s, x, tokens, visible=None):
    norm_first = s.flag()
    for part in (
        lambda x: _attention(s, x, tokens, visible),
        lambda x: _feed_forward(s, x, ("batch", tokens)),
    ):
        x = (
            s.either_order("Add", x, part(s.norm(x, WIDTH)))
            if norm_first
            else s.norm(s.Add(part(x), x), WIDTH)
        )
    return x


def _pooled(s, x, mask):
    def mean():
        shares = s.Expand(s.over("Unsqueeze", s.Cast(mask, to=FLOAT), [-1]), s.Shape(x))
        return s.Div(*[s.over("ReduceSum", each, [1], keepdims=0) for each in (s.Mul(x, shares), shares)])

    def last():
        places = s.over("Unsqueeze", s.Sub(s.over("ReduceSum", mask, [1]), 1), [2])
        return s.reshaped(s.GatherElements(x, s.expanded(places, "batch", 1, WIDTH), axis=1), "batch", WIDTH)

    return s.one_of(lambda: s.Gather(x, s.pick(0, -1), axis=1), mean, last)


def text_network(seed):
    s, sizes = _speller(seed, {"batch": (1, 4), "tokens": (2, 24)})
    runs = []
    for each in sizes:
        lengths = s.random.integers(1, each["tokens"] + 1, (each["batch"], 1))
        mask = (np.arange(each["tokens"]) < lengths).astype(np.int64)
        runs.append({"ids": s.random.integers(0, VOCABULARY, mask.shape), "mask": mask})
    ids = s.input("ids", "int64", ["batch", "tokens"])
    if s.pick(0, 1, 1):
        mask = s.input("mask", "int64", ["batch", "tokens"])
    else:  # an export that was given no mask, or that kept its example's
        masks = [run.pop("mask") for run in runs]
        mask = s.expanded(s.constant(1), "batch", "tokens") if s.free or s.flag() else s.constant(masks[0])
    x, visible = _embeddings(s, ids), _visible(s, mask)
    for _ in range(s.pick(1, 1, 2)):
        x = _transformer_layer(s, x, "tokens", visible)
    return s.model([x, s.linear(_pooled(s, x, mask), ("batch",), WIDTH, 5)]), runs


def _convolution(s, x, channels, filters, side, stride=1, groups=1):
    weights = s.weight(filters, channels // groups, side, side, spread=(channels // groups) ** -0.5 / side)
    before, after = s.pick(side // 2, (side - 1) // 2), side // 2
    padding = s.pick(
        {"pads": [before, before, side - 1 - before, side - 1 - before]}, {"auto_pad": "SAME_UPPER"}, {}
    )
    if not padding:
        x = s.Pad(x, s.constant([0, 0, after, after, 0, 0, side - 1 - after, side - 1 - after]))
    bias = [s.vector(filters)] * s.flag()
    x = s.Conv(x, s.constant(weights), *bias, strides=[stride] * 2, group=groups, **padding)

    def spelt_out_batch_norm():
        mean, variance, scale, shift = (s.vector(1, filters, 1, 1, around=around) for around in (0, 2, 1, 0))
        return s.Add(s.Mul(s.divided(s.Sub(x, mean), s.Sqrt(s.Add(variance, 1e-5))), scale), shift)

    def group_norm():
        grouped = s.InstanceNormalization(s.Reshape(x, [0, 4, -1]), s.vector(4, around=1), s.vector(4))
        return s.Mul(s.Reshape(grouped, s.Shape(x)), s.vector(filters, 1, 1, around=1))

    return s.one_of(
        lambda: s.either_order("Add", x, s.Reshape(s.vector(filters), [-1, 1, 1])),
        lambda: s.BatchNormalization(x, *[s.vector(filters, around=around) for around in (1, 0, 0, 2)]),
        spelt_out_batch_norm,
        group_norm,
        lambda: s.norm(x, filters, axis=1),
        lambda: s.Transpose(s.norm(s.Transpose(x, perm=[0, 2, 3, 1]), filters), perm=[0, 3, 1, 2]),
    )


def _spatial_mean(s, x):
    return s.GlobalAveragePool(x) if s.flag() else s.over("ReduceMean", x, s.pick([2, 3], [-1, -2]))


def _picture_block(s, x):
    def excited():
        gate = s.Conv(_spatial_mean(s, x), s.weight(WIDTH, WIDTH, 1, 1), s.vector(WIDTH))
        return s.either_order("Mul", x, s.Sigmoid(s.Expand(gate, s.Shape(x)) if s.flag() else gate))

    def pyramid():
        coarse = s.pick(s.MaxPool, s.AveragePool)(x, kernel_shape=[2, 2], strides=[2, 2])
        nothing, mode = np.float32([]), s.pick("nearest", "linear")
        unused = [nothing] * 2 if s.opset < 13 else [""] * 2
        joined = s.Concat(x, s.Resize(coarse, *unused, s.Shape(x), mode=mode), axis=1)
        return _convolution(s, joined, 2 * WIDTH, WIDTH, 1)

    def rolled():
        axis = s.pick(1, 2, 3)
        return s.Concat(s.Slice(x, [-1], [HUGE], [axis]), s.Slice(x, [0], [-1], [axis]), axis=axis)

    def convolved():
        return s.activation(_convolution(s, x, WIDTH, WIDTH, s.pick(1, 2, 3, 3), groups=s.pick(1, 4, WIDTH)))

    return s.either_order("Add", x, s.one_of(excited, pyramid, rolled, convolved, convolved))


def vision_network(seed):
    s, sizes = _speller(seed, {"batch": (1, 4), "height": (6, 12), "width": (6, 12)})
    runs = [{"pixels": s.weight(each["batch"], 3, each["height"], each["width"], spread=1)} for each in sizes]
    x = s.input("pixels", "float32", ["batch", 3, "height", "width"])
    x = s.activation(_convolution(s, x, 3, WIDTH, s.pick(2, 3), stride=2))
    for _ in range(s.pick(1, 2)):
        x = _picture_block(s, x)
    if s.flag():
        pooled = s.Flatten(_spatial_mean(s, x))
    else:  # a vision transformer
        first = s.repeated(s.vector(1, 1, WIDTH), (1, 1, WIDTH), ("batch", 1, WIDTH))
        x = s.Concat(first, s.Transpose(s.Reshape(x, [0, WIDTH, -1]), perm=[0, 2, 1]), axis=1)
        s.free, s.axes["patches"] = (*s.free, "patches"), (x, 1)
        pooled = s.Gather(_transformer_layer(s, x, "patches"), 0, axis=1)
    return s.model([x, s.linear(pooled, ("batch",), WIDTH, 5)]), runs


def _may_repeat(op_type, given):
    """A scatter to one place twice is not defined, and the norm of equal values is only rounding."""
    if isinstance(given, Fixed) or op_type.endswith("Normalization"):
        return False
    return not (op_type.startswith("Scatter") and given.dtype.kind == "i")


def single_node(op_type, seed):
    """Its inputs are constant or fed, and are often a smaller tensor that is expanded or tiled."""
    case = GENERATORS[op_type](Draw(seed, 0))
    s, feeds = Speller(seed, case.opset), {}

    def spelt(given):
        if given is None:
            return ""
        value = np.asarray(given.value if isinstance(given, Fixed) else given)
        if _may_repeat(op_type, given) and value.size and s.pick(0, 1, 1):
            value = np.broadcast_to(value[tuple(slice(s.pick(1, None)) for _ in value.shape)], value.shape)
        if s.pick(0, 1, 1):
            return s.disguised(s.constant(value))
        name, compact = f"x{len(feeds)}", np.array(without_repeats(value))
        feeds[s.input(name, value.dtype, compact.shape if s.flag() else [None] * value.ndim)] = compact
        return s.disguised(
            s.repeated(name, compact.shape, value.shape) if compact.size < value.size else name
        )

    attributes = {
        name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for name, value in case.attributes.items()
    }
    inputs, outputs = list(map(spelt, case.inputs)), [f"y{number}" for number in range(case.outputs)]
    s.nodes.append(helper.make_node(case.op_type, inputs, outputs, **attributes))
    # ONNX Runtime updates batch norm's statistics in place, and a node that reads them may see the old ones.
    return s.model(outputs if "training_mode" in attributes else list(map(s.disguised, outputs))), [feeds]
