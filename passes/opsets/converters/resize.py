"""convert-resize. The old forms are asymmetric; nearest rounds down to grow, and up to shrink."""

import numpy as np
from numpy.typing import NDArray

from graphmill.ir import Const, DType, Value
from graphmill.ir.dims import static
from graphmill.passes import Decline
from graphmill.passes.opsets.conversion import Conversion, Outcome, down, up

NAME = "convert-resize"
_COORDINATES = "coordinate_transformation_mode"


@up(NAME, 10, "Upsample")
def upsample_to_resize(c: Conversion) -> Outcome:
    return c.again(op="Resize")


@down(NAME, 10, "Resize")
def resize_to_upsample(c: Conversion) -> Outcome:
    if _numbers(c, "scales").min() < 1:
        raise Decline("shrinking needs opset 10")
    return c.again(op="Upsample")


@up(NAME, 11, "Resize")
def spell_out_modes(c: Conversion) -> Outcome:
    scales, roi = c.settings["scales"], _nothing(c)

    def resize(x: Value, scales: Value, rounding: str | None) -> Value:
        modes = {_COORDINATES: "asymmetric", "nearest_mode": rounding}
        return c.again(x, op="Resize", roi=roi, scales=scales, **modes).output

    if c.attrs.string("mode") != "nearest":
        return resize(c.x, scales, None)
    was_upsample = c.root.rules[-1:] == (NAME,) and not isinstance(scales, Const)
    if was_upsample or (isinstance(scales, Const) and scales.array().min() >= 1):
        return resize(c.x, scales, "floor")
    if isinstance(scales, Const) and scales.array().max() <= 1:
        return resize(c.x, scales, "ceil")
    return resize(resize(c.x, c.op.Min(scales, 1), "ceil"), c.op.Max(scales, 1), "floor")


@down(NAME, 11, "Resize")
def drop_modes(c: Conversion) -> Outcome:
    mode, coordinates = c.attrs.string("mode"), c.attrs.string(_COORDINATES)
    scales = _scales(c)
    if mode == "nearest":
        rounding = c.attrs.string("nearest_mode")
        one_way = {"floor": scales.min() >= 1, "ceil": scales.max() <= 1}.get(rounding)
        # With whole scales, the nearest centre is that of the pixel which is repeated.
        repeats = coordinates == "half_pixel" and "round" in rounding and not (scales % 1).any()
        fits = repeats or (coordinates == "asymmetric" and one_way)
    else:
        fits = mode == "linear" and coordinates == "asymmetric"
    if not fits:
        raise Decline("its modes need opset 11")
    return c.op.Resize(c.x, scales=c.const(scales), mode=mode)


def _scales(c: Conversion) -> NDArray[np.float32]:
    if not _is_given(c, "sizes"):
        return _numbers(c, "scales")
    sizes, shape = np.array(c.ints("sizes"), np.float32), static(c.x.shape)
    if shape is not None and all(shape):
        scales = np.divide(sizes, shape, dtype=np.float32)
        if np.array_equal(np.floor(scales.astype(np.float64) * shape), sizes):
            return scales
    raise Decline("sizes need opset 11")


@up(NAME, 13, "Resize")
def drop_empty_inputs(c: Conversion) -> Outcome:
    if c.attrs.string(_COORDINATES) == "tf_half_pixel_for_nn":
        raise Decline("tf_half_pixel_for_nn ends with opset 12")
    empty = [name for name in ("roi", "scales") if not _is_given(c, name)]
    return c.again(op="Resize", **dict.fromkeys(empty)) if empty else None


@down(NAME, 13, "Resize")
def add_empty_inputs(c: Conversion) -> Outcome:
    absent = {name: _nothing(c) for name in ("roi", "scales") if name not in c.settings}
    return c.again(op="Resize", **absent) if absent else None


@down(NAME, 18, "Resize")
def cover_all_axes(c: Conversion) -> Outcome:
    if c.attrs.int("antialias"):
        raise Decline("antialias needs opset 18")
    if _is_given(c, "sizes") and c.attrs.string("keep_aspect_ratio_policy") != "stretch":
        raise Decline("keep_aspect_ratio_policy needs opset 18")
    full: dict[str, Value] = {}
    if axes := [axis % c.rank for axis in c.ints("axes")]:
        rank = c.rank
        if _is_given(c, "sizes"):
            full["sizes"] = c.spread(c.settings["sizes"], axes, c.op.Shape(c.x), rank)
        else:
            ones = c.const([1] * rank, like=DType.FLOAT)
            full["scales"] = c.spread(c.settings["scales"], axes, ones, rank)
        if _is_given(c, "roi"):
            whole = c.const([0] * rank + [1] * rank, like=c.settings["roi"].dtype)
            places = axes + [axis + rank for axis in axes]
            full["roi"] = c.spread(c.settings["roi"], places, whole, 2 * rank)
    elif "keep_aspect_ratio_policy" not in c.attrs:
        return None
    return c.again(op="Resize", axes=None, keep_aspect_ratio_policy=None, **full)


@down(NAME, 19, "Resize")
def refuse_symmetric(c: Conversion) -> Outcome:
    if c.attrs.string(_COORDINATES) == "half_pixel_symmetric":
        raise Decline("half_pixel_symmetric needs opset 19")
    return None


def _is_given(c: Conversion, name: str) -> bool:
    return name in c.settings and c.settings[name].shape != (0,)


def _numbers(c: Conversion, name: str) -> NDArray[np.float32]:
    if not isinstance(value := c.settings[name], Const):
        raise Decline(f"{name} must be constant")
    return value.array().astype(np.float32)


def _nothing(c: Conversion) -> Const:
    return c.const([], like=DType.FLOAT)
