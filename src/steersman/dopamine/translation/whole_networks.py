"""A user's network in Dopamine's style: a class that takes `num_actions`, sees one state and gives named outputs."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from gymnasium.spaces import Box
from jaxtyping import Array

from steersman.agents.returns import WholeNetwork, support
from steersman.dopamine.config import Arguments, Options
from steersman.envs.spaces import has_channels_first, is_image
from steersman.errors import UsageError
from steersman.options import plain_fields


class DopamineNetwork(WholeNetwork):
    inner: nn.Module
    described: str  # for checkpoints, which hold no code
    shape: tuple[int, ...]  # of a state: an observation's, and then the frames
    image: tuple[int, ...]  # as the environment gives it, or () for other observations
    raw: bool  # whether `inner` scales pixels itself
    atoms: int
    bounds: tuple[float, ...]  # of the support, if `inner` takes one

    @nn.compact
    def __call__(self, x: Array) -> Array:
        each = nn.vmap(self._outputs, variable_axes={"params": None}, split_rngs={"params": False})
        return each(self.inner, self._states(x))

    @nn.nowrap
    def _states(self, x: Array) -> Array:
        """From what our networks see, back to frames along a last axis."""
        *frame, count = self.shape
        if self.image:
            x = jnp.moveaxis(x.reshape(*x.shape[:3], count, -1), 3, 1)
            x = jnp.moveaxis(x, -1, 2) if has_channels_first(self.image) else x
            x = jnp.round(x * 255) if self.raw else x
        return jnp.moveaxis(x.reshape(len(x), count, *frame), 1, -1)

    @nn.nowrap
    def _outputs(self, inner: Any, state: Array) -> Array:
        atoms = [support(self.bounds[0], self.bounds[1], self.atoms)] if self.bounds else []
        answer, name = inner(state, *atoms), "logits" if self.atoms else "q_values"
        size = inner.num_actions * (self.atoms or 1)
        if jnp.size(outputs := getattr(answer, name, jnp.zeros(0))) != size:
            kind = "RainbowNetworkType" if self.atoms else "DQNNetworkType"
            raise UsageError(f"{self.described} must return a {kind} whose {name} hold {size} numbers for one state.")
        return outputs.ravel()


def whole_network(agent: Arguments, observations: Any, actions: int, options: Options) -> DopamineNetwork:
    """Makes the class that `agent` was given, as Dopamine would."""
    atoms, preprocessed = options.get("atoms", 0), agent["preprocess_fn"] is not None
    fields = {"num_actions": actions, **({"num_atoms": atoms} if atoms else {})}
    fields |= {"inputs_preprocessed": True} if preprocessed else {}
    if not isinstance(observations, Box):
        raise agent.error("network", f"A network class takes arrays, not {observations}. Flatten the observations.")
    try:
        inner: Any = agent["network"](**fields)
    except TypeError as error:
        raise agent.error("network", f"The network must take {', '.join(fields)}: {error}.") from None
    if not isinstance(inner, nn.Module) or not hasattr(inner, "num_actions"):
        raise agent.error("network", f"The network is {inner!r:.80}. Give a Flax module with the field num_actions.")
    values = {field.name: getattr(inner, field.name) for field in dataclasses.fields(inner)}
    hashable: dict[str, Any] = {name: tuple(value) for name, value in values.items() if isinstance(value, list)}
    inner = inner.clone(**hashable)
    described = ", ".join(f"{name}={value!r}" for name, value in plain_fields(inner).items())
    image = observations.shape if is_image(observations) else ()
    frame = agent["observation_shape"] or (image[:2] if image[2:] == (1,) else observations.shape)
    return DopamineNetwork(
        inner,
        f"{type(inner).__name__}({described})",
        (*frame, options["frame_stack"]),
        image,
        not preprocessed,
        atoms,
        (options["v_min"], options["v_max"]) if "v_min" in options else (),
    )
