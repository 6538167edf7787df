"""A mixture of experts in place of a network's last hidden layer (Obando-Ceron et al. 2024)."""

import math
from collections.abc import Callable
from typing import Annotated, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import Field

from steersman.errors import UsageError
from steersman.networks import routing
from steersman.networks.layers import NOTES, Layer, dense, matmul, unit_vectors
from steersman.nodes import Node
from steersman.options import NONZERO, Count, NonNegative, Positive, Whole, detail, option

ROUTED = {"mixture": ("soft", "top-k")}
Tokens = Float[Array, "batch tokens size"]


class Experts(Node):
    mixture: Literal["none", "soft", "top-k", "simplicial"] = option(
        "none",
        "experts in place of the last hidden layer, or as a control as many softmaxes",
        only_if={"hidden_sizes": NONZERO},
    )
    num_experts: Annotated[Count, Field(le=256)] = option(
        8, "how many, each as wide as that layer", only_if={"mixture": ("soft", "top-k", "simplicial")}
    )
    tokens: Literal["position", "channel", "patch", "whole"] = option(
        "position", "the pieces of the feature map that are routed", only_if=ROUTED
    )
    top_k: Count = option(1, "experts that each token goes to", only_if={"mixture": "top-k"})
    capacity_factor: Annotated[NonNegative, Field(le=256)] = option(
        1.0,
        "an expert's slots, as a multiple of its even share; with top-k, 0 is no limit",
        traced=False,
        only_if=ROUTED,
    )
    big_experts: bool = option(False, "route pixels, and give each expert its own CNN", only_if={"mixture": "soft"})
    _patch: tuple[Count, Count] = detail((3, 3), "the height and the width of a patch")
    _patch_channels: Whole = detail(64, "the size of a patch's token; 0 averages the patch")
    _unit_logits: bool = detail(False, "soft routing by cosines, times a learned scale")
    _router_noise: NonNegative = detail(0.0, "σ of the noise on top-k's logits, times num_experts")
    _random_router: bool = detail(False, "the router is drawn at random for each call, and learns nothing")
    _simplicial_features: bool = detail(False, "the softmax is along the width of the map, before one plain layer")
    _temperature: Positive = detail(0.1, "of that softmax")
    _extra_layer: Whole = detail(0, "the width of a plain layer that follows, if one does")

    def check(self) -> None:
        if self.top_k > self.num_experts:
            raise UsageError(f"top_k={self.top_k} is more than num_experts={self.num_experts}. Lower it.")
        if self.mixture == "soft" and not self.capacity_factor:
            raise UsageError("A soft mixture drops no token, but it needs slots. Set capacity_factor above 0.")
        if self.big_experts and self.tokens != "position":
            raise UsageError("big_experts take pixels as their tokens. Leave tokens out.")

    def slots(self, tokens: int) -> int:
        """Of each expert."""
        slots = math.ceil(tokens * self.top_k * self.capacity_factor / self.num_experts)
        if self.mixture == "top-k":
            return min(slots, tokens) or tokens
        return math.isqrt(slots) ** 2 if self.big_experts else slots  # a big expert sees its slots as a square image


class Expert(nn.Module):
    """Answers each slot with a vector of the same size. With an `encoder`, it sees all its slots at once."""

    width: int
    activation: Callable[[Array], Array]
    layer: Layer
    encoder: Callable[[Array], Array] | None

    @nn.compact
    def __call__(self, slots: Tokens) -> Tokens:
        x, size = slots, slots.shape[-1]
        if self.encoder:
            side = math.isqrt(slots.shape[1])
            x, size = self.encoder(slots.reshape(len(slots), side, side, size)).reshape(len(slots), -1), slots[0].size
        hidden = self.activation(self.layer(self.width)(x))  # alg: expert
        self.sow(NOTES, "expert_hidden", hidden)
        return dense(size)(hidden).reshape(slots.shape)  # alg: expert


