"""The agents, by name. Listing them does not import JAX."""

import pkgutil
from collections.abc import Mapping
from typing import Any, NamedTuple

from steersman.errors import UsageError, import_named, unknown


class AgentEntry(NamedTuple):
    source: Any  # an Algorithm, its class, or where to find either as "module:attribute"
    family: str  # the table of a preset that it reads before its own
    summary: str
    fixed: Mapping[str, Any] = {}  # what its name means, and so cannot be changed
    defaults: Mapping[str, Any] = {}
    parent: str = ""  # the built-in agent that it is made from, whose presets it has

    def algorithm(self) -> Any:
        found = pkgutil.resolve_name(self.source) if isinstance(self.source, str) else self.source
        return found() if isinstance(found, type) else found


def _entry(source: str, family: str, summary: str, defaults: Mapping[str, Any] = {}, **fixed: Any) -> AgentEntry:
    return AgentEntry(f"steersman.agents.{source}", family, summary, fixed, defaults)


def _controller(source: str, family: str, summary: str) -> AgentEntry:
    return AgentEntry(f"steersman.agents.model_based.{source}", family, summary)


_RAINBOW = {"double": True, "dueling": True, "noisy": True, "prioritized": True, "n_step": 3, "priority_alpha": 0.5}
_FEW_STEPS = {"n_step": 10, "warmup_steps": 1600, "update_every": 1, "batch_size": 32, "learning_rate": 1e-4}
_DER = {**_RAINBOW, **_FEW_STEPS, "target_period": 2000}
_DRQ = {**_FEW_STEPS, "double": True, "dueling": True, "target_period": 1, "anneal_steps": 5000, "epsilon_fraction": 1}
_OVERTRAINED = {
    **{**_FEW_STEPS, "n_step": 3, "warmup_steps": 20_000, "learning_rate": 6.25e-5, "updates_per_step": 8},
    **{"prioritized": True, "priority_alpha": 0.5, "epsilon": 0.01, "anneal_steps": 50_000, "epsilon_fraction": 1},
}
_SPR = {**_DER, "warmup_steps": 2000, "updates_per_step": 2, "target_period": 1, "augment": True, "jumps": 5}

AGENTS: dict[str, AgentEntry] = {
    "naf": _entry(
        "naf:NAF", "naf", "Q-learning with a Q that is quadratic in the action", twins=False, prioritized=False
    ),
    "naf2": _entry("naf:NAF", "naf", "NAF with twin networks", twins=True, prioritized=False),
    "per-naf": _entry("naf:NAF", "naf", "NAF with prioritized replay", twins=False, prioritized=True),
    "per-naf2": _entry("naf:NAF", "naf", "NAF with twins and prioritized replay", twins=True, prioritized=True),
    "reinforce": _entry("reinforce:Reinforce", "reinforce", "Policy gradient on whole episodes, with a baseline"),
    "actor-critic": _entry("actor_critic:ActorCritic", "actor-critic", "Policy gradient after every step"),
    "a2c": _entry("a2c:A2C", "a2c", "Policy gradient on short rollouts"),
    "ppo": _entry("ppo:PPO", "ppo", "Many clipped policy-gradient steps on each rollout"),
    "ddpg": _entry("ddpg:DDPG", "actor-critics", "A deterministic actor that climbs a critic's Q", twins=False),
    "td3": _entry("ddpg:DDPG", "actor-critics", "DDPG with twin critics, target noise and a delayed actor", twins=True),
    "sac": _entry("sac:SAC", "actor-critics", "A stochastic actor that is paid for entropy too"),
    "crossq": _entry("crossq:CrossQ", "crossq", "SAC with batch normalisation in place of target networks"),
    "dqn": _entry("dqn:DQN", "q-learning", "Q-learning with replay and a target network"),
    "c51": _entry("c51:C51", "q-learning", "DQN that learns the return's probabilities"),
    "qr-dqn": _entry("qr_dqn:QRDQN", "q-learning", "DQN that learns the return's quantiles"),
    "iqn": _entry("iqn:IQN", "q-learning", "DQN that learns the return's quantile function"),
    "rainbow": _entry("c51:C51", "q-learning", "C51 with double, dueling, noisy, 3 steps and priorities", _RAINBOW),
    "pqn": _entry("pqn:PQN", "pqn", "Q-learning on fresh rollouts, with no replay and no target network"),
    "der": _entry("c51:C51", "atari-100k", "Data-efficient Rainbow: 10 steps, and an update after each", _DER),
    "otrainbow": _entry("c51:C51", "atari-100k", "C51 with priorities and 8 updates after each step", _OVERTRAINED),
    "drq": _entry("dqn:DQN", "atari-100k", "DQN on randomly shifted images", {**_DRQ, "epsilon": 0.1}, augment=True),
    "drq-eps": _entry(
        "dqn:DQN", "atari-100k", "DrQ with fewer random actions", {**_DRQ, "epsilon": 0.01}, augment=True
    ),
    "spr": _entry("c51:C51", "atari-100k", "Rainbow that also learns to foresee its own features", _SPR),
    "soft-moe": _entry("dqn:DQN", "q-learning", "DQN with a soft mixture of experts", mixture="soft"),
    "svd": _controller("svd:SVD", "correctors", "Inverts a given or measured response matrix"),
    "micado": _controller("micado:Micado", "correctors", "Corrects with the few correctors that do the most"),
    "response": _controller("response:Response", "correctors", "Fits the response matrix while it steers"),
    "cobyla": _controller("direct_search:COBYLA", "correctors", "SciPy's search by planes through the latest shots"),
    "nelder-mead": _controller("direct_search:NelderMead", "correctors", "SciPy's search by a simplex"),
    "bayes": _controller("bayes:Bayes", "planners", "Raises or lowers one noisy reading, within constraints"),
    "gp-mpc": _controller("gp_mpc:GPMPC", "planners", "Plans ahead in a Gaussian-process model"),
    "ae-dyna": _controller("ae_dyna:AEDyna", "planners", "Trains SAC inside an ensemble of models"),
    "apg": _controller("apg:APG", "apg", "Trains a policy by differentiating through a pure-JAX task"),
}
CLASSES = {
    **{"NAF": "naf", "NAF2": "naf2", "PERNAF": "per-naf", "PERNAF2": "per-naf2", "DDPG": "ddpg", "TD3": "td3"},
    **{"Reinforce": "reinforce", "ActorCritic": "actor-critic", "A2C": "a2c", "PPO": "ppo", "SAC": "sac"},
    **{"DQN": "dqn", "C51": "c51", "QRDQN": "qr-dqn", "IQN": "iqn", "Rainbow": "rainbow", "SoftMoE": "soft-moe"},
    **{"PQN": "pqn", "CrossQ": "crossq"},
    **{"DER": "der", "OTRainbow": "otrainbow", "DrQ": "drq", "DrQEps": "drq-eps", "SPR": "spr"},
    **{"SVD": "svd", "Micado": "micado", "Response": "response", "COBYLA": "cobyla"},
    **{"NelderMead": "nelder-mead", "Bayes": "bayes", "GPMPC": "gp-mpc", "AEDyna": "ae-dyna", "APG": "apg"},
}


