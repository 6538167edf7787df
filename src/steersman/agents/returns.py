"""How a Q-network describes the return of an action. DQN, C51, QR-DQN and IQN differ in this part alone."""

from typing import Annotated, Any, Literal

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar
from pydantic import Field

from steersman.errors import UsageError
from steersman.networks.layers import Layer
from steersman.networks.torso import Torso
from steersman.nodes import Node
from steersman.options import Count

Role = Literal["choose", "online", "target"]  # what a prediction is for
Atoms = Annotated[Count, Field(ge=2, le=4096)]


class Returns(Node):
    def predict(self, network: "QNetwork", obs: Array, role: Role) -> Any:
        """One array or several, each shaped (*batch, actions, numbers)."""
        raise NotImplementedError

    def mean(self, prediction: Any) -> Float[Array, "*batch actions"]:
        raise NotImplementedError

    def cost(self, prediction: Any, following: Any, reward: Scalar, discount: Scalar) -> tuple[Scalar, Scalar]:
        """The cost of one transition, and the error that sets its priority. Each prediction is for one action."""
        raise NotImplementedError

    def check(self) -> None:
        """Refuses settings that do not fit together."""


class WholeNetwork(nn.Module):
    """As a torso's network, it gives the numbers of each action itself, and no layer follows it."""


class QNetwork(nn.Module):
    returns: Returns
    torso: Torso
    layer: Layer
    actions: int
    dueling: bool

    @nn.compact
    def __call__(self, obs: Array, role: Role) -> Any:
        return self.returns.predict(self, obs, role)

    @nn.nowrap
    def features(self, obs: Array) -> Array:
        return self.torso(obs, self.layer)

    @nn.nowrap
    def head(self, features: Array, numbers: int) -> Float[Array, "*batch actions numbers"]:
        """So many `numbers` for each action."""
        if isinstance(self.torso.network, WholeNetwork):
            return features.reshape(*features.shape[:-1], self.actions, numbers)
        outputs = self.layer(self.actions * numbers)(features).reshape(*features.shape[:-1], self.actions, numbers)
        if self.dueling:
            state_value = self.layer(numbers)(features)[..., None, :]  # alg: dueling
            outputs = state_value + outputs - outputs.mean(axis=-2, keepdims=True)  # alg: dueling
        return outputs


def check_support(v_min: float, v_max: float) -> None:
    if v_min >= v_max:
        raise UsageError(f"v_min={v_min} must lie below v_max={v_max}. Set them around the returns that can occur.")


def support(v_min: float, v_max: float, atoms: int) -> Float[Array, " atoms"]:
    return v_min + (v_max - v_min) * jnp.arange(atoms) / (atoms - 1)  # alg: support
