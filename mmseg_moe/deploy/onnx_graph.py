"""What `predict` does around the network, as ONNX nodes: scaling, resizing, padding, windows."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper

from mmseg_moe.datasets.transforms import ScaleBands
from mmseg_moe.datasets.transforms.resize import ResizeRule
from mmseg_moe.inference.preprocessing import Preprocessing
from mmseg_moe.ops.sliding_windows import SlidingWindows

FLOAT = TensorProto.FLOAT
DOUBLE = TensorProto.DOUBLE
INT32 = TensorProto.INT32
INT64 = TensorProto.INT64
f32 = np.float32
f64 = np.float64
i32 = np.int32


class Graph:
    """``g.Add(x, 1)`` adds a node and returns its output's name. Plain integers are int64."""

    def __init__(self, names: Iterator[int] | None = None) -> None:
        self.nodes: list = []
        self.weights: list = []
        self.names = names or count()

    def name(self) -> str:
        return f"value{next(self.names)}"

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        def add(*inputs: Any, results: int = 1, **attributes: Any) -> Any:
            arguments = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            outputs = [self.name() for _ in range(results)]
            self.nodes.append(helper.make_node(kind, arguments, outputs, **attributes))
            return outputs if results > 1 else outputs[0]

        return add

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        if isinstance(value, int | list) and array.dtype.kind == "i":
            array = array.astype(np.int64)
        return self.Constant(value=numpy_helper.from_array(array))

    def side(self, x: str, axis: int) -> str:
        """A vector of one, like every size here."""
        return self.Shape(x, start=axis, end=axis + 1)

    def places(self, length: str) -> str:
        """Places stay integers: a runtime may round every float to bf16, which counts to 256."""
        return self.Range(0, self.Squeeze(length), 1)

    def along(self, vector: str, axis: int) -> str:
        return self.Reshape(vector, [-1, 1] if axis == 2 else [-1])

    def finish(self, inputs: list, outputs: list) -> GraphProto:
        return helper.make_graph(self.nodes, self.name(), inputs, outputs, self.weights)


def _scale_bands(g: Graph, x: str, scaling: ScaleBands) -> str:
    broken = g.Cast(g.Or(g.IsNaN(x), g.IsInf(x)), to=FLOAT)
    missing = g.Greater(g.ReduceMax(broken, axes=[1]), f32(0))
    x = g.Mul(g.Sub(x, scaling.low[:, None, None]), scaling.gain[:, None, None])
    return g.Where(missing, f32(scaling.MISSING), g.Clip(x, *map(f32, scaling.LIMITS)))


def _size_for(g: Graph, x: str, sizing: ResizeRule) -> list[str]:
    if sizing.fixed:
        return [g.constant([side]) for side in sizing.fixed]
    sides = [g.Cast(g.side(x, axis), to=DOUBLE) for axis in (2, 3)]
    factors: list = [*map(f64, sizing.factor or (1, 1))]
    if sizing.within:
        long, short = map(f64, sizing.within)
        factors = [g.Min(g.Div(long, g.Max(*sides)), g.Div(short, g.Min(*sides)))] * 2
    elif sizing.area:
        factors = [g.Sqrt(g.Div(f64(sizing.area), g.Mul(*sides)))] * 2
    steps = (g.Div(g.Mul(*pair), f64(sizing.multiple)) for pair in zip(sides, factors, strict=True))
    offset = f64(1 - 1e-9 if sizing.round_up else 0.5)
    rounded = (g.Cast(g.Add(step, offset), to=INT64) for step in steps)
    return [g.Mul(g.Max(step, 1), sizing.multiple) for step in rounded]


def _resize(g: Graph, x: str, size: list[str], align_corners: bool = False) -> str:
    mode = "align_corners" if align_corners else "half_pixel"
    shape = g.Concat(g.Shape(x, end=2), *size, axis=0)
    return g.Resize(x, "", "", shape, mode="linear", coordinate_transformation_mode=mode)


