"""Deep Q-learning (Mnih et al. 2015). Rainbow's additions (Hessel et al. 2018) are settings."""

import functools
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray, Scalar

from steersman import losses
from steersman.agents.balance import Balance, use_of_units
from steersman.agents.greedy import Greedy
from steersman.agents.returns import Atoms, QNetwork, Returns, Role, check_support, support
from steersman.agents.spr import spr_costs
from steersman.core.algorithm import Choice, among
from steersman.core.feed import Batch, Clock, Report, anneal_steps, when
from steersman.core.optimizer import Loss, Optimizer, Trained
from steersman.core.scaling import Scaling
from steersman.errors import UsageError
from steersman.networks.layers import NoisyDense, Notes, apply_with_notes
from steersman.networks.self_prediction import SelfPredictive
from steersman.networks.torso import Torso
from steersman.networks.weights import Weights
from steersman.options import NONZERO, Count, NonNegative, Positive, Real, Share, Whole, detail, option
from steersman.replay.sequences import Sequences

BINNED = {"loss": ("two-hot", "gaussian-histogram")}
NOT_NOISY = {"noisy": False}


class Expected(Returns):
    """One number, learnt by regression, or by classification over bins (Farebrother et al. 2024)."""

    loss: Literal["huber", "squared", "two-hot", "gaussian-histogram"] = option("huber", "the cost of an error")
    atoms: Atoms = option(51, "bins of the value", only_if=BINNED)
    v_min: Real = option(
        -5.0, "the lowest bin, in the units of the reward if you set it", only_if=BINNED, changeable=False
    )
    v_max: Real = option(5.0, "the highest bin, likewise", only_if=BINNED, changeable=False)
    sigma_ratio: Positive = option(0.75, "σ of the target, in bins", only_if={"loss": "gaussian-histogram"})
    _cost_weight: Positive = detail(1.0, "multiplies the squared error; 2 takes away its ½")

    @property
    def binned(self) -> bool:
        return self.loss in BINNED["loss"]

    def check(self) -> None:
        check_support(self.v_min, self.v_max)

    def predict(self, network: QNetwork, obs: Array, role: Role) -> Array:
        return network.head(network.features(obs), self.atoms if self.binned else 1)

    def mean(self, prediction: Array) -> Array:
        if self.binned:
            return jax.nn.softmax(prediction) @ support(self.v_min, self.v_max, self.atoms)
        return prediction[..., 0]

    def cost(self, prediction: Array, following: Array, reward: Scalar, discount: Scalar) -> tuple[Scalar, Scalar]:
        y = reward + discount * self.mean(following)  # alg: target
        error = y - self.mean(prediction)  # alg: error
        if self.binned:
            return losses.cross_entropy(prediction, self._histogram(y)), error
        cost = losses.huber(error) if self.loss == "huber" else self._cost_weight * losses.squared(error)  # alg: cost
        return cost, error

    def _histogram(self, y: Scalar) -> Array:
        bins = support(self.v_min, self.v_max, self.atoms)
        return (
            losses.two_hot(y, bins) if self.loss == "two-hot" else losses.gaussian_histogram(y, bins, self.sigma_ratio)
        )


class State(NamedTuple):
    online: Trained
    target: Weights
    copied_in: Scalar  # the period in which the target was last copied


class Details(NamedTuple):
    """What is learnt in passing as a loss is worked out."""

    errors: Array  # that set the priorities
    terms: dict[str, Scalar]  # of the loss, by their tags in the logs
    notes: Notes
    q: Array  # of the actions that were taken
    y: Array  # the mean of their targets


