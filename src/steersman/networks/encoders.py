"""Encoders: from a batch of observations to features. Images are (batch, height, width, channels) in [0, 1]."""

import functools
import itertools

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from steersman.errors import UsageError
from steersman.networks.convolution import convolve
from steersman.networks.layers import XAVIER
from steersman.networks.normalization import Activation

Conv = functools.partial(nn.Conv, conv_general_dilated=convolve)
FeatureMap = Float[Array, "batch height width channels"]
NATURE_FIELD = 36  # the side of the pixels behind one of the Nature network's features


class NatureCNN(nn.Module):
    """The convolutions of Mnih et al. 2015, padded as in Dopamine, so that they take images of any size."""

    kernel_init: nn.initializers.Initializer = XAVIER
    padding: str = "SAME"
    width: int = 1
    activation: Activation = nn.relu

    @nn.compact
    def __call__(self, x: Array) -> FeatureMap:
        if self.padding == "VALID" and min(x.shape[1:3]) < NATURE_FIELD:
            raise UsageError(
                f"The convolutions of PPO on Atari have no padding, and need images of {NATURE_FIELD} × {NATURE_FIELD} "
                f"or more, but these are {x.shape[1]} × {x.shape[2]}. Enlarge them, or choose another network."
            )
        for channels, size, stride in ((32 * self.width, 8, 4), (64 * self.width, 4, 2), (64 * self.width, 3, 1)):
            x = self.activation(Conv(channels, (size, size), stride, self.padding, kernel_init=self.kernel_init)(x))
        return x


class DataEfficientCNN(nn.Module):
    """The two convolutions of van Hasselt et al. 2019, at a tenth of the Nature network's cost."""

    kernel_init: nn.initializers.Initializer = XAVIER
    activation: Activation = nn.relu

    @nn.compact
    def __call__(self, x: Array) -> FeatureMap:
        padding = "VALID" if min(x.shape[1:3]) >= 25 else "SAME"
        for channels in (32, 64):
            x = self.activation(Conv(channels, (5, 5), 5, padding, kernel_init=self.kernel_init)(x))
        return x


class GridCNN(nn.Module):
    """The one convolution of MinAtar (Young and Tian 2019), for boards and small images."""

    activation: Activation = nn.relu

    @nn.compact
    def __call__(self, x: Array) -> FeatureMap:
        padding = "VALID" if min(x.shape[1:3]) >= 5 else "SAME"
        return self.activation(Conv(16, (3, 3), padding=padding, kernel_init=XAVIER)(x))


class SacCNN(nn.Module):
    """The convolutions of SAC-AE (Yarats et al. 2021), padded as in Dopamine."""

    activation: Activation = nn.relu

    @nn.compact
    def __call__(self, x: Array) -> FeatureMap:
        for stride in (2, 1, 1, 1):
            x = self.activation(Conv(32, (3, 3), stride, kernel_init=nn.initializers.orthogonal())(x))
        return x


class ImpalaCNN(nn.Module):
    """The residual network of Espeholt et al. 2018."""

    width: int = 1
    activation: Activation = nn.relu  # the last one

    @nn.compact
    def __call__(self, x: Array) -> FeatureMap:
        for channels in (16 * self.width, 32 * self.width, 32 * self.width):
            x = Conv(channels, (3, 3), kernel_init=XAVIER)(x)
            x = nn.max_pool(x, (3, 3), (2, 2), "SAME")
            for _ in range(2):
                inner = Conv(channels, (3, 3))(nn.relu(x))
                x += Conv(channels, (3, 3))(nn.relu(inner))
        return self.activation(x)


def fourier_basis(x: Float[Array, "batch inputs"], order: int) -> Float[Array, "batch features"]:
    """cos(π c·u) for every non-zero c in {0, ..., order}ᵈ, with u the input moved from ±1 to [0, 1]."""
    frequencies = np.array(list(itertools.product(range(order + 1), repeat=x.shape[-1]))[1:], np.float32)
    return jnp.cos(jnp.pi * (x + 1) / 2 @ frequencies.T)
