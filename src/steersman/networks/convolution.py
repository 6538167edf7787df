"""A convolution whose gradient stays fast on a CPU inside a compiled loop."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

Pads = tuple[tuple[int, int], ...]
_plain = functools.partial(jax.lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))


def convolve(x: Array, w: Array, strides: Sequence[int], padding: str, **_: Any) -> Array:
    """For `nn.Conv(conv_general_dilated=...)`, without dilation or groups.

    XLA's fast CPU kernel takes one order of axes. JAX's own gradient uses others, which XLA puts right only outside
    loops; inside one, as every update is, it falls back on code that is ten times as slow.
    """
    pads = tuple(jax.lax.padtype_to_pads(x.shape[1:3], w.shape[:2], strides, padding))
    return (_convolve if jax.default_backend() == "cpu" else _plain)(x, w, tuple(strides), pads)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _convolve(x: Array, w: Array, strides: tuple[int, ...], pads: Pads) -> Array:
    """XLA's fast kernel takes no fewer than 17 filters, so those of two columns side by side count as one set."""
    if w.shape[-1] > 16 or strides[1] > 1 or any(pads[1]) or x.shape[2] % 2 or w.shape[1] % 2 == 0:
        return _plain(x, w, strides, pads)
    left, right = (jnp.pad(w, ((0, 0), (shift, 1 - shift), (0, 0), (0, 0))) for shift in (0, 1))
    both = jnp.concatenate([left, right], axis=-1).reshape(len(w), -1, 2 * w.shape[2], 2 * w.shape[3])
    y = _plain(x.reshape(*x.shape[:2], -1, 2 * x.shape[3]), both, strides, pads)
    return y.reshape(*y.shape[:2], -1, w.shape[3])


def _gradient(strides: tuple[int, ...], pads: Pads, inputs: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    x, w = inputs
    around_x = [
        (before, (outputs - 1) * stride + window - size - before)
        for size, window, outputs, stride, (before, _) in zip(
            x.shape[1:3], w.shape[:2], slope.shape[1:3], strides, pads, strict=True
        )
    ]
    of_w = _plain(x.swapaxes(0, 3), slope.transpose(1, 2, 0, 3), (1, 1), around_x, rhs_dilation=strides)
    return _of_inputs(x.shape, w, slope, strides, pads), of_w.transpose(1, 2, 0, 3)


def _of_inputs(shape: tuple[int, ...], w: Array, slope: Array, strides: tuple[int, ...], pads: Pads) -> Array:
    """Each place within a stride counts as a channel, which spares the zeros of a transposed convolution."""
    stride, size, before = np.array(strides), np.array(shape[1:3]), np.array(pads)[:, 0]
    window, (skipped, offset) = -(-np.array(w.shape[:2]) // stride), np.divmod(before, stride)  # in strides
    blocks = -(-(offset + size) // stride)
    w = jnp.pad(w, [*((0, more) for more in window * stride - w.shape[:2]), (0, 0), (0, 0)])
    w = w.reshape(window[0], stride[0], window[1], stride[1], *w.shape[2:]).transpose(0, 2, 5, 1, 3, 4)
    around = np.column_stack([window - 1 - skipped, blocks + skipped - slope.shape[1:3]]).tolist()
    y = _plain(slope, jnp.flip(w, (0, 1)).reshape(*w.shape[:3], -1), (1, 1), around)
    y = y.reshape(*y.shape[:3], *stride, -1).swapaxes(2, 3).reshape(len(y), *blocks * stride, -1)
    return y[:, offset[0] : offset[0] + size[0], offset[1] : offset[1] + size[1]]


_convolve.defvjp(lambda x, w, strides, pads: (_convolve(x, w, strides, pads), (x, w)), _gradient)
