"""The API reference, read from the public names, signatures and docstrings of the installed package.

An argument or a field is explained by the docstring that names it in backticks, or else by its `option`, by `SHARED`,
or by the comment at the end of the field's line.
"""

import ast
import dataclasses
import importlib
import inspect
import re
import textwrap
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import steersman
from steersman.nodes import Node

MODULES = ("steersman", *sorted(f"steersman.{name}" for name in (*steersman.PUBLIC_MODULES, "replay.samplers")))

# The arguments that recur with one meaning, by the modules in which they have it. A class also counts as being in the
# modules of its bases. Where two of these have the same name, the later one holds.
SHARED: dict[tuple[str, ...], dict[str, str]] = {
    ("agent",): {
        "observation": "what the environment gave, unscaled",
        "state": "what the last `predict` returned beside its action; None at the start of an episode",
        "action_masks": "whether each discrete action is allowed",
    },
    ("core", "envs", "networks", "replay"): {
        "key": "a JAX random key",
        "clock": "how far the run has come, as a `Clock`",
        "copies": "the number of copies of the environment, `num_envs`",
        "params": "the weights of the network",
    },
    ("core.algorithm",): {
        "state": "what has been learnt, as `init` and `update` return it",
        "obs": "the observation, scaled",
        "action": "a number from 0 if it is discrete, or else a vector in [−1, 1]",
        "carry": "that of the episode's last `Choice`, or at its start `first_carry()`",
        "memory": "the carry, if the algorithm `remembers`",
        "batch": "the steps to learn from, in the form that `needs` serves",
        "shot": "the step that has just been taken",
        "handles": 'the kinds of action that it can take: "discrete", "continuous" or "factored"',
        "actions": "its actions: `size` choices if they are `discrete`, or else `size` numbers",
        "needs": "how steps are stored, and when they are served to `update`",
        "scaling": "how observations and rewards are scaled before it sees them",
        "torso": "the layers that come before a network's outputs",
        "optimizer": "what takes its gradient steps",
        "noise": "what is added to its actions to explore",
        "random_actions": "whether and how often it takes a uniformly random action instead of its own",
    },
    ("core.feed",): {
        "obs": "the observation that each action was taken on",
        "action": "the action that was taken",
        "next_obs": "the observation that the target bootstraps from",
        "allowed": "the mask of the actions that were allowed at `obs`, if the environment has masks",
        "next_allowed": "the same at `next_obs`",
        "store": "the steps that are being kept",
    },
    ("envs.task",): {"state": "the hidden state, as `reset` or `step` returned it"},
    ("networks.torso",): {
        "obs": "the observations, scaled",
        "layer": "makes a layer with so many outputs, as `dense` does",
        "experts": "the mixture of experts that may take the place of the last hidden layer",
        "norm": 'how the layers are normalised: "none", "layer" or "batch"',
        "obs_axes": "the axes of one observation: 3 for an image, or else 1",
        "pictures": "the shapes of the pictures with which each frame of a flat observation begins",
        "frames": "how many frames such an observation holds",
    },
    ("replay.samplers",): {"batch_size": "how many to draw"},
    ("replay.standalone",): {
        "observation": "what the action was taken on",
        "action": "the action that was taken",
    },
    ("losses",): {
        "error": "the difference between a prediction and its target",
        "support": "the value of each atom, rising in even steps",
        "reward": "the discounted sum over the k steps",
        "discount": "γᵏ after k steps, or 0 if the episode terminated",
    },
    ("hooks.collectors",): {"base_dir": "the run's folder"},
    ("video",): {
        "film": "all that the video shows",
        "moment": "the one that this frame shows",
        "threshold": "the RMS below which the orbit counts as corrected",
        "unit": "that of the readings, for the labels",
    },
    ("dopamine",): {
        "base_dir": "the folder of the experiment",
        "checkpoint_dir": "the folder of the checkpoints",
        "iteration_number": "the number of the iteration, from 0",
        "state_dict": "what `to_state_dict` returned",
        "summary_keys": 'the names of the statistics, such as "train_episode_returns"',
        "verbose": "whether to print the name of each file that is read",
        "use_legacy_gym": "leave it out: every environment is Gymnasium's",
        "use_ppo_preprocessing": "on Atari, stacks 4 frames and clips rewards; elsewhere, clips actions, and scales "
        "observations and rewards by running statistics",
        "collector_allowlist": "the names of the collectors that get its losses",
    },
    ("dopamine.adapter",): {
        "observation": "what the environment has just given",
        "reward": "that of the last action",
    },
    ("dopamine.factories",): {
        "environment": "what the agent will act in, which gives it its spaces",
        "agent_name": 'a name such as "jax_dqn" or "sac", or a registered one; None takes it from the gin files',
        "summary_writer": "anything but None makes it report its losses in debug mode",
        "schedule": '"continuous_train_and_eval" or "continuous_train"; None takes it from the gin files',
    },
    ("dopamine.classes.replay",): {
        "seed": "anything that `numpy.random.default_rng` takes",
        "keys": "the numbers that the items are kept under",
        "size": "how many to draw",
        "transition": "one step, as a `TransitionElement`",
    },
    ("dopamine.classes.networks", "dopamine.classes.continuous_networks", "dopamine.classes.front"): {
        "num_actions": "the number of discrete actions",
        "action_shape": "the shape of one action; for discrete ones, its product is their number",
        "action_limits": "the lowest and the highest action, as a pair",
        "num_layers": "the number of hidden layers",
        "hidden_units": "the width of each hidden layer",
        "activation": "the function after each hidden layer",
        "num_atoms": "the number of atoms, or of quantiles, for each action",
        "quantile_embedding_dim": "the number of cosines that encode a quantile's level",
        "noisy": "whether the dense layers have learnt noise in their weights",
        "dueling": "whether the value of the state and the advantages have separate heads",
        "distributional": "whether it predicts the distribution of the return, and not only its mean",
    },
    ("dopamine.classes.networks", "dopamine.classes.continuous_networks"): {
        "state": "one observation, without a batch axis",
        "key": "a JAX random key, to draw the action with",
        "action": "one action, in the environment's units",
        "kernel_initializer": "draws the first weights of each layer",
        "inputs_preprocessed": "whether the input is scaled already; if not, pixels are divided by 255, and a vector "
        "is scaled by its bounds",
        "min_vals": "the lower bound of each input, which is scaled to −1",
        "max_vals": "the upper bound of each input, which is scaled to 1",
        "q_values": "the expected return of each action",
        "actor": "the output of the actor",
        "critic": "the output of the critic",
        "sampled_action": "the action that was drawn, or else the one that was given",
        "log_probability": "ln π of that action",
    },
    ("dopamine.classes.front",): {
        "observation_shape": "the shape of one observation, before stacking",
        "observation_dtype": "for a network of your own, uint8 marks the observations as images",
        "action_dtype": "the dtype of the actions",
        "stack_size": "how many of the latest observations it sees together",
        "network": "the network's class, not an object of it",
        "preprocess_fn": "None, `preprocess_atari_inputs` for images, or `identity_preprocess_fn` for vectors",
        "gamma": "the discount per step",
        "update_horizon": "the steps of reward in each target",
        "min_replay_history": "the steps that are stored before the first update",
        "update_period": "the steps between updates",
        "num_updates_per_train_step": "how many updates are made each time",
        "target_update_period": "the steps between copies of the weights to the target network",
        "target_update_type": '"soft" moves the target a little at each update, and "hard" copies it once a period',
        "target_smoothing_coefficient": "the share of the way that a soft update moves the target",
        "target_entropy": "the entropy that the temperature is tuned for; None is −½ for each dimension of the action",
        "reward_scale_factor": "multiplies the rewards that it learns from",
        "epsilon_fn": "the schedule of ε: `linearly_decaying_epsilon` or `identity_epsilon`",
        "epsilon_train": "the chance ε of a random action in training, once it has fallen",
        "epsilon_eval": "the chance of a random action in evaluation",
        "epsilon_decay_period": "the steps over which ε falls",
        "eval_mode": "whether it starts out evaluating, in which it learns nothing",
        "optimizer": '"adam", "rmsprop" or "sgd", with the settings that are bound to `create_optimizer`',
        "loss_type": '"mse" or "huber"',
        "mse_loss": "whether the loss is the squared error instead of Huber's, if it is not `distributional`",
        "double_dqn": "whether the online network chooses the next action that the target network values",
        "vmin": "the return at the lowest atom; None is −`vmax`",
        "vmax": "the return at the highest atom",
        "kappa": "the error beyond which Huber's loss is linear",
        "num_tau_samples": "the quantiles that are drawn for the prediction in the loss",
        "num_tau_prime_samples": "the quantiles that are drawn for its target",
        "num_quantile_samples": "the quantiles that are averaged to choose an action",
        "replay_scheme": '"uniform" or "prioritized"',
        "num_epochs": "the passes over each rollout",
        "batch_size": "the steps in each minibatch",
        "lambda_": "λ of the generalised advantages",
        "epsilon": "how far the ratio of probabilities may move from 1 before it is clipped",
        "vf_coefficient": "the weight of the critic's loss",
        "entropy_coefficient": "the weight of the bonus for entropy",
        "clip_critic_loss": "whether the critic's loss is clipped too",
        "max_gradient_norm": "longer gradients are shortened to this",
        "summary_writer": "a folder for its losses, which go to a runner's collectors instead if it has a runner",
        "summary_writing_frequency": "the steps between reports of its losses",
        "allow_partial_reload": "leave it out: an agent is saved and loaded whole",
        "seed": "decides its random numbers; None is 0",
    },
}