class DQN(Greedy):
    """Moves Q(s, a) toward the reward plus the best Q of the next state, as a frozen copy of the network sees it.

    `returns` is what it learns of the return, and by which loss. `balance` has the costs of unevenly used experts.
    """

    returns: Returns = Expected()
    needs: Sequences = Sequences(warmup_steps=1000, update_every=4)
    scaling: Scaling = Scaling(return_limit=5.0)  # so that the default bins and atoms hold even a rare reward
    torso: Torso = Torso(hidden_sizes=(128, 128))
    optimizer: Optimizer = Optimizer(learning_rate=5e-4)
    target_period: Count = option(500, "steps between copies of the network into the target", traced=True)
    tau: Share = option(1.0, "the share of the network that each copy moves; below 1, the period is 1 unless set")
    double: bool = option(False, "the online network picks the next action, and the target values it", changeable=True)
    dueling: bool = option(False, "predict a state's value and each action's advantage apart")
    noisy: bool = option(False, "explore by learned noise on the weights, in place of ε")
    epsilon: Share = option(0.05, "the chance of a random action, once it has fallen from 1", only_if=NOT_NOISY)
    epsilon_fraction: Share = option(0.2, "the share of anneal_steps over which it falls", only_if=NOT_NOISY)
    anneal_steps: Count = anneal_steps(only_if=NOT_NOISY)
    spr_weight: NonNegative = option(5.0, "the weight of what is foreseen, in the loss", only_if={"jumps": NONZERO})
    balance: Balance = Balance()
    _epsilon_waits: bool = detail(False, "ε begins to fall at the last step of the warm-up")
    _noisy_epsilon_steps: Whole = detail(0, "steps over which ε falls from 1 to 0 beside noisy layers, if it does")
    _noisy_epsilon: Share = detail(0.0, "the chance of a random action beside noisy layers, unless it falls")
    _inspect: bool = detail(False, "give readings even without experts or jumps")
    _first_noise: Positive = detail(0.5, "the first spread of a noisy weight, times √inputs")
    _priority_is_cost: bool = detail(False, "a transition's cost sets its priority, in place of its error")

    @property
    def network(self) -> QNetwork | SelfPredictive:
        layer = functools.partial(NoisyDense, first_spread=self._first_noise) if self.noisy else self.torso.dense
        q = functools.partial(QNetwork, self.returns, layer=layer, actions=self.actions.size, dueling=self.dueling)
        return SelfPredictive(self.torso, layer, self.actions.size, q) if self.needs.jumps else q(self.torso)

    def check(self, copies: int) -> None:
        self.returns.check()
        if self.needs.jumps and not self.torso.split()[1].hidden_sizes:
            raise UsageError(
                "jumps needs a hidden layer after the features that it foresees: one after an encoder, or two in "
                "an mlp. Add to hidden_sizes."
            )

    def init(self, key: PRNGKeyArray, obs: Array) -> State:
        params = self.network.init({"params": key, "sample": key}, obs, "online")  # alg: init
        online = self.optimizer.init(params)  # alg: init
        return State(online, target=online.weights, copied_in=jnp.int32(0))  # alg: init-target

    def predict(self, params: Any, obs: Array, role: Role, key: PRNGKeyArray | None) -> Any:
        """For the `role` "choose", "online" or "target". Without a `key`, nothing in the network is random."""
        return self.network.apply(params, obs, role, rngs={} if key is None else {"sample": key})

    def q(self, params: Any, obs: Array, key: PRNGKeyArray | None = None) -> Array:
        """The value of each action."""
        return self.returns.mean(self.predict(params, obs, "choose", key))

    def chance_of_random(self, clock: Clock) -> Scalar | float:
        if self._epsilon_waits:
            clock = clock._replace(steps=clock.steps + 1 - self.needs.warmup_steps)
        if self.noisy:
            return clock.line(1, 0, self._noisy_epsilon_steps) if self._noisy_epsilon_steps else self._noisy_epsilon
        return super().chance_of_random(clock)

    def act(self, state: State, key: PRNGKeyArray, obs: Array, carry: None, clock: Clock) -> Choice:
        greedy = among(self.allowed, self.q(state.online.params, obs, key)).argmax()  # alg: greedy
        coin, die = jax.random.uniform(key, (2,))  # alg: explore
        random = (die * self.actions.size).astype(int)  # alg: explore
        return Choice(jnp.where(coin < self.chance_of_random(clock), random, greedy))  # alg: explore

    def update(self, state: State, key: PRNGKeyArray, batch: Batch, clock: Clock) -> tuple[State, Report]:
        state = self.refresh_target(state, clock)  # alg: refresh
        loss = self.loss_on(batch, state, key)  # alg: descend
        online, mean_cost, details = self.optimizer.descend(loss, state.online, clock)  # alg: descend
        report = Report(mean_cost, details.errors).plus(q=details.q, td_error=jnp.abs(details.y - details.q))
        return state._replace(online=online), report.plus(epsilon=self.chance_of_random(clock))

    def loss_on(self, batch: Batch, state: State, key: PRNGKeyArray) -> Loss:
        """The function from the online weights to the loss on `batch` and its details. Override it for another loss."""
        online_key, target_key, double_key = jax.random.split(key, 3)
        if not self.double:
            next_q = self.q(state.target.params, batch.next_obs, target_key)  # alg: best
        else:
            next_q = self.q(state.online.params, batch.next_obs, double_key)  # alg: double
        best = among(batch.next_allowed, next_q).argmax(axis=-1)  # alg: argmax
        ahead = self.predict(state.target.params, batch.next_obs, "target", target_key)  # alg: next
        following = of_action(ahead, best)  # alg: next

        def loss(params: Any) -> tuple[Scalar, Details]:
            rngs = {"sample": online_key}
            prediction, notes = apply_with_notes(self.network, params, batch.obs, "online", rngs=rngs)  # alg: taken
            taken = of_action(prediction, batch.action)  # alg: taken
            costs, errors = jax.vmap(self.returns.cost)(taken, following, batch.reward, batch.discount)  # alg: costs
            terms = {"TDLoss": jnp.mean(batch.weight * costs)}  # alg: loss
            terms |= self.balance.losses(notes, online_key, self.torso.experts.top_k)
            if batch.future:
                (latent,) = notes["latent"]
                misses = spr_costs(self.network, params, state.target.params, latent, batch.future)  # alg: spr
                terms["SPRLoss"] = self.spr_weight * jnp.mean(batch.weight * misses)  # alg: spr
            q, y = self.returns.mean(taken), batch.reward + batch.discount * self.returns.mean(following)
            details = Details(costs if self._priority_is_cost else errors, terms, notes, q, y)
            return sum(terms.values()), details  # type: ignore[return-value]

        return loss

    @property
    def has_readings(self) -> bool:
        return self._inspect or self.needs.jumps > 0 or self.torso.experts.mixture != "none"

    def readings(self, state: State, key: PRNGKeyArray, batch: Batch) -> dict[str, Array]:
        with_slope = jax.value_and_grad(self.loss_on(batch, state, key), has_aux=True)
        (total, details), slope = with_slope(state.online.params)
        return {"CombinedLoss": total, **details.terms, **use_of_units(details.notes, slope)}

    def refresh_target(self, state: State, clock: Clock) -> State:
        """Copies the weights if a period has ended since the last update, which is the last time they changed."""
        period = clock.steps // self.target_period  # alg: copy
        copy = functools.partial(optax.incremental_update, state.online.weights, step_size=self.tau)  # alg: copy
        copied = when(period != state.copied_in, copy, state.target)  # alg: copy
        return State(state.online, copied, copied_in=period)


def of_action(prediction: Any, action: Array) -> Any:
    """Each row's prediction for its `action`. A mask beats indexing, whose gradient is a slow scatter."""

    def pick(numbers: Array) -> Array:
        return jnp.sum(numbers * jax.nn.one_hot(action, numbers.shape[-2])[..., None], axis=-2)

    return jax.tree.map(pick, prediction)
