"""Gradient descent, as all the algorithms do it."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Scalar
from pydantic import AfterValidator, Field

from steersman.core.feed import Clock, anneal_steps
from steersman.errors import UsageError, import_named
from steersman.networks.normalization import STATISTICS
from steersman.networks.weights import Weights
from steersman.nodes import Node
from steersman.options import Count, NonNegative, Positive, Share, Whole, detail, option

Loss = Callable[[Any], tuple[Scalar, Any]]
Imported = Annotated[str, Field(pattern=":")]  # as module:name
ADAM = {"optimizer": "adam"}
UNSCHEDULED = {**ADAM, "learning_rate_schedule": "none"}
ANNEALED = {"anneal_learning_rate": True, **UNSCHEDULED}
OPTIMISERS = optax.GradientTransformation | optax.MultiSteps


class Trained(NamedTuple):
    """Weights, with the optimiser's memory of their gradients."""

    weights: Weights
    moments: Any
    gradient_norm: Scalar  # of the last step, before clipping
    last_loss: Scalar | None = None
    statistics: Any = None  # that the network keeps. No gradient moves them: an update puts in the new ones.

    @property
    def params(self) -> Any:
        """All that the network's `apply` needs."""
        return self.weights.params | self.statistics if self.statistics else self.weights.params

    def holding(self, params: Any) -> "Trained":
        """The inverse of `params`."""
        weights, statistics = _apart(params)
        return self._replace(weights=Weights.pack(weights), statistics=statistics)


def _apart(params: Any) -> tuple[Any, Any]:
    if not isinstance(params, dict) or STATISTICS not in params:
        return params, None
    return {name: part for name, part in params.items() if name != STATISTICS}, {STATISTICS: params[STATISTICS]}


def is_trained(node: Any) -> bool:
    return isinstance(node, Trained)


def _transformation(value: Any) -> Any:
    if not isinstance(value, OPTIMISERS):
        raise ValueError("input should be an optimiser")
    return value