class Entry(NamedTuple):
    name: str
    signature: str
    doc: str
    members: tuple["Entry", ...] = ()
    options: tuple[tuple[str, str, str], ...] = ()  # name, default and meaning
    arguments: tuple[tuple[str, str], ...] = ()  # name and meaning, or "", of the others that `doc` does not name

    @property
    def title(self) -> str:
        """The name without its module, as in `Agent.learn`. A module keeps its whole name."""
        module = max((name for name in MODULES if f"{self.name}.".startswith(f"{name}.")), key=len, default="")
        return self.name.removeprefix(f"{module}.")


def read_reference() -> list[Entry]:
    modules = {name: importlib.import_module(name) for name in MODULES}
    public = {name: {each: getattr(module, each) for each in module.__all__} for name, module in modules.items()}
    listed = {thing for things in public.values() for thing in things.values()}
    members = {
        name: [read_entry(f"{name}.{each}", public[name][each], listed) for each in public[name]] for name in public
    }
    return [Entry(name, "", inspect.getdoc(module) or "", tuple(members[name])) for name, module in modules.items()]


def read_entry(name: str, thing: Any, listed: Collection[Any] = ()) -> Entry:
    """That of a function or a class. `listed` is all that the reference has."""
    if thing.__module__ == "steersman.agents":  # another agent with other defaults, which has no source of its own
        return Entry(name, f"class {thing.__name__}({thing.__base__.__name__})", thing.__doc__)
    # The source has the annotations as they were written, where the objects have long, expanded ones.
    source = textwrap.dedent(inspect.getsource(thing))
    node = ast.parse(source).body[0]
    assert isinstance(node, ast.FunctionDef | ast.ClassDef)
    doc, shared = ast.get_docstring(node) or "", _shared(thing)
    if isinstance(node, ast.FunctionDef):
        return Entry(name, _signature(node, source), doc, arguments=_meanings(_parameters(node), doc, shared))
    methods = [child for child in node.body if isinstance(child, ast.FunctionDef)]
    methods = [each for each in methods if f"{each.name}.setter" not in map(ast.unparse, each.decorator_list)]
    members = [
        Entry(
            f"{name}.{each.name}", _signature(each, source), text, arguments=_meanings(_parameters(each), text, shared)
        )
        for each in methods
        if (text := _method_doc(thing, each.name, listed)) is not None
    ]
    declared = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
    options = {f.name: (f.name, repr(f.default), f.metadata["meaning"]) for f in declared if "meaning" in f.metadata}
    fields = {ast.unparse(child.target): child for child in node.body if isinstance(child, ast.AnnAssign)}
    fields = {own: field for own, field in fields.items() if own not in options and own[0] != "_"}
    lines = [f"class {node.name}({', '.join(map(ast.unparse, node.bases))})".removesuffix("()")]
    taken = vars(thing).get("arguments", "").split()  # Dopamine's agents name theirs, and share one constructor
    if taken:
        lines += textwrap.wrap(f"def __init__(self, {', '.join(taken)})", 96, subsequent_indent="    ")
    for constructor in (each for each in methods if each.name == "__init__"):
        lines += _signature(constructor, source).split("\n")
        taken += _parameters(constructor)
    lines += map(ast.unparse, fields.values())
    comments = {own: _comment(field, source) for own, field in fields.items()}
    arguments = _meanings([*taken, *fields], doc, comments | shared)
    return Entry(name, "\n    ".join(lines), doc, tuple(members), tuple(options.values()), arguments)


