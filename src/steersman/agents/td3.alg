title: TD3
parent: ddpg
order: 120
idea: DDPG with three guards against a critic that overrates actions.
choose: for continuous control with a deterministic policy.
paper: Fujimoto, van Hoof and Meger 2018, Addressing Function Approximation Error in Actor-Critic Methods, Algorithm 1, arXiv:1802.09477
symbol: \tilde{\sigma} = target_noise in ddpg | the size of the target's noise
symbol: \epsilon = epsilon in ddpg | the noise on the target's action
symbol: c = target_noise_clip in ddpg | the limit of the target's noise
symbol: D = policy_delay in ddpg | updates of the critics per update of the actor; the paper's $d$
---
[DDPG](ddpg.html)'s actor seeks out the critic's highest values, and so finds its errors too. The targets then copy
those errors, and they grow.

TD3 trains **twin critics** and believes the lower. It **smooths the target** with noise on the action, so that a
narrow false peak counts for little. And it **delays the actor**, so that the critics settle before it follows them.
---
> replace ddpg.init
Draw the weights of two critics $Q_1$, $Q_2$ and the actor $\mu$ at random  @ ddpg.init
+ As in DDPG, the last layers start with tiny weights, so the first actions and values are near 0.
> replace noise.ou
> after ddpg.next-action
$a' \gets \operatorname{clip}(a' + \operatorname{clip}(\epsilon, -c, c), -1, 1)$, for Gaussian $\epsilon$ of size $\tilde{\sigma}$  @ ddpg.smooth
* The outer clip is in the paper's appendix, not its listing. It keeps the critics from being asked about actions that cannot be taken.
> replace ddpg.target
$y \gets r + \gamma (1 - d) \min_i {Q'}_i(s', a')$  @ ddpg.target
> replace ddpg.critic
$L \gets \operatorname{mean} \sum_i \tfrac12 (y - Q_i(s, a))^2$  @ ddpg.critic losses.squared
! The paper has a loss for each critic, without the ½. They share no weights, so one step on the sum trains both.
> replace optimizer.adam
> include adam
> replace ddpg.actor
every $D$ updates:  @ ddpg.delay
  Step the actor up $\operatorname{mean} Q_1(s, \mu(s))$  @ ddpg.actor
> replace ddpg.track
  $Q' \gets \tau Q + (1 - \tau) Q'$ and $\mu' \gets \tau \mu + (1 - \tau) \mu'$, weight by weight  @ ddpg.track
