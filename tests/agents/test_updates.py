"""Each algorithm's update against a slow transcription of its paper.

The networks have no hidden layer, so NumPy can stand in for them. After one step, Adam's first moment is a tenth of the
gradient, which is held against central differences of the transcribed loss.
"""

import collections
from unittest import mock

import jax
import numpy as np
import papers
import pytest
from scipy import stats

from steersman.agents.ppo import METRICS, PPO
from steersman.core.feed import Batch, Clock, Report, Trajectory
from steersman.envs.actions import Actions
from steersman.run import settings
from steersman.run.compiling import compiled_hastily

KEY, CLOCK = jax.random.key(0), Clock(0, 0)
init = compiled_hastily(lambda agent, key, obs: agent.init(key, obs))
update = compiled_hastily(lambda agent, *arguments: agent.update(*arguments))


def build(name, discrete, **options):
    """The algorithm, and a state in which every vector of weights is random."""
    agent = settings.resolve(name, {"hidden_sizes": (), "max_grad_norm": 0}, options).algorithm
    agent, rng = agent.replace(actions=Actions(discrete, 3 if discrete else 2)), np.random.default_rng(1)

    def scramble(path, leaf):
        return np.float32(rng.normal(size=leaf.shape) / 2) if "vector" in jax.tree_util.keystr(path) else leaf

    return agent, jax.tree.map_with_path(scramble, init(agent, KEY, np.zeros(2, np.float32)))


def unpack(weights, vector=None):
    vector = np.array(weights.vector, float) if vector is None else vector
    parts = np.split(vector, np.cumsum([np.prod(shape, dtype=int) for shape in weights.shapes])[:-1])
    return jax.tree.unflatten(weights.layout, map(np.reshape, parts, weights.shapes))["params"]


def linear(params, x, layer="Dense_0"):
    return x @ params[layer]["kernel"] + params[layer]["bias"]


def assert_descended(loss, before, after):
    gradient = papers.slope(lambda vector: loss(unpack(before.weights, vector)), np.array(before.weights.vector, float))
    np.testing.assert_allclose(10 * after.moments.mu, gradient, rtol=1e-3, atol=2e-5)


def transitions(discrete, size=5):
    rng = np.random.default_rng(2)
    obs, next_obs = rng.normal(size=(2, size, 2))
    action = rng.integers(3, size=size) if discrete else rng.uniform(-1, 1, (size, 2))
    return Batch(obs, action, 2 * rng.normal(size=size), 0.9 * (np.arange(size) != 1), next_obs, rng.random(size))


SUPPORT = np.linspace(-2, 3, 4)
BINS = {"atoms": 4, "v_min": -2, "v_max": 3}
MIDPOINTS = np.array([1, 3, 5, 7]) / 8


def binned_mean(logits):
    return papers.softmax(logits) @ SUPPORT


def cross_entropy(logits, target):
    return -target @ np.log(papers.softmax(logits))


@pytest.mark.parametrize(
    ("name", "options", "mean", "cost"),
    [
        ("dqn", {}, np.sum, lambda q, after, r, g: papers.huber(r + g * after[0] - q[0])),
        (
            "dqn",
            {"loss": "squared", "double": True, "dueling": True},
            np.sum,
            lambda q, after, r, g: (r + g * after[0] - q[0]) ** 2 / 2,
        ),
        (
            "dqn",
            {"loss": "two-hot", **BINS},
            binned_mean,
            lambda q, after, r, g: cross_entropy(
                q, papers.project([1, 0, 0, 0], SUPPORT, r + g * binned_mean(after), 0)
            ),
        ),
        (
            "c51",
            {"dueling": True, **BINS},
            binned_mean,
            lambda q, after, r, g: cross_entropy(q, papers.project(papers.softmax(after), SUPPORT, r, g)),
        ),
        (
            "qr-dqn",
            {"atoms": 4, "kappa": 0.7, "double": True},
            np.mean,
            lambda q, after, r, g: papers.quantile_loss(q, MIDPOINTS, r + g * after, 0.7),
        ),
    ],
)
def test_q_learning(name, options, mean, cost):
    (agent, state), batch = build(name, True, **options), transitions(True, 9)
    online, target = unpack(state.online.weights), unpack(state.target)

    def outputs(params, obs):
        each = linear(params, obs).reshape(3, -1)
        return linear(params, obs, "Dense_1") + each - each.mean(axis=0) if agent.dueling else each

    def loss(params):
        total = 0
        for obs, action, reward, discount, next_obs, weight in zip(*batch[:6], strict=True):
            best = np.argmax([mean(row) for row in outputs(online if agent.double else target, next_obs)])
            total += weight * cost(outputs(params, obs)[action], outputs(target, next_obs)[best], reward, discount)
        return total / len(batch.reward)

    after, report = update(agent, state, KEY, batch, CLOCK)
    assert report.loss == pytest.approx(loss(online), rel=1e-4)
    assert_descended(loss, state.online, after.online)
    np.testing.assert_array_equal(after.target.vector, state.target.vector)