def register_agent(name: str, algorithm: Any) -> None:
    """Makes an `algorithm`, or its class, available under `name` to `Agent`, `load` and this process's commands."""
    from steersman.core.algorithm import Algorithm

    if name in AGENTS and str(AGENTS[name].source).startswith("steersman.agents."):
        raise UsageError(f"{name!r} is a built-in agent. Choose another name.")
    kind = algorithm if isinstance(algorithm, type) else type(algorithm)
    if not issubclass(kind, Algorithm):
        raise UsageError(f"An agent must be a steersman.extend.Algorithm or its class, but {name!r} is {algorithm!r}.")
    ours = (CLASSES.get(base.__name__) for base in kind.__mro__ if base.__module__.startswith("steersman.agents"))
    parent = next(filter(None, ours), "")
    family = AGENTS[parent].family if parent else name
    AGENTS[name] = AgentEntry(algorithm, family, (kind.__doc__ or "").partition("\n")[0], parent=parent)


def find_agent(name: str) -> AgentEntry:
    """A built-in, registered or installed agent, or the one at "module:Class"."""
    if name not in AGENTS:
        add_installed_agents()
    if ":" in name and name not in AGENTS:
        register_agent(name, import_named("agent", name))
    if name not in AGENTS:
        raise unknown("agent", name, AGENTS)
    if isinstance(source := AGENTS[name].source, str) and not source.startswith("steersman.agents."):
        register_agent(name, import_named("agent", source))
    return AGENTS[name]


def name_of_agent(agent: Any) -> str:
    """A class is named by where it is defined, so that what is saved with it loads again."""
    if isinstance(agent, str):
        return agent
    if not isinstance(agent, type):
        raise UsageError(f"An agent is given by its name or its class, but this is {agent!r}.")
    if agent.__module__.startswith("steersman.agents") and agent.__name__ in CLASSES:
        return CLASSES[agent.__name__]
    register_agent(name := f"{agent.__module__}:{agent.__qualname__}", agent)
    return name


def add_installed_agents() -> None:
    """Adds the agents that installed packages offer as entry points. Each is imported only when it is used."""
    import importlib.metadata

    for point in importlib.metadata.entry_points(group="steersman.agents"):
        AGENTS.setdefault(point.name, AgentEntry(point.value, point.name, f"From {point.module}"))
