title: SAC
chapter: Continuous actions
order: 130
learns: off-policy
idea: Reward the actor for staying random, at a price that tunes itself.
choose: as the first try for continuous control, when you can afford some thousands of steps.
paper: Haarnoja et al. 2018, Soft Actor-Critic Algorithms and Applications, Algorithm 1, arXiv:1812.05905
symbol: Q = self.q state.critic critic in sac crossq | the twin critics: the return expected after an action, entropy included
symbol: \bar{Q} = state.critic_target critic_target in sac | slow copies of the critics
symbol: \pi = self.pi self.policy state.actor actor in sac crossq | the actor: a Gaussian, squashed by tanh
symbol: \alpha = alpha log_temperature state.log_temperature log_alpha in sac crossq | the temperature: what entropy is worth in reward
symbol: u = raw in distributions.squashed_sample | the Gaussian sample, before tanh
symbol: H = entropy in sac crossq | the actor's entropy: the mean of $-\ln \pi$
symbol: \bar{H} = target_entropy in sac | the entropy to keep; the option is per dimension of the action
symbol: y = y in sac crossq | the target: what $Q(s, a)$ should have been
symbol: \tau = tau in sac | the share of the weights that moves into the slow copies
---
SAC maximises the reward plus $\alpha$ times the policy's entropy. The actor stays random wherever that costs little,
so it explores by itself and needs no added noise. Like [TD3](td3.html), it believes the lower of two critics.

The right $\alpha$ depends on the task and changes as it is learnt, so it is learnt too: it rises when the policy is
less random than a target, and falls when it is more.
---
Draw the weights of two critics $Q_1$, $Q_2$ and the actor $\pi$ at random  @ sac.init sac.init-temperature
+ $\alpha$ starts at 0.01, not at the usual 1, because our rewards are scaled so that a whole return is about 1. As in [DDPG](ddpg.html), the last layers start with tiny weights, so the first values are near 0.
$\bar{Q}_i \gets Q_i$  @ sac.init-targets
> include memory
> include steps
  > include scale
  Draw $a \sim \pi(\cdot \mid s)$  @ sac.explore
  + The logarithm of the Gaussian's spread is clipped to $[-20, 2]$, so that the spread neither vanishes nor overflows.
  > include warm-up
  + Random actions fill the memory with variety before the first update.
  > include env
  > include store
  > include due
    > include sample
    > include mask
    + Nothing follows a termination, so we mask it. A time limit is not one.
    Draw $a' \sim \pi(\cdot \mid s')$  @ sac.next sac.outlook
    * With discrete actions nothing is drawn, here or for the actor: `outlook` sums over them all (Christodoulou 2019).
      as $\tanh u$, where $u$ is the mean plus the spread times a standard Gaussian  @ distributions.squash
      * The randomness is an input, so gradients flow through the action into the actor.
      $\ln \pi = \ln \mathcal{N}(u) - \sum \ln(1 - \tanh^2 u)$  @ distributions.squash-density
      + The last term is written so that it stays finite where tanh rounds to ±1.
    $y \gets r + \gamma (1 - d) (\min_i \bar{Q}_i(s', a') - \alpha \ln \pi(a' \mid s'))$  @ sac.target
    $L \gets \operatorname{mean} \sum_i \tfrac12 (y - Q_i(s, a))^2$  @ sac.critic losses.squared
    Step both critics down $L$  @ sac.descend
      > include adam
    Step the actor down $\operatorname{mean}(\alpha \ln \pi(a \mid s) - \min_i Q_i(s, a))$, for new $a \sim \pi$  @ sac.actor
    * `self.seen` gives $s$ as it is, unless `share_encoder` is set. Then the actor sees an image through the critics' convolutions, and cannot change them.
    Step $\ln \alpha$ down $(H - \bar{H}) \ln \alpha$  @ sac.tune sac.temperature
    ! The paper steps $\alpha$ down $(H - \bar{H}) \alpha$. The logarithm moves in the same direction and keeps $\alpha$ positive.
    $\bar{Q}_i \gets \tau Q_i + (1 - \tau) \bar{Q}_i$, weight by weight  @ sac.track
