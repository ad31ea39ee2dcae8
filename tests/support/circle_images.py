"""Tensors for tests of the operators on images."""

import numpy as np
from circle_files import T

SAME, VALID = 0, 1


def weights(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def int8_weights(*shape, axis=None, dtype="int8", most=127):
    """Symmetric, with a scale for each index of the axis if there is one."""
    data = np.random.default_rng(shape).integers(-most, most + 1, shape)
    scale = 0.004 if axis is None else np.linspace(0.002, 0.006, shape[axis])
    return T(shape, dtype, data=data, scale=scale, axis=axis or 0)


def real(tensor):
    spread = [-1 if axis == tensor.axis else 1 for axis in range(len(tensor.shape))]
    return (tensor.data * np.reshape(tensor.scale, spread)).astype(np.float32)


def bias_for(x, w, channels, dtype="int32"):
    data = np.random.default_rng(channels).integers(-900, 900, channels)
    return T((channels,), dtype, data=data, scale=np.float32(x.scale) * np.float32(w.scale))


def image(shape, dynamic=False, dtype="float32", **details):
    """If dynamic, only the channels are fixed."""
    signature = (*[None] * (len(shape) - 1), shape[-1]) if dynamic else None
    return T(shape, dtype, signature=signature, **details)


def window(padding=SAME, strides=(1, 1), dilations=None, **others):
    options = {"padding": padding, "stride_h": strides[0], "stride_w": strides[1], **others}
    if dilations:
        options |= {"dilation_h_factor": dilations[0], "dilation_w_factor": dilations[1]}
    return options


def slid(sizes, kernel, padding, strides, dilations=(1, 1)):
    """How many windows there are on each axis."""
    reach = [0 if padding == SAME else (k - 1) * d for k, d in zip(kernel, dilations, strict=True)]
    return [-((lost - size) // s) for size, lost, s in zip(sizes, reach, strides, strict=True)]