def test_iqn_with_three_different_sizes():
    sizes = {"online_samples": 2, "target_samples": 3, "policy_samples": 4}
    (agent, state), batch = build("iqn", True, cosines=6, kappa=0.7, **sizes), transitions(True)
    _, report = update(agent, state, KEY, batch, CLOCK)
    online_key, target_key, _ = jax.random.split(KEY, 3)

    def quantiles(weights, obs, role, key):
        """Takes only the random levels from the agent."""
        params, levels = unpack(weights), np.array(agent.predict(weights.params, obs, role, key).levels[:, 0], float)
        phi = np.maximum(0, linear(params, np.cos(np.pi * np.arange(6) * levels[..., None])))
        return linear(params, obs[:, None] * phi, "Dense_1"), levels

    values, levels = quantiles(state.online.weights, batch.obs, "online", online_key)
    best = quantiles(state.target, batch.next_obs, "choose", target_key)[0].mean(axis=1).argmax(axis=1)
    following, _ = quantiles(state.target, batch.next_obs, "target", target_key)
    targets = [batch.reward[i] + batch.discount[i] * following[i, :, best[i]] for i in range(5)]
    costs = [papers.quantile_loss(values[i, :, batch.action[i]], levels[i], targets[i], 0.7) / 0.7 for i in range(5)]
    assert (levels.shape, following.shape) == ((5, 2), (5, 3, 3))
    np.testing.assert_allclose(report.errors, costs, rtol=1e-4)
    assert report.loss == pytest.approx(np.mean(batch.weight * costs), rel=1e-4)


