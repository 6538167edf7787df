"""Encoders: from a batch of observations to flat features. Images are (batch, height, width, channels) in [0, 1]."""

import functools
import itertools

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from steersman.networks.convolution import convolve
from steersman.networks.layers import XAVIER

Conv = functools.partial(nn.Conv, conv_general_dilated=convolve)


class NatureCNN(nn.Module):
    """The convolutions of Mnih et al. 2015, padded as in Dopamine, so that they take images of any size."""

    kernel_init: nn.initializers.Initializer = XAVIER
    padding: str = "SAME"

    @nn.compact
    def __call__(self, x: Array) -> Float[Array, "batch features"]:
        for channels, size, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
            x = nn.relu(Conv(channels, (size, size), stride, self.padding, kernel_init=self.kernel_init)(x))
        return x.reshape(len(x), -1)


class ImpalaCNN(nn.Module):
    """The residual network of Espeholt et al. 2018."""

    width: int = 1

    @nn.compact
    def __call__(self, x: Array) -> Float[Array, "batch features"]:
        for channels in (16 * self.width, 32 * self.width, 32 * self.width):
            x = Conv(channels, (3, 3), kernel_init=XAVIER)(x)
            x = nn.max_pool(x, (3, 3), (2, 2), "SAME")
            for _ in range(2):
                inner = Conv(channels, (3, 3))(nn.relu(x))
                x += Conv(channels, (3, 3))(nn.relu(inner))
        return nn.relu(x).reshape(len(x), -1)


def fourier_basis(x: Float[Array, "batch inputs"], order: int) -> Float[Array, "batch features"]:
    """cos(π c·u) for every non-zero c in {0, ..., order}ᵈ, with u the input moved from ±1 to [0, 1]."""
    frequencies = np.array(list(itertools.product(range(order + 1), repeat=x.shape[-1]))[1:], np.float32)
    return jnp.cos(jnp.pi * (x + 1) / 2 @ frequencies.T)