def _average(g: Graph, x: str, size: list[str], rounded: bool) -> str:
    """OpenCV's ``INTER_AREA``: a product with how far each old pixel overlaps each new one."""
    halved = []
    for axis, wanted in zip((2, 3), size, strict=True):
        old = g.side(x, axis)
        new = g.Min(old, wanted)
        halved.append(g.Equal(old, g.Mul(new, 2)))
        old_starts = g.along(g.Mul(g.places(old), new), 5 - axis)
        new_starts = g.along(g.Mul(g.places(new), old), axis)
        ends = g.Min(g.Add(old_starts, new), g.Add(new_starts, old))
        overlaps = g.Max(g.Sub(ends, g.Max(old_starts, new_starts)), 0)
        shares = g.Div(g.Cast(overlaps, to=FLOAT), g.Cast(old, to=FLOAT))
        x = g.MatMul(shares, x) if axis == 2 else g.MatMul(x, shares)
    # OpenCV rounds halves up when it halves an image, and otherwise to even.
    return g.Round(g.Add(x, g.Mul(g.Cast(g.And(*halved), to=FLOAT), f32(0.01)))) if rounded else x


def _interpolate_bytes(g: Graph, x: str, size: list[str]) -> str:
    """OpenCV's ``INTER_LINEAR`` on bytes, in its own 11-bit arithmetic."""
    x = g.Cast(g.Round(x), to=INT32)
    for axis in (3, 2):
        old = g.side(x, axis)
        new = size[axis - 2]
        # In halves of 1/new, and one pixel further on, so that no place is negative.
        place = g.Add(g.Mul(g.Add(g.Mul(g.places(new), 2), 1), old), new)
        unit = g.Mul(new, 2)
        high = g.Div(place, unit)
        share = g.Div(g.Add(g.Mul(g.Sub(place, g.Mul(high, unit)), 2048), new), unit)
        # OpenCV works it out in fp32, which may differ by one. Follow that, and no worse rounding.
        rounded = g.Div(g.Cast(g.Sub(place, unit), to=DOUBLE), g.Cast(unit, to=DOUBLE))
        rest = g.Sub(g.Cast(rounded, to=FLOAT), g.Cast(g.Sub(high, 1), to=FLOAT))
        theirs = g.Cast(g.Round(g.Mul(rest, f32(2048))), to=INT64)
        share = g.Min(g.Max(theirs, g.Sub(share, 1)), g.Add(share, 1))
        terms = []
        for pixel, weight in ((g.Sub(high, 1), g.Sub(2048, share)), (high, share)):
            index = g.Min(g.Max(pixel, 0), g.Sub(old, 1))
            fixed = g.along(g.Cast(weight, to=INT32), axis)
            terms.append(g.Mul(g.Gather(x, index, axis=axis), fixed))
        if axis == 3:
            x = g.Div(g.Add(*terms), i32(16))
    total = g.Add(*(g.Div(term, i32(2**16)) for term in terms))
    return g.Cast(g.Div(g.Add(total, i32(2)), i32(4)), to=FLOAT)