def _method_doc(kind: type, name: str, listed: Collection[Any]) -> str | None:
    """Its own docstring, or that of the method it overrides. None leaves the method out of the reference.

    Beside private ones, two kinds are left out unless they have a docstring, since no user calls them: the hooks of
    another library, and those steps of an algorithm or of its parts that no listed class describes.
    """
    if name.startswith("_"):
        return None
    owners = [base for base in kind.__mro__ if name in vars(base)]
    ours = [base for base in owners if base.__module__.split(".")[0] == kind.__module__.split(".")[0]]
    is_part = issubclass(kind, Node)
    for base in ours:
        if (doc := vars(base)[name].__doc__) and (base is kind or base in listed or not is_part):
            return inspect.cleandoc(doc)
    return None if is_part or ours != owners else ""


def _signature(node: ast.FunctionDef, source: str) -> str:
    first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
    header = "\n".join(line[node.col_offset :] for line in source.split("\n")[first - 1 : node.body[0].lineno - 1])
    return re.sub(r"\s*#.*", "", header).rstrip(":\n")


def _parameters(node: ast.FunctionDef) -> list[str]:
    args = node.args
    every = (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg)
    return [each.arg for each in every if each and each.arg not in ("self", "cls")]


def _comment(field: ast.AnnAssign, source: str) -> str:
    """What its line ends with, apart from remarks for linters."""
    remarks = source.split("\n")[(field.end_lineno or field.lineno) - 1].split("  # ")[1:]
    return next((remark for remark in remarks if not remark.startswith(("type:", "noqa"))), "")


def _shared(thing: Any) -> dict[str, str]:
    homes = [f"{each.__module__}." for each in getattr(thing, "__mro__", [thing])]
    meanings: dict[str, str] = {}
    for modules, words in SHARED.items():
        if any(home.startswith(f"steersman.{module}.") for home in homes for module in modules):
            meanings |= words
    return meanings


def _meanings(names: Iterable[str], doc: str, known: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    named = re.findall(r"`(\w+)(?:[(=][^`]*)?`", doc)  # alone, or as in `callback(agent)` and `normalize="batch"`
    return tuple((name, known.get(name, "")) for name in dict.fromkeys(names) if name not in named)
