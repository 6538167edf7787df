title: PPO with memory
parent: ppo
agent: ppo
options: memory="gru"
curve: none
order: 45
idea: A recurrent layer keeps what the observation no longer shows.
choose: when the right action depends on more of the past than a few stacked frames hold.
paper: Cho et al. 2014, Learning Phrase Representations using RNN Encoder-Decoder for Statistical Machine Translation, arXiv:1406.1078
symbol: h = state in recurrent, memory in recurrent memory | the memory: the state of the gated recurrent unit
symbol: z = keep in recurrent | the share of each number of $h$ that is kept
symbol: L = memory_steps in memory | steps that a gradient reaches back through
---
A camera shows no speed, and a magnet's setting does not show its hysteresis. With `memory="gru"`, the policy and the
critic look at a state $h$ that sums up the episode so far, and learn what to keep in it.

[PQN](pqn.html) gets its memory from the same code.
---
> replace policy_gradient.init
Draw the weights $\theta$ of the memory, the policy and the critic at random  @ joint.init
+ Each number of $h$ begins with a lifetime of its own, from about 1 to $L$ steps. With the usual weights it would halve at each step.
> before ppo.act
$h \gets 0$ if an episode has just begun  @ memory.blank
$h \gets z h + (1 - z) \tilde{h}$, where $z$ and $\tilde{h}$ depend on $h$, $s$ and the last action  @ recurrent.cell
* From here on, $s$ stands for $h$ together with the features of the observation.
> after ppo.old
Keep $h$ and $a$ for the next step, and record the $h$ before this one  @ memory.keep
> replace ppo.minibatch
for each minibatch of $M$ steps, made of runs of $L$ in a new random order:  @ ppo.minibatch memory.runs
  Work out $h$ again along each run, from the one recorded at its start  @ memory.relive recurrent.unroll
  * So gradients reach back to the start of the run. That first $h$ came from slightly older weights.
    with $h \gets 0$ where an episode ends  @ recurrent.forget
> replace ppo.descend
Step all the weights down the sum of both losses  @ ppo.descend joint.descend