def _in_windows(
    g: Graph,
    x: str,
    axis: int,
    whole: str,
    windows: SlidingWindows,
    run: Callable[[Graph, str], str],
) -> str:
    """A loop over the windows along one axis. ``whole`` makes it a single window."""
    length = g.side(x, axis)
    crop = windows.crop[axis - 2]
    stride = windows.stride[axis - 2]
    span = g.Where(whole, length, g.Min(length, crop))
    last = g.Sub(length, span)
    places = g.places(span)
    to_edge = g.Add(g.Cast(g.Min(places, g.Sub(g.Sub(span, 1), places)), to=FLOAT), f32(0.5))
    weights = g.Min(g.Div(to_edge, f32(max(crop - stride, 1) if windows.blend else 0.5)), f32(1))
    weights = g.Reshape(weights, [1, 1, -1, 1] if axis == 2 else [1, 1, 1, -1])

    body = Graph(g.names)
    turn, going, total, shares = (body.name() for _ in range(4))
    start = body.Min(body.Mul(turn, stride), last)
    logits = run(body, body.Slice(x, start, body.Add(start, span), [axis]))
    only = [int(at == axis) for at in range(4)]
    margins = body.Concat(body.Mul(start, only), body.Mul(body.Sub(last, start), only), axis=0)
    results = [
        body.Identity(going),
        body.Add(total, body.Pad(body.Mul(logits, weights), margins)),
        body.Add(shares, body.Pad(weights, margins)),
    ]
    types = [(TensorProto.BOOL, []), (FLOAT, [None] * 4), (FLOAT, [None] * 4)]
    kinds = list(zip(*types, strict=True))
    lists = [going, total, shares], results
    carried = [[*map(helper.make_tensor_value_info, names, *kinds)] for names in lists]
    loop = body.finish([helper.make_tensor_value_info(turn, INT64, []), *carried[0]], carried[1])
    turns = g.Squeeze(g.Add(g.Div(g.Add(last, stride - 1), stride), 1))
    zero = g.Reshape(g.Mul(g.ReduceSum(weights), f32(0)), g.Div(g.Shape(weights), g.Shape(weights)))
    return g.Div(*g.Loop(turns, np.bool_(True), zero, zero, body=loop, results=2))


def wrap_with_preprocessing(
    network: GraphProto,
    spec: Preprocessing,
    windows: SlidingWindows | None,
    align_corners: bool,
    classes: int,
    size: list,
) -> GraphProto:
    """From ``image`` to ``logits``.

    Args:
        windows: ``None`` where the network always takes the whole image. The graph then has no
            loops, which many tools cannot look into.
        size: The batch, the height and the width, or their names.
    """
    g = Graph()
    x = "image"
    original = [g.side(x, 2), g.side(x, 3)]
    if spec.scaling:
        x = _scale_bands(g, x, spec.scaling)
    for sizing in spec.sizings:
        target = _size_for(g, x, sizing)
        x = _average(g, x, target, rounded=not spec.scaling) if sizing.smooth else x
        x = _resize(g, x, target) if spec.scaling else _interpolate_bytes(g, x, target)
    if spec.reversed_bands:
        x = g.Gather(x, list(range(spec.bands))[::-1], axis=1)
    mean, std = (np.array(values, f32)[:, None, None] for values in (spec.mean, spec.std))
    scaled = [g.side(x, 2), g.side(x, 3)]
    least = (g.Max(*pair) for pair in zip(scaled, spec.least_size, strict=True))
    step = spec.multiple
    padded = [g.Mul(g.Div(g.Add(side, step - 1), step), step) for side in least]
    margins = g.Concat([0] * 6, *map(g.Sub, padded, scaled), axis=0)
    x = g.Pad(g.Div(g.Sub(x, mean), std), margins, f32(spec.pad_value))

    def run_network(body: Graph, window: str) -> str:
        body.nodes.append(helper.make_node("Identity", [window], [network.input[0].name]))
        body.nodes += network.node
        body.weights += network.initializer
        sides = [body.side(window, 2), body.side(window, 3)]
        return _resize(body, network.output[0].name, sides, align_corners)

    if windows is None:
        x = run_network(g, x)
    else:
        whole = g.LessOrEqual(g.Mul(*padded), int(min(windows.above, 2**62)))
        run_strip = partial(_in_windows, axis=3, whole=whole, windows=windows, run=run_network)
        x = _in_windows(g, x, 2, whole, windows, run_strip)
    x = g.Slice(x, [0, 0], g.Concat(*scaled, axis=0), [2, 3])
    x = _resize(g, x, original, align_corners)
    g.nodes.append(helper.make_node("Identity", [x], ["logits"]))
    image = helper.make_tensor_value_info("image", FLOAT, [size[0], spec.bands, *size[1:]])
    logits = helper.make_tensor_value_info("logits", FLOAT, [size[0], classes, *size[1:]])
    return g.finish([image], [logits])