class Optimizer(Node):
    """Adam (Kingma and Ba 2015) on gradients whose norm is clipped, or an optimiser of the user's."""

    optimizer: Literal["adam"] | Imported | Annotated[Any, AfterValidator(_transformation)] = option(
        "adam", "or any of Optax's, such as optax.adamw(1e-3), or its module:name"
    )
    learning_rate: NonNegative = option(1e-3, "Adam's step size", only_if=UNSCHEDULED)
    learning_rate_schedule: Literal["none"] | Imported | Callable = option(
        "none", "an Optax schedule of that over the gradient steps, or its module:name", only_if=ADAM
    )
    adam_epsilon: Positive = option(1e-8, "added to Adam's denominator", only_if=ADAM)
    weight_decay: NonNegative = option(0.0, "pulls the weights toward 0, as in AdamW", only_if=ADAM)
    max_grad_norm: NonNegative = option(10.0, "longer gradients are shortened to this; 0 never clips")
    anneal_learning_rate: bool = option(
        False, "lower the step size in a straight line", changeable=True, only_if=UNSCHEDULED
    )
    annealed_share: Share = option(0.0, "the share of it that is left in the end", only_if=ANNEALED)
    anneal_steps: Count = anneal_steps(only_if=ANNEALED)
    _rule: Literal["adam", "rmsprop", "centered-rmsprop", "sgd"] = detail("adam", "what stands in Adam's place")
    _momentum: Share = detail(0.9, "Adam's β₁, or the momentum of another rule")
    _decay: Share = detail(0.999, "how slowly the mean square of the gradient moves: Adam's β₂")
    _first_square: NonNegative = detail(0.0, "where RMSProp's mean square starts")
    _anneal_updates: Whole = detail(0, "updates over which the step size falls to 0, if it does")
    _keep_loss: bool = detail(False, "keep the last loss beside the weights, for logs")

    @property
    def rule(self) -> optax.GradientTransformation:
        """Turns a gradient into the direction of a step."""
        if self._rule == "adam":
            rule = optax.scale_by_adam(self._momentum, self._decay, self.adam_epsilon)
        else:
            scale = optax.scale_by_stddev if self._rule == "centered-rmsprop" else optax.scale_by_rms
            rule = (
                optax.identity() if self._rule == "sgd" else scale(self._decay, self.adam_epsilon, self._first_square)
            )
            rule = optax.chain(rule, optax.trace(self._momentum)) if self._momentum else rule
        if self._anneal_updates:
            return optax.chain(rule, optax.scale_by_schedule(optax.linear_schedule(1.0, 0.0, self._anneal_updates)))
        return optax.chain(rule, optax.scale_by_schedule(lambda _: 1.0)) if self.schedule else rule  # counts the steps

    @property
    def own(self) -> optax.GradientTransformationExtraArgs | None:
        """The user's. It gets the weights layer by layer, since it may tell them apart."""
        if self.optimizer == "adam":
            return None
        found = import_named("optimizer", self.optimizer) if isinstance(self.optimizer, str) else self.optimizer
        if not isinstance(found, OPTIMISERS):
            raise UsageError(
                f"The optimizer {self.optimizer} is {found!r}. Name one that is made, as optax.sgd(0.1) is."
            )
        return optax.with_extra_args_support(found)

    @property
    def schedule(self) -> optax.Schedule | None:
        if not isinstance(schedule := self.learning_rate_schedule, str):
            return schedule
        return None if schedule == "none" else import_named("schedule", schedule)

    def check(self) -> None:
        try:
            if self.schedule and jnp.shape(jax.eval_shape(self.schedule, jnp.int32(0))):
                raise TypeError("it gives several numbers")
        except TypeError as error:
            raise UsageError(
                f"The schedule of learning_rate must turn a count of steps into one number, as Optax's do: {error}"
            ) from None

    def init(self, params: Any) -> Trained:
        """The weights `params` with a fresh memory of gradients, as `descend` takes them."""
        params, statistics = _apart(params)
        weights = Weights.pack(params)
        moments = self.own.init(params) if self.own else self.rule.init(weights.arrays)
        return Trained(weights, moments, jnp.float32(0), jnp.float32(0) if self._keep_loss else None, statistics)

    def descend(self, loss: Loss, trained: Trained, clock: Clock, speed: float = 1) -> tuple[Trained, Scalar, Any]:
        """One step of the weights `trained` down `loss(params) -> (value, details)`, times `speed`.

        Returns the new weights, and the old value and details.
        """
        weights, moments = trained.weights, trained.moments

        def loss_of(weights: Weights) -> tuple[Scalar, Any]:
            return loss(trained._replace(weights=weights).params)

        (old_loss, details), slope = jax.value_and_grad(loss_of, has_aux=True)(weights)  # alg: gradient
        norm = jnp.sqrt(sum(jnp.vdot(g, g) for g in jax.tree.leaves(slope)))  # alg: clip
        old_loss = jnp.where(jnp.isinf(norm), norm, old_loss)  # or the gradient would be clipped to nothing, unnoticed
        excess = norm / self.max_grad_norm  # alg: clip
        too_long = (self.max_grad_norm > 0) & (excess > 1)  # alg: clip
        gradient = optax.tree.scale(jnp.where(too_long, 1 / excess, 1), slope)  # alg: clip
        if own := self.own:
            known = {"value": old_loss, "grad": gradient.params}
            known["value_fn"] = lambda params: loss_of(Weights.pack(params))[0]
            change, moments = own.update(gradient.params, moments, weights.params, **known)
            weights = weights.moved(-speed, Weights.pack(change).arrays)
        else:
            direction, moments = self.rule.update(gradient.arrays, moments)  # alg: adam
            direction = optax.tree.add_scale(direction, self.weight_decay, weights.arrays)
            weights = weights.moved(speed * self.step_size(trained, clock), direction)  # alg: adam
        last_loss = old_loss if self._keep_loss else None
        return Trained(weights, moments, norm, last_loss, trained.statistics), old_loss, details

    def metrics(self, state: Any, clock: Clock) -> dict[str, Any]:
        """Of the last step of all the networks in an algorithm's `state`. The step size is that of the next."""
        networks = [node for node in jax.tree.leaves(state, is_trained) if is_trained(node)]
        if not networks:
            return {}
        if self.own:  # which tells its own only through inject_hyperparams
            rates = optax.tree.get_all_with_path(
                networks[0].moments, "learning_rate", lambda _, rate: jnp.isscalar(rate)
            )
            rate = rates[0][1] if rates else jnp.nan
        else:
            rate = self.step_size(networks[0], clock)
            rate *= (
                jnp.maximum(1 - networks[0].moments[-1].count / self._anneal_updates, 0) if self._anneal_updates else 1
            )
        return {"gradient_norm": optax.tree.norm([each.gradient_norm for each in networks]), "learning_rate": rate}

    @property
    def keeps_loss(self) -> bool:
        return self._keep_loss

    @property
    def last_step(self) -> int | None:
        """After which the step size has annealed to 0, if it does."""
        annealed = self.anneal_learning_rate and not (self.own or self.schedule)
        return self.anneal_steps if annealed and not self.annealed_share else None

    def spent_after(self, state: Any) -> int:
        """The updates over which a gin file's schedule has brought every step size in `state` to 0, if it has."""

        def counts(node: Any) -> bool:
            return isinstance(node, optax.ScaleByScheduleState)

        if not (updates := self._anneal_updates):
            return 0
        return updates * all(node.count >= updates for node in jax.tree.leaves(state, counts) if counts(node))

    def step_size(self, trained: Trained, clock: Clock) -> Any:
        if self.schedule:
            return self.schedule(trained.moments[-1].count)
        if self.anneal_learning_rate:
            return self.learning_rate * clock.line(1, self.annealed_share, self.anneal_steps)
        return self.learning_rate
