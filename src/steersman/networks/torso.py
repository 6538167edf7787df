"""The part of a network that turns an observation into features: an encoder, then dense hidden layers."""

import math
from collections.abc import Callable
from typing import Literal, Self

import flax.linen as nn
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array

from steersman.errors import UsageError
from steersman.networks.encoders import DataEfficientCNN, GridCNN, ImpalaCNN, NatureCNN, SacCNN, fourier_basis
from steersman.networks.experts import Experts, Mixture
from steersman.networks.layers import ACTIVATIONS, INITIALIZERS, MLP, XAVIER, Layer, dense
from steersman.networks.normalization import BatchRenorm, Norm, call_own, normalized
from steersman.nodes import Node
from steersman.options import NONZERO, Count, detail, option

CONVOLUTIONAL = ("nature", "data-efficient", "impala", "sac-ae", "grid")
PICTURE_FEATURES = 256  # of a picture beside others or beside numbers, which more features would drown
MOST_FOURIER_FEATURES = 100_000


class Torso(Node):
    """Its methods are called inside a Flax module, which then owns the weights. They take any batch axes, or none."""

    network: Literal["mlp", "fourier", "nature", "data-efficient", "impala", "sac-ae", "grid"] | nn.Module = option(
        "mlp", "what comes before the hidden layers: nothing, a Fourier basis, a CNN, or your own Flax module"
    )
    hidden_sizes: tuple[Count, ...] = option((64, 64), "widths of the dense hidden layers")
    activation: Literal["relu", "tanh", "silu"] = option(
        "relu", "the function after each of them", only_if={"hidden_sizes": NONZERO}
    )
    fourier_order: Count = option(3, "the highest frequency", only_if={"network": "fourier"})
    experts: Experts = Experts()
    norm: Norm = struct.field(pytree_node=False, default="none", kw_only=True)  # an algorithm's choice, not a user's
    obs_axes: int = struct.field(pytree_node=False, default=1)
    pictures: tuple[tuple[int, ...], ...] = struct.field(pytree_node=False, default=())  # at the start of each frame
    frames: int = struct.field(pytree_node=False, default=1)  # in a vector that holds pictures
    _initializer: Literal["usual", "xavier", "fan-in", "orthogonal"] = detail("usual", "how weights are first drawn")
    _padding: Literal["SAME", "VALID"] = detail("SAME", "of the Nature convolutions")
    _width: Count = detail(1, "multiplies the channels of the Nature and Impala networks")
    _bias: bool = detail(True, "whether dense layers have one")

    def fit(self, image: bool, size: int) -> Self:
        """For observations that are an `image`, or else a vector of this `size`."""
        if isinstance(self.network, nn.Module):
            try:
                hash(self.network)
            except TypeError:
                raise UsageError("The fields of your network must be hashable. Use tuples in place of lists.") from None
        elif self.network in CONVOLUTIONAL and not (image or self.pictures):
            raise UsageError(
                f"network={self.network!r} needs images: a Box of uint8 or bool with 2 or 3 axes. Use 'mlp'."
            )
        elif self.network == "fourier" and (image or (self.fourier_order + 1) ** size > MOST_FOURIER_FEATURES):
            raise UsageError(
                f"A Fourier basis of order {self.fourier_order} on {size} inputs has more than "
                f"{MOST_FOURIER_FEATURES:,} features. Lower fourier_order, or use network='mlp'."
            )
        if self.experts.mixture != "none" and not self.hidden_sizes:  # `soft-moe` has one without being given it
            raise UsageError("A mixture takes the place of the last hidden layer, but there is none. Set hidden_sizes.")
        self.experts.check()
        return self.replace(obs_axes=3 if image else 1)

    @property
    def gives_map(self) -> bool:
        return self.network in CONVOLUTIONAL and not self.pictures

    def __call__(self, obs: Array, layer: Layer) -> Array:
        x = obs.reshape(-1, *obs.shape[-self.obs_axes :])  # an encoder sees exactly one batch axis
        if self.experts.big_experts and self.gives_map and len(self.hidden_sizes) == 1:
            x = self._mixture(x, layer, self.replace(_padding="SAME")._encoded)  # their slots make small images
            return x.reshape(*obs.shape[: -self.obs_axes], -1)
        x = self._encoded(x)
        return self.hidden(x.reshape(*obs.shape[: -self.obs_axes], -1), layer, x.shape[1:] if x.ndim == 4 else (-1,))

    def encode(self, obs: Array) -> Array:
        return self._encoded(obs.reshape(-1, *obs.shape[-self.obs_axes :])).reshape(*obs.shape[: -self.obs_axes], -1)

    def hidden(self, x: Array, layer: Layer, shape: tuple[int, ...] = (-1,)) -> Array:
        """`x` is flat. `shape` is that of the feature map that it was, from which a mixture cuts its tokens."""
        sizes, activation = self.hidden_sizes, normalized(self.norm, ACTIVATIONS[self.activation])
        if self.norm == "batch":
            x = BatchRenorm()(x)
        if self.experts.mixture == "none" or not sizes:
            return self._extra(MLP(sizes, activation, layer)(x))
        rows = MLP(sizes[:-1], activation, layer)(x.reshape(-1, x.shape[-1]))
        rows = rows if sizes[:-1] else rows.reshape(len(rows), *shape)
        return self._mixture(rows, layer).reshape(*x.shape[:-1], -1)

    def split(self) -> tuple[Self, Self]:
        """What comes before the last hidden layer, and the rest, which takes the first one's `latent` as observation.

        An `mlp` keeps its only layer in the first.
        """
        at = max(len(self.hidden_sizes) - 1, self.network == "mlp")
        before, after = self.hidden_sizes[:at], self.hidden_sizes[at:]
        first, second = (Experts(), self.experts) if after else (self.experts, Experts())
        rest = self.heads.replace(hidden_sizes=after, experts=second)
        is_map = self.gives_map and not before
        return self.replace(hidden_sizes=before, experts=first), rest.replace(obs_axes=3 if is_map else 1)

    def latent(self, obs: Array, layer: Layer) -> Array:
        """The features, as a map if they come straight from convolutions."""
        if self.hidden_sizes or not self.gives_map:
            return self(obs, layer)
        x = self._encoded(obs.reshape(-1, *obs.shape[-3:]))
        return self.hidden(x, layer).reshape(*obs.shape[:-3], *x.shape[1:])

    @property
    def heads(self) -> Self:
        """The hidden layers alone, for features that have been encoded already."""
        return self.replace(network="mlp", obs_axes=1, pictures=())

    def dense(self, size: int) -> nn.Dense:
        """A plain layer with `size` outputs."""
        return dense(size, INITIALIZERS.get(self._initializer, XAVIER), use_bias=self._bias)

    def output(self, size: int, usual: nn.initializers.Initializer = XAVIER, gain: float = 1.0) -> nn.Dense:
        """The last layer of an actor or a critic, with `size` outputs.

        `usual` draws its weights, unless the torso has an initialiser of its own. `gain` is for orthogonal weights.
        """
        initializers = {**INITIALIZERS, "usual": usual, "orthogonal": nn.initializers.orthogonal(gain)}
        return dense(size, initializers[self._initializer], use_bias=self._bias)

    def _encoded(self, x: Array) -> Array:
        if self.pictures:
            return self._in_parts(x.reshape(len(x), self.frames, -1))
        if isinstance(self.network, nn.Module):
            return call_own(self.network.copy(), x)
        activation = normalized("layer" if self.norm == "layer" else "none", nn.relu)
        if self.network == "grid":
            return GridCNN(activation)(x)
        if self.network == "nature":
            return NatureCNN(INITIALIZERS.get(self._initializer, XAVIER), self._padding, self._width, activation)(x)
        if self.network == "data-efficient":
            return DataEfficientCNN(INITIALIZERS.get(self._initializer, XAVIER), activation)(x)
        if self.network == "impala":
            return ImpalaCNN(self._width, activation)(x)
        if self.network == "sac-ae":
            return SacCNN(activation)(x)
        return fourier_basis(x, self.fourier_order) if self.network == "fourier" else x

    def _in_parts(self, frames: Array) -> Array:
        """Each picture has convolutions of its own, with its frames as channels. The other numbers pass by."""
        features, alone = [], frames.shape[-1] == math.prod(self.pictures[0])
        for shape in self.pictures:
            pixels, frames = jnp.split(frames, [math.prod(shape)], axis=-1)
            images = jnp.moveaxis(pixels.reshape(-1, self.frames, *shape), 1, 3).reshape(len(pixels), *shape[:2], -1)
            encoded = self.replace(pictures=())._encoded(images).reshape(len(images), -1)
            features.append(encoded if alone else nn.relu(self.dense(PICTURE_FEATURES)(encoded)))
        return jnp.concatenate([*features, frames.reshape(len(frames), -1)], axis=-1)

    def _mixture(self, x: Array, layer: Layer, encoder: Callable[[Array], Array] | None = None) -> Array:
        if self.experts.big_experts and not encoder:
            raise UsageError(
                "big_experts need a convolutional network with one hidden layer right after it, so they do not go "
                "with iqn, jumps or a critic that takes the action. Leave big_experts out."
            )
        mixture = Mixture(self.experts, self.hidden_sizes[-1], ACTIVATIONS[self.activation], layer, encoder)
        return self._extra(normalized(self.norm, lambda x: x)(mixture(x)))

    def _extra(self, x: Array) -> Array:
        return nn.relu(self.dense(self.experts._extra_layer)(x)) if self.experts._extra_layer else x
