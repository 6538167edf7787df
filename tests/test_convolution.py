"""Our gradient of a convolution, against JAX's own."""

import functools

import jax
import numpy as np
import pytest

from steersman.networks.convolution import convolve


@pytest.mark.parametrize(("window", "stride"), [(8, 4), (4, 2), (3, 1), (5, 1), (4, 1), (5, 5), (3, 2), (2, 3), (7, 2)])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_the_result_and_the_gradient_are_those_of_jax(window, stride, padding):
    def gradients(function):
        def cost(x, w):
            return jax.numpy.sin(function(x, w, (stride, stride), padding)).sum()

        return function(x, w, (stride, stride), padding), *jax.jit(jax.grad(cost, (0, 1)))(x, w)

    rng = np.random.default_rng(0)
    x, w = rng.normal(0, 0.3, (2, 15, 18, 3)), rng.normal(0, 0.3, (window, window, 3, 5))
    plain = functools.partial(jax.lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))
    for ours, theirs in zip(gradients(convolve), gradients(plain), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
