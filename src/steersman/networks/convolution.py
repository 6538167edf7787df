"""A convolution whose gradient stays fast on a CPU inside a compiled loop."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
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
    return _plain(x, w, strides, pads)


def _gradient(strides: tuple[int, ...], pads: Pads, inputs: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    x, w = inputs
    around_slope, around_x = [], []
    for size, window, outputs, stride, (before, _) in zip(
        x.shape[1:3], w.shape[:2], slope.shape[1:3], strides, pads, strict=True
    ):
        span = (outputs - 1) * stride + 1
        around_slope.append((window - 1 - before, size + before - span))
        around_x.append((before, span + window - 1 - size - before))
    flipped = jnp.flip(w, (0, 1)).swapaxes(2, 3)
    of_x = _plain(slope, flipped, (1, 1), around_slope, lhs_dilation=strides)
    of_w = _plain(x.swapaxes(0, 3), slope.transpose(1, 2, 0, 3), (1, 1), around_x, rhs_dilation=strides)
    return of_x, of_w.transpose(1, 2, 0, 3)


_convolve.defvjp(lambda x, w, strides, pads: (_plain(x, w, strides, pads), (x, w)), _gradient)
