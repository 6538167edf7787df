"""The part of a network that turns an observation into features: an encoder, then dense hidden layers."""

from collections.abc import Sequence
from typing import Literal, Self

import flax.linen as nn
from flax import struct
from jaxtyping import Array

from steersman.errors import UsageError
from steersman.networks.encoders import ImpalaCNN, NatureCNN, fourier_basis
from steersman.networks.layers import INITIALIZERS, MLP, XAVIER, Layer, dense
from steersman.nodes import Node
from steersman.options import NONZERO, Count, detail, option

CONVOLUTIONAL = ("nature", "impala")
MOST_FOURIER_FEATURES = 100_000


class Torso(Node):
    """Its methods are called inside a Flax module, which then owns the weights. They take any batch axes, or none."""

    network: Literal["mlp", "fourier", "nature", "impala"] | nn.Module = option(
        "mlp", "what comes before the hidden layers: nothing, a Fourier basis, a CNN, or your own Flax module"
    )
    hidden_sizes: tuple[Count, ...] = option((64, 64), "widths of the dense hidden layers")
    activation: Literal["relu", "tanh", "silu"] = option(
        "relu", "the function after each of them", only_if={"hidden_sizes": NONZERO}
    )
    fourier_order: Count = option(3, "the highest frequency", only_if={"network": "fourier"})
    obs_axes: int = struct.field(pytree_node=False, default=1)
    _initializer: Literal["usual", "xavier", "fan-in", "orthogonal"] = detail("usual", "how weights are first drawn")
    _padding: Literal["SAME", "VALID"] = detail("SAME", "of the Nature convolutions")
    _width: Count = detail(1, "multiplies the channels of the Impala network")
    _bias: bool = detail(True, "whether dense layers have one")

    def fit(self, image: bool, size: int) -> Self:
        """For observations that are an `image`, or else a vector of this `size`."""
        if isinstance(self.network, nn.Module):
            try:
                hash(self.network)
            except TypeError:
                raise UsageError("The fields of your network must be hashable. Use tuples in place of lists.") from None
        elif self.network in CONVOLUTIONAL and not image:
            raise UsageError(f"network={self.network!r} needs images: a Box of uint8 with 2 or 3 axes. Use 'mlp'.")
        elif self.network == "fourier" and (image or (self.fourier_order + 1) ** size > MOST_FOURIER_FEATURES):
            raise UsageError(
                f"A Fourier basis of order {self.fourier_order} on {size} inputs has more than "
                f"{MOST_FOURIER_FEATURES:,} features. Lower fourier_order, or use network='mlp'."
            )
        return self.replace(obs_axes=3 if image else 1)

    def __call__(self, obs: Array, layer: Layer) -> Array:
        return self.hidden(self.encode(obs), layer)

    def encode(self, obs: Array) -> Array:
        x = obs.reshape(-1, *obs.shape[-self.obs_axes :])  # an encoder sees exactly one batch axis
        if isinstance(self.network, nn.Module):
            x = self.network.copy()(x)
        elif self.network == "nature":
            x = NatureCNN(INITIALIZERS.get(self._initializer, XAVIER), self._padding)(x)
        elif self.network == "impala":
            x = ImpalaCNN(self._width)(x)
        elif self.network == "fourier":
            x = fourier_basis(x, self.fourier_order)
        return x.reshape(*obs.shape[: -self.obs_axes], -1)

    def hidden(self, x: Array, layer: Layer, sizes: Sequence[int] | None = None) -> Array:
        return MLP(self.hidden_sizes if sizes is None else sizes, getattr(nn, self.activation), layer)(x)

    def dense(self, size: int) -> nn.Dense:
        """A plain layer."""
        return dense(size, INITIALIZERS.get(self._initializer, XAVIER), use_bias=self._bias)

    def output(self, size: int, usual: nn.initializers.Initializer = XAVIER, gain: float = 1.0) -> nn.Dense:
        """The last layer of an actor or a critic. `gain` is for orthogonal weights."""
        initializers = {**INITIALIZERS, "usual": usual, "orthogonal": nn.initializers.orthogonal(gain)}
        return dense(size, initializers[self._initializer], use_bias=self._bias)
