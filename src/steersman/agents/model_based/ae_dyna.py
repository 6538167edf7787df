"""AE-DYNA (Hirlaender and Bruchon 2020, arXiv:2012.09737): SAC learns inside an ensemble of models of the machine."""

from operator import itemgetter
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, Scalar
from pydantic import Field

from steersman.agents import sac
from steersman.agents.epsilon_greedy import uniform
from steersman.agents.model_based.controller import Controller
from steersman.agents.model_based.ensemble import Ensemble, Model
from steersman.agents.model_based.shots import Shots
from steersman.core.algorithm import Choice
from steersman.core.feed import Batch, Clock, Report, Step, when
from steersman.core.optimizer import Optimizer
from steersman.networks.torso import Torso
from steersman.options import Count, Share, Whole, option
from steersman.replay import samplers

EPISODES, TRIALS = 80, 10  # that each member imagines in an epoch: to learn from, and to score the policy
LEAST_EPOCHS = 5
TAU = 0.02  # SAC's targets must follow within an epoch
STALLED = 0.7  # the share of the members that must see no gain


class State(NamedTuple):
    shots: Shots
    model: Model
    learner: sac.State


class AEDyna(Controller):
    """Takes shots in rounds. After each it refits its models, and trains SAC in them for as long as they see a gain.

    The `ensemble` holds those models.
    """

    joins_action = True

    ensemble: Ensemble = Ensemble()
    torso: Torso = Torso(hidden_sizes=(32, 32))
    optimizer: Optimizer = Optimizer(learning_rate=3e-3)
    memory: Annotated[Count, Field(le=10**7)] = option(5000, "the latest shots that the models are fitted to")
    warmup_steps: Count = option(200, "first shots, with uniformly random actions", traced=True)
    round_steps: Count = option(50, "shots between one fit and the next", traced=True)
    lookahead: Annotated[Count, Field(le=1000)] = option(10, "steps of an imagined episode", changeable=True)
    gamma: Share = option(0.8, "discount per step")
    batch_size: Annotated[Count, Field(le=2**16)] = option(64, "imagined transitions per update", changeable=True)
    epoch_updates: Count = option(300, "of SAC, between two scorings of its policy", traced=True)
    max_epochs: Annotated[Whole, Field(ge=LEAST_EPOCHS)] = option(20, "in a round", traced=True)

    @property
    def agent(self) -> sac.SAC:
        return sac.SAC(actions=self.actions, torso=self.torso, optimizer=self.optimizer, tau=TAU)

    def init(self, key: PRNGKeyArray, obs: Array) -> State:
        model_key, sac_key = jax.random.split(key)
        shots = Shots.empty(self.memory, len(obs), self.actions.size)
        return State(shots, self.ensemble.init(model_key, shots), self.agent.init(sac_key, obs))

    def exploit(self, state: State, obs: Array) -> Array:
        return self.agent.exploit(state.learner, state.model.obs.standard(obs))

    def act(self, state: State, key: PRNGKeyArray, obs: Array, carry: None, clock: Clock) -> Choice:
        random = uniform(key, self.actions)  # alg: warm-up
        drawn = self.agent.act(state.learner, key, state.model.obs.standard(obs), None, clock).action  # alg: act
        return Choice(jnp.where(state.shots.total < self.warmup_steps, random, drawn))

    def update(self, state: State, key: PRNGKeyArray, shot: Step, clock: Clock) -> tuple[State, Report]:
        state = state._replace(shots=state.shots.add(shot))
        since = state.shots.total - self.warmup_steps
        due = (since >= 0) & (since % self.round_steps == 0)  # alg: due
        return when(due, lambda old: self.retrain(old[0], key, clock), (state, Report(jnp.float32(0))))  # alg: due

    def retrain(self, state: State, key: PRNGKeyArray, clock: Clock) -> tuple[State, Report]:
        fit_key, trial_key, epoch_key = jax.random.split(key, 3)
        model, loss = self.ensemble.fit(state.model, fit_key, state.shots)

        def epoch(carry: tuple[Scalar, State, Array, Array]) -> tuple[Scalar, State, Array, Array]:
            count, state, scores, _ = carry
            state = self.practise(state, jax.random.fold_in(epoch_key, count), clock)
            trial = self.imagine(state, trial_key, TRIALS, explore=False)  # alg: score
            new_scores = jnp.mean(trial.weight * trial.reward, axis=(0, 2))  # alg: score
            return count + 1, state, new_scores, jnp.sum(new_scores <= scores)

        def gaining(carry: tuple[Scalar, State, Array, Array]) -> Scalar:
            count, _, _, stalled = carry
            most_gain = stalled < int(STALLED * self.ensemble.members)  # alg: stop
            return (count < LEAST_EPOCHS) | (most_gain & (count < self.max_epochs))  # alg: stop

        first = (jnp.int32(0), state._replace(model=model), jnp.zeros(self.ensemble.members), jnp.int32(0))
        return jax.lax.while_loop(gaining, epoch, first)[1], Report(loss)

    def practise(self, state: State, key: PRNGKeyArray, clock: Clock) -> State:
        imagine_key, update_key = jax.random.split(key)
        imagined = self.imagine(state, imagine_key, EPISODES, explore=True)
        rows = jax.tree.map(lambda column: column.reshape(-1, *column.shape[3:]), imagined)

        def learn(index: Scalar, learner: sac.State) -> sac.State:
            draw_key, sac_key = jax.random.split(jax.random.fold_in(update_key, index))
            drawn = samplers.uniform(draw_key, jnp.int32(len(rows.reward)), self.batch_size)
            return self.agent.update(learner, sac_key, jax.tree.map(itemgetter(drawn), rows), clock)[0]  # alg: sac

        return state._replace(learner=jax.lax.fori_loop(0, self.epoch_updates, learn, state.learner))

    def imagine(self, state: State, key: PRNGKeyArray, episodes: int, explore: bool) -> Batch:
        """So many `episodes` in each model, shaped (steps, members, episodes). Actions are drawn if it is to `explore`.

        A step's `weight` is the chance that its episode has lasted until it.
        """
        shots, model, (start_key, action_key) = state.shots, state.model, jax.random.split(key)
        met, held = jnp.stack([shots.obs, shots.next_obs]), shots.held[:, None]
        low, high = met.min((0, 1), where=held, initial=jnp.inf), met.max((0, 1), where=held, initial=-jnp.inf)
        unit = model.outcome.spread[-2] * jnp.sum(self.gamma ** jnp.arange(self.lookahead))  # of a return

        def step(carry: tuple[Array, Array], key: PRNGKeyArray) -> tuple[tuple[Array, Array], Batch]:
            obs, lasted = carry
            policy = self.agent.pi(state.learner.actor.params, seen := model.obs.standard(obs))
            action = jnp.tanh(policy.sample(key) if explore else policy.mean)  # alg: imagine
            next_obs, reward, ends = self.ensemble.predict(model, obs, action)  # alg: imagine
            next_obs = jnp.clip(next_obs, low, high)  # alg: confine
            reward, discount = reward / unit, self.gamma * (1 - ends)
            batch = Batch(seen, action, reward, discount, model.obs.standard(next_obs), lasted)
            return (next_obs, lasted * (1 - ends)), batch

        starts = jax.random.randint(start_key, (self.ensemble.members, episodes), 0, shots.held.sum())  # alg: starts
        first = (shots.obs[starts], jnp.ones(starts.shape))  # alg: starts
        return jax.lax.scan(step, first, jax.random.split(action_key, self.lookahead))[1]
