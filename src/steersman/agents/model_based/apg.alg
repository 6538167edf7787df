title: APG
chapter: Steering with a model
order: 250
learns: from a simulator
idea: If the simulator is differentiable, follow the exact gradient of its episodes.
choose: when you can write the machine in JAX, and want a policy that needs no shots on the real one.
paper: Wiedemann et al. 2023, Training efficient controllers via analytic policy gradient, arXiv:2209.13052
symbol: \theta = params in apg optimizer, state.actor in apg | the weights of the policy
symbol: \mu = self.policy in apg | the policy: the action for an observation
symbol: B = self.batch_size in apg | episodes that an update simulates
symbol: T = self.rollout_steps in apg | steps in each of them
symbol: c = costs in apg | the cost of a step
symbol: I = weights in apg | the weight of a step: $\gamma^t$, or 0 once the episode has ended
---
Other policy gradients treat the environment as a black box, and estimate from many noisy tries which way to move the
weights. A simulator written in JAX is no black box. An episode is then a chain of differentiable functions, from the
weights through each action and each next state to the total cost, and the chain rule gives that direction exactly.

The policy sees only observations, while the simulator draws what is hidden, such as misalignments, anew for each episode.
So it learns to correct by feedback, and can do so on a machine that it has never seen. Where the cost is flat or jumps,
there is no gradient to follow.
---
Draw the policy's weights $\theta$ at random  @ apg.init
> include steps
  Take $a = \mu(s; \theta)$  @ apg.act learner.act
  > include env
  * Nothing is learnt from this step. It shows how good the policy is by now.
  if an update is due:  @ apg.due
    Start $B$ new episodes in the simulator  @ apg.draw
    for $T$ steps:  @ apg.roll
      Join to $s$ its distance from the goal, if it holds one  @ apg.miss
      Divide each input by its usual size, and squash it by $\mathrm{arsinh}$  @ apg.squash
      + A beam that is far off then does not saturate the network, while a small miss still shows.
      Simulate the step with $a = \mu(s; \theta)$  @ apg.step
      $c \gets -r$, or the logarithm of the error that the task reports  @ apg.cost
      + With the logarithm, the episode goes on past success, so the policy learns to come close and to stay there.
    $L \gets$ the mean of $I c$  @ apg.sum
    Step $\theta$ down $\nabla_{\theta} L$, differentiating through the simulator  @ apg.descend
      > include adam
    Update the usual size of each input  @ apg.moments
