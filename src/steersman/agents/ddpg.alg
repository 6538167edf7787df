title: DDPG
chapter: Continuous actions
order: 110
learns: off-policy
idea: Q-learning for continuous actions, with an actor that learns where Q is highest.
choose: to understand TD3 and SAC, which are steadier in practice.
paper: Lillicrap et al. 2015, Continuous control with deep reinforcement learning, Algorithm 1, arXiv:1509.02971
paper: Silver et al. 2014, Deterministic Policy Gradient Algorithms, ICML
symbol: Q = self.q state.critic critic in ddpg | the critic: the return expected after an action
symbol: \mu = self.mu state.actor actor in ddpg | the actor: the action for a state
symbol: Q' = state.critic_target critic_target in ddpg | a slow copy of the critic
symbol: \mu' = state.actor_target actor_target in ddpg | a slow copy of the actor
symbol: a' = next_action in ddpg | the action in the next state
symbol: \mathcal{N} = noise in ddpg noise | the noise that explores
symbol: \sigma = sigma in noise | the size of that noise
symbol: y = y in ddpg | the target: what $Q(s, a)$ should have been
symbol: \tau = tau in ddpg | the share of the weights that moves into the slow copies
---
[DQN](dqn.html) finds the best action by trying them all, which a continuous action does not allow. DDPG trains a
second network, the actor $\mu$, to output it. The critic $Q$ is differentiable in the action, so the actor simply
climbs it.

The replay memory and the target networks are DQN's, but the targets trail the weights smoothly and do not jump.
---
Draw the weights of the critic $Q$ and the actor $\mu$ at random  @ ddpg.init
* As in the paper, the last layers start with tiny weights, so the first actions and values are near 0.
! The paper uses batch normalisation, where we standardise observations. It feeds the action to the critic's second layer, and we to the first, as the authors of TD3 do. Both are simpler.
$Q' \gets Q$ and $\mu' \gets \mu$  @ ddpg.init-targets
> include memory
> include steps
    $\mathcal{N} \gets 0$  @ ddpg.reset-noise
    * This matters only with `exploration_noise="ou"`, where the noise has a memory.
  > include scale
  Draw Gaussian noise $\mathcal{N}$ of size $\sigma$  @ noise.draw noise.schedule
    Add most of the last step's noise to it  @ noise.ou
    ? exploration_noise="ou"
    ! This is the paper's Ornstein-Uhlenbeck process. It is off by default, since Fujimoto et al. 2018 found no gain from it.
  $a \gets \operatorname{clip}(\mu(s) + \mathcal{N}, -1, 1)$  @ ddpg.explore ddpg.greedy noise.add
  + Every action spans ±1 inside the agent, so one $\sigma$ suits any units.
  > include warm-up
  * DDPG's paper has no warm-up; we take it from TD3's. Random actions fill the memory with variety before an untrained actor narrows it.
  > include env
  > include store
  > include due
    > include sample
    > include mask
    ! The paper's listing bootstraps from every next state. Nothing follows a termination, so we mask it; a time limit is not one.
    $a' \gets \mu'(s')$  @ ddpg.next-action
    $y \gets r + \gamma (1 - d) Q'(s', a')$  @ ddpg.target
    * Critics are stacked along a first axis, for TD3's sake. Here there is one, so `min` and `sum` over it change nothing.
    $L \gets \operatorname{mean} \tfrac12 (y - Q(s, a))^2$  @ ddpg.critic losses.squared
    ! We add the ½, so that the gradient is the error itself. We leave out the paper's weight decay, as the authors of TD3 do.
    Step the critic down $L$  @ ddpg.descend
      > include adam
      ! The paper's actor has a tenth of its critic's step size. We use one for both, which leaves less to tune.
    Step the actor up $\operatorname{mean} Q(s, \mu(s))$  @ ddpg.actor
    * Differentiating through the critic gives the paper's product $\nabla_a Q \, \nabla \mu$ by the chain rule.
    $Q' \gets \tau Q + (1 - \tau) Q'$ and $\mu' \gets \tau \mu + (1 - \tau) \mu'$, weight by weight  @ ddpg.track
