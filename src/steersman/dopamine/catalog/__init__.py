"""What a gin file may name: Dopamine's configurables with their parameters and defaults, and its constants."""

from steersman.dopamine.catalog.agents import AGENTS
from steersman.dopamine.catalog.experiment import EXPERIMENT
from steersman.dopamine.catalog.labs import LABS
from steersman.dopamine.catalog.parts import NETWORKS, OPTIMIZERS, REPLAY

CATALOG = {**AGENTS, **OPTIMIZERS, **REPLAY, **NETWORKS, **EXPERIMENT, **LABS}

WHY_UNUSED = {
    "tf_device": "JAX chooses the device",
    "use_staging": "there is no TensorFlow",
    "max_tf_checkpoints_to_keep": "Checkpointer.checkpoint_duration decides that",
    "checkpoint_duration": "replay is saved with the agent, so Checkpointer.checkpoint_duration decides that",
    "allow_partial_reload": "an agent is saved and loaded whole, with its replay",
    "use_legacy_gym": "every environment is Gymnasium's",
    "use_new_replay_buffer": "there is only one kind of replay",
    "compress": "replay keeps each frame once, in place of compressing stacks",
    "evaluation_steps": "this runner does not evaluate for a number of steps",
    "observation_dtype": "the environment decides it",
}