class Mixture(nn.Module):
    """From a batch of feature maps or vectors to flat features. The last four fields are those of an `Expert`."""

    experts: Experts
    width: int
    activation: Callable[[Array], Array]
    layer: Layer
    encoder: Callable[[Array], Array] | None = None

    @nn.compact
    def __call__(self, x: Array) -> Float[Array, "batch features"]:
        if x.ndim == 2:  # a vector is folded into a map of one row, as near to a square as its size allows
            positions = max(count for count in range(1, math.isqrt(x.shape[1]) + 1) if x.shape[1] % count == 0)
            x = x.reshape(len(x), 1, positions, -1)
        x = self.simplicial(x) if self.experts.mixture == "simplicial" else self.mixed(self.cut(x))
        return x.reshape(len(x), -1)

    def cut(self, x: Float[Array, "batch height width channels"]) -> Tokens:
        kind, (batch, height, width, channels) = self.experts.tokens, x.shape
        if kind == "patch":
            tall, wide = self.experts._patch
            down, across = height // tall, width // wide
            if not down or not across:
                raise UsageError(
                    f"tokens='patch' needs a feature map of {tall} × {wide} or more, but this one is "
                    f"{height} × {width}. Choose other tokens."
                )
            x = x[:, : down * tall, : across * wide].reshape(batch, down, tall, across, wide, channels).swapaxes(2, 3)
            patches = x.reshape(batch, down * across, tall * wide, channels)
            if size := self.experts._patch_channels:
                return dense(size, nn.initializers.lecun_normal())(patches.reshape(batch, down * across, -1))
            return patches.mean(axis=2)
        tokens = x.reshape(batch, 1 if kind == "whole" else height * width, -1)  # alg: tokens
        return tokens.swapaxes(1, 2) if kind == "channel" else tokens

    def mixed(self, tokens: Tokens) -> Tokens:
        route = self.route(tokens)
        self.sow(NOTES, "routing", route)
        slots = jnp.einsum("btd,btes->ebsd", tokens, route.dispatch)  # alg: slots
        each = nn.vmap(Expert, variable_axes={"params": 0, NOTES: 0}, split_rngs={"params": True, "sample": True})
        answers = each(self.width, self.activation, self.layer, self.encoder, name="experts")(slots)  # alg: answer
        return jnp.einsum("ebsd,btes->btd", answers, route.combine)  # alg: outputs

    def route(self, tokens: Tokens) -> routing.Routing:
        experts, (_, count, size) = self.experts, tokens.shape
        slots = experts.slots(count)
        shape = (size, experts.num_experts, slots) if experts.mixture == "soft" else (size, experts.num_experts)
        if experts._random_router:
            phi = jax.random.normal(self.make_rng("sample") if self.has_rng("sample") else jax.random.key(0), shape)
        else:
            phi = self.param("router", nn.initializers.lecun_normal(), shape)
        if experts._unit_logits:
            tokens, phi = unit_vectors(tokens), self.param("scale", nn.ones, ()) * unit_vectors(phi, axis=0)
        logits = matmul(tokens, phi.reshape(size, -1)).reshape(-1, count, *shape[1:])  # alg: logits
        if experts.mixture == "soft":
            return routing.soft(logits)
        self.sow(NOTES, "logits", logits)
        if experts._router_noise and self.has_rng("sample"):
            noise = jax.random.normal(self.make_rng("sample"), logits.shape)
            logits += experts._router_noise / experts.num_experts * noise
        return routing.top_k(logits, experts.top_k, slots)

    def simplicial(self, x: Float[Array, "batch height width channels"]) -> Array:
        """Simplicial embeddings (Lavoie et al. 2023): softmaxes, as in a mixture, but nothing is routed."""
        experts = self.experts
        if experts._simplicial_features:
            x = nn.softmax(x / experts._temperature, axis=2)
            x = self.activation(self.layer(self.width)(x.reshape(len(x), -1)))
        else:
            x = self.layer(experts.num_experts * self.width)(x.reshape(len(x), -1))
            x = nn.softmax(x.reshape(len(x), -1, self.width) / experts._temperature).reshape(x.shape)
        self.sow(NOTES, "hidden", x)
        return x