@pytest.mark.parametrize("copies", [1, 2])
def test_the_target_is_copied_once_a_period_whatever_the_period_of_updates(copies):
    agent, state = build("dqn", True, target_period=501)
    batch, copied = transitions(True), []
    for steps in range(10, 5011, 10 * copies):
        after, _ = update(agent, state, KEY, batch, Clock(steps, 0))
        if not np.array_equal(after.target.vector, state.target.vector):
            np.testing.assert_array_equal(after.target.vector, state.online.weights.vector)
            copied.append(steps // 501)
        state = after
    assert copied == list(range(1, 11))


def critics(params, obs, action):
    inputs = np.concatenate([obs, action], axis=1)
    return (inputs @ params["Dense_0"]["kernel"])[..., 0] + params["Dense_0"]["bias"]


def critic_loss(batch, y):
    return lambda params: np.mean(batch.weight * ((y - critics(params, batch.obs, batch.action)) ** 2 / 2).sum(axis=0))


def assert_tracked(target, old_target, online, tau=0.005):
    np.testing.assert_allclose(target.vector, tau * online.weights.vector + (1 - tau) * old_target.vector, atol=1e-6)


@pytest.mark.parametrize("name", ["ddpg", "td3"])
def test_deterministic_policy_gradient(name):
    (agent, state), batch = build(name, False), transitions(False)
    next_action = np.tanh(linear(unpack(state.actor_target), batch.next_obs))
    if name == "td3":
        agent = agent.replace(target_noise=0.6)
        next_action = (next_action + (0.6 * np.array(jax.random.normal(KEY, (5, 2)))).clip(-0.5, 0.5)).clip(-1, 1)
        first, _ = update(agent, state, KEY, batch, CLOCK)
        assert jax.tree.all(jax.tree.map(np.array_equal, (first[0], *first[2:4]), (state[0], *state[2:4])))
        state = state._replace(updates=first.updates)
    y = batch.reward + batch.discount * critics(unpack(state.critic_target), batch.next_obs, next_action).min(axis=0)
    after, report = update(agent, state, KEY, batch, CLOCK)
    errors = y - critics(unpack(state.critic.weights), batch.obs, batch.action)
    np.testing.assert_allclose(report.errors, abs(errors).mean(axis=0), rtol=1e-4)
    assert_descended(critic_loss(batch, y), state.critic, after.critic)
    critic = unpack(after.critic.weights)
    assert_descended(lambda p: -critics(critic, batch.obs, np.tanh(linear(p, batch.obs)))[0].mean(), state[0], after[0])
    assert_tracked(after.actor_target, state.actor_target, after.actor)
    assert_tracked(after.critic_target, state.critic_target, after.critic)


def test_soft_actor_critic():
    (agent, state), batch = build("sac", False), transitions(False)
    next_noise, noise = (np.array(jax.random.normal(key, (5, 2)), float) for key in jax.random.split(KEY))
    alpha, actor = np.exp(float(state.log_temperature.weights.vector[0])), unpack(state.actor.weights)

    def draw(params, obs, noise):
        mean, log_std = np.split(linear(params, obs), 2, axis=1)
        raw = mean + np.exp(log_std) * noise
        return np.tanh(raw), (stats.norm.logpdf(raw, mean, np.exp(log_std)) + 2 * np.log(np.cosh(raw))).sum(axis=1)

    next_action, next_log_prob = draw(actor, batch.next_obs, next_noise)
    next_q = critics(unpack(state.critic_target), batch.next_obs, next_action).min(axis=0)
    after, _ = update(agent, state, KEY, batch, CLOCK)
    y = batch.reward + batch.discount * (next_q - alpha * next_log_prob)
    assert_descended(critic_loss(batch, y), state.critic, after.critic)

    def actor_loss(params):
        action, log_prob = draw(params, batch.obs, noise)
        return np.mean(alpha * log_prob - critics(unpack(after.critic.weights), batch.obs, action).min(axis=0))

    assert_descended(actor_loss, state.actor, after.actor)
    entropy = -draw(actor, batch.obs, noise)[1].mean()
    assert 10 * after.log_temperature.moments.mu[0] == pytest.approx(entropy - -2, rel=1e-4)
    assert_tracked(after.critic_target, state.critic_target, after.critic)


@pytest.mark.parametrize(("name", "options"), [("sac", {}), ("iqn", {}), ("dqn", {"noisy": True})])
def test_noise_is_drawn_afresh_for_learning_and_never_for_exploiting(name, options):
    agent, state = build(name, name != "sac", learning_rate=0, **options)
    batch = transitions(name != "sac")
    first, second = (update(agent, state, jax.random.key(seed), batch, CLOCK)[1].loss for seed in range(2))
    assert first != second
    assert "random" not in str(jax.make_jaxpr(agent.exploit)(state, batch.obs[0]))


def test_each_noisy_layer_draws_noise_of_its_own():
    agent = settings.resolve("rainbow", {"hidden_sizes": (2,)}, {}).algorithm

    @compiled_hastily
    def keys_used(obs):
        params = agent.init(KEY, obs).online.params
        with mock.patch("jax.random.normal", wraps=jax.random.normal) as normal:
            agent.q(params, obs, KEY)
        return [jax.random.key_data(call.args[0]) for call in normal.call_args_list]

    assert len(np.unique(keys_used(np.zeros(2, np.float32)), axis=0)) == 3  # the hidden layer and the two heads


def test_each_epoch_of_ppo_takes_every_step_once_in_a_new_order():
    class Listener(PPO):
        def td_errors(self, params, steps):
            return steps.reward, steps.reward

        def improve(self, state, samples, clock):
            report = Report(np.float32(0), metrics=dict.fromkeys(METRICS, np.float32(0)))
            return state._replace(seen=jax.numpy.append(state.seen[4:], samples.action)), report

    start = collections.namedtuple("State", "critic seen")(
        collections.namedtuple("Critic", "params")(0), np.zeros(32, int)
    )
    steps = Trajectory(*[np.arange(16.0)[:, None]] * 8)._replace(action=np.arange(16)[:, None])
    first, second = update(Listener(epochs=2, batch_size=4), start, KEY, steps, CLOCK)[0].seen.reshape(2, 16).tolist()
    assert sorted(first) == sorted(second) == list(range(16))
    assert sorted(first) != first != second


def log_probs_and_entropies(params, obs, actions):
    outputs = linear(params, obs)
    if "log_std" in params:
        policy = stats.norm(outputs, np.exp(params["log_std"]))
        return policy.logpdf(actions).sum(axis=1), policy.entropy().sum(axis=1)
    probs = np.array([papers.softmax(row) for row in outputs])
    return np.log(probs[range(len(obs)), actions]), stats.entropy(probs, axis=1)


@pytest.mark.parametrize("discrete", [True, False])
@pytest.mark.parametrize("name", ["reinforce", "actor-critic", "a2c", "ppo"])
def test_policy_gradient(name, discrete):
    options = {
        "a2c": {"entropy_weight": 0.3},
        "ppo": {"entropy_weight": 0.3, "epochs": 1, "rollout_steps": 6, "batch_size": 6, "gae_lambda": 0.7},
    }
    (agent, state), (obs, action, reward, discount, next_obs, *_) = (
        build(name, discrete, **options.get(name, {})),
        transitions(discrete, 6),
    )
    ended, valid = np.isin(range(6), [1, 3]), np.ones(6, bool)  # the second step terminates, the fourth is truncated
    if name == "reinforce":  # one episode of four steps that meets a time limit, then padding
        discount, ended, valid, next_obs[:3] = np.full(6, 0.9), np.arange(6) == 3, np.arange(6) < 4, obs[1:4]
    old_log_probs = log_probs_and_entropies(unpack(state.actor.weights), obs, action)[0] + np.linspace(-0.5, 0.5, 6)
    extras = {"ppo": old_log_probs, "a2c": None}.get(name, 0.9 ** np.arange(6))
    steps = Trajectory(obs, action, extras, reward, discount, next_obs, ended, valid)
    values, next_values = (linear(unpack(state.critic.weights), x)[:, 0] for x in (obs, next_obs))
    lam = {"actor-critic": 0, "ppo": 0.7}.get(name, 1)
    advantage = papers.advantages(reward, discount, ended, values, next_values, lam)
    if name == "reinforce":
        returns = [
            sum(0.9 ** (k - t) * reward[k] for k in range(t, 4)) + 0.9 ** (4 - t) * next_values[3] for t in range(6)
        ]
        advantage = valid * (returns - values)
    else:
        steps = jax.tree.map(lambda column: column[:, None], steps)
    total = np.sum if name == "reinforce" else np.mean

    def actor_loss(params):
        log_probs, entropies = log_probs_and_entropies(params, obs, action)
        if name == "ppo":
            ratio, standard = np.exp(log_probs - old_log_probs), stats.zscore(advantage)
            return -np.mean(np.minimum(ratio * standard, ratio.clip(0.8, 1.2) * standard) + 0.3 * entropies)
        if name == "a2c":
            return -np.mean(advantage * log_probs + 0.3 * entropies)
        return -total(extras * advantage * log_probs)

    after, _ = update(agent, state, KEY, steps, CLOCK)
    assert_descended(actor_loss, state.actor, after.actor)
    assert_descended(lambda p: total(valid * (values + advantage - linear(p, obs)[:, 0]) ** 2 / 2), state[1], after[1])


def test_pqn_descends_toward_the_returns_of_q_lambda():
    agent, state = build("pqn", True, epochs=1, rollout_steps=6, batch_size=6, q_lambda=0.7, dueling=False)
    obs, action, reward, discount, next_obs, *_ = transitions(True, 6)
    ended, next_allowed = np.isin(range(6), [1, 3]), np.arange(18).reshape(6, 3) % 4 > 0
    obs[[1, 3, 5]], weights = next_obs[[0, 2, 4]], unpack(state.online.weights)
    best_next = np.where(next_allowed, linear(weights, next_obs), -np.inf).max(axis=1)
    best = np.where(np.arange(6) % 2, np.roll(best_next, 1), linear(weights, obs).max(axis=1))
    returns = np.zeros(7)
    for t in reversed(range(6)):
        ahead = best_next[t] if ended[t] or t == 5 else 0.3 * best_next[t] + 0.7 * returns[t + 1]
        returns[t] = reward[t] + discount[t] * ahead
    steps = Trajectory(obs, action, best, reward, discount, next_obs, ended, ended, None, next_allowed)
    after, _ = update(agent, state, KEY, jax.tree.map(lambda column: column[:, None], steps), CLOCK)
    assert_descended(lambda p: np.mean((returns[:6] - linear(p, obs)[range(6), action]) ** 2) / 2, state[0], after[0])


def test_crossq_normalises_both_halves_together_and_delays_its_actor():
    (agent, state), batch = build("crossq", False, initial_temperature=0.5, policy_delay=2), transitions(False)
    state = state._replace(log_temperature=agent.first_temperature())
    next_action, log_prob = agent.policy(state, batch.next_obs).squashed_sample(jax.random.split(KEY)[0])
    inputs = np.block([[batch.obs, batch.action], [batch.next_obs, np.array(next_action)]])
    standard = (inputs - inputs.mean(axis=0)) / np.sqrt(inputs.var(axis=0) + 1e-3)

    def twins(params):
        each = (jax.tree.map(lambda array, twin=twin: array[twin], params) for twin in range(2))
        outputs = [linear(p, standard * p["BatchRenorm_0"]["scale"] + p["BatchRenorm_0"]["bias"]) for p in each]
        return np.array(outputs) / 10  # since rewards are scaled

    y = batch.reward + batch.discount * (twins(unpack(state.critic.weights))[:, 5:, 0].min(axis=0) - 0.5 * log_prob)
    once, _ = update(agent, state, KEY, batch, CLOCK)

    def loss(params):  # a momentum of 0.5 keeps five times as much of the first gradient
        return 5 * np.mean(batch.weight * ((np.array(y) - twins(params)[:, :5, 0]) ** 2 / 2).sum(axis=0))

    assert_descended(loss, state.critic, once.critic)
    running = once.critic.statistics["batch_stats"]["BatchRenorm_0"]["mean"]
    np.testing.assert_allclose(running, [inputs.mean(axis=0) / 100] * 2, atol=1e-6)
    twice, _ = update(agent, once, KEY, batch, CLOCK)
    moved = [(after.actor.weights.vector != state.actor.weights.vector).any() for after in (once, twice)]
    assert moved == [False, True]
