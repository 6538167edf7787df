"""Rejax on Gymnax's tasks, without its evaluations, which would only slow it."""

import jax
import jax.numpy as jnp
import rejax


def options(race):
    given = race.settings
    chosen = {"learning_rate": given["learning_rate"], "gamma": given["gamma"], "num_envs": 1}
    if race.algorithm == "ppo":
        chosen |= {"num_steps": given["rollout"], "num_minibatches": given["rollout"] // given["batch_size"]}
        return chosen | {"num_epochs": given["epochs"], "ent_coef": 0.0, "agent_kwargs": {"activation": "tanh"}}
    chosen |= {"batch_size": given["batch_size"], "buffer_size": given["capacity"], "fill_buffer": given["warmup"]}
    if race.algorithm == "sac":
        return chosen | {"polyak": 1 - given["tau"]}
    # It updates after each step of its copies, so an update every 4 steps takes 4 of them.
    chosen |= {"num_envs": given["every"], "target_update_freq": given["target_period"], "polyak": 0.0, "ddqn": False}
    chosen |= {"eps_end": given["epsilon"], "exploration_fraction": given["epsilon_steps"] / race.lap_steps}
    return chosen | {"agent_kwargs": {"activation": "relu"}}


def train_rejax(race, seed, lap):
    lengths = {"total_timesteps": race.lap_steps, "eval_freq": race.lap_steps, "skip_initial_evaluation": True}
    algorithm = rejax.get_algo(race.algorithm).create(env=race.env, **lengths, **options(race))
    algorithm = algorithm.replace(eval_callback=lambda *_: None)
    state = jax.jit(algorithm.init_state)(jax.random.PRNGKey(seed))
    state = jax.tree.map(lambda leaf: jnp.array(leaf, leaf.dtype), state)  # weak types would compile it twice
    train = jax.jit(lambda state: algorithm.train(train_state=state)[0], donate_argnums=0)
    for _ in range(race.laps):
        state = jax.block_until_ready(train(state))
        lap(race.lap_steps)

    @jax.jit
    def policy(observation):
        if race.algorithm == "dqn":
            return algorithm.agent.apply(state.q_ts.params, observation[None])[0].argmax()
        best = algorithm.actor.apply(state.actor_ts.params, observation[None], method="_action_dist").mode()[0]
        return algorithm.actor.action_scale * jnp.tanh(best) if race.algorithm == "sac" else best

    return policy
