title: DQN
chapter: Q-learning
order: 50
learns: off-policy
idea: Learn what each action is worth from remembered steps, and take the best.
choose: for a few discrete actions, when each step should be used many times.
paper: Mnih et al. 2013, Playing Atari with Deep Reinforcement Learning, arXiv:1312.5602
paper: Mnih et al. 2015, Human-level control through deep reinforcement learning, Algorithm 1, doi:10.1038/nature14236
symbol: Q = self.q self.predict in dqn | the network: the return expected after each action
symbol: \theta = state.online.params state.online online in dqn, params in dqn optimizer spr | the weights that learn, or online weights
symbol: \theta^- = state.target.params state.target copied in dqn | the target network: a frozen copy of $\theta$
symbol: \epsilon = chance_of_random in dqn greedy, epsilon in greedy | the chance of a random action; the option is its last value
symbol: a^* = best in dqn | the best action in the next state
symbol: y = y in dqn | the target: what $Q(s, a)$ should have been
symbol: \delta = error in dqn.cost losses | the error: the target less the prediction
symbol: \ell = cost costs in dqn c51 iqn qr_dqn | the cost of one transition
symbol: L = mean_cost in dqn | the mean cost of the batch
symbol: C = target_period in dqn | steps between copies into the target network
---
A network predicts $Q(s, a)$: the discounted sum of the rewards to come, if we take action $a$ now and act well
afterwards. A true $Q$ equals the next reward plus the discounted best $Q$ of the next state, on average. DQN makes
that so by regression.

Two things keep the regression steady. It draws old steps at random from a **replay memory**, so that a batch is not
one stretch of one episode. And since 2015 it takes its targets from a **frozen copy** of the network, so that they do
not move with every update.
---
> include memory
Draw the weights $\theta$ of the network $Q$ at random  @ dqn.init
* Read `jnp` as NumPy. The network holds no weights itself: they are handed to it, as `params`, at each call. Whatever draws at random is handed a `key`.
$\theta^- \gets \theta$ (since 2015)  @ dqn.init-target
> include steps
  > include scale
  ! DQN's papers stack the last four images of a game and clip its rewards to ±1; `frame_stack` and `clip_rewards` do that. Clipping can change the best policy, so we divide instead, by enough that no return met so far exceeds ±5.
  Lower $\epsilon$ from 1, in a straight line  @ greedy.epsilon
  $a \gets \operatorname{argmax}_{a} Q(s, a; \theta)$, or with chance $\epsilon$ a random action  @ dqn.explore dqn.greedy
  > include warm-up
  * Like the 2015 experiments, we fill the memory with `warmup_steps` random steps before learning.
  > include env
  > include store
  > include due
  ! The listing updates at every step. Like the 2015 experiments, we update at every fourth, which costs less.
  * `fori_loop` is a compiled `for` loop. Its body, `learn`, runs the rows below.
    if $C$ more steps have passed: $\theta^- \gets \theta$ (since 2015)  @ dqn.refresh dqn.copy
    ! The paper copies after an update and we before the next. The weights do not change in between. `when` is a compiled `if`.
    > include sample
    > include mask
    + A time limit is not a termination. The task would have gone on, so $d = 0$ and the value of $s'$ still counts.
    $a^* \gets \operatorname{argmax}_{a'} Q(s', a'; \theta^-)$  @ dqn.best dqn.argmax
    * The paper's maximum, in two steps: find the best action, then look up its value. The 2013 version uses $\theta$ for both.
    $y \gets r + \gamma (1 - d) Q(s', a^*; \theta^-)$  @ dqn.next dqn.target
    * `following` is the prediction for the next state. In DQN a prediction is one number, which `self.mean` returns as it is. The variants predict a whole distribution.
    $\delta \gets y - Q(s, a; \theta)$  @ dqn.taken dqn.error
    $\ell \gets \tfrac12 \delta^2$ if $|\delta| \le 1$, else $|\delta| - \tfrac12$  @ dqn.cost losses.huber
    * This is Huber's loss, whose gradient is the clipped error of 2015. `loss="squared"` gives the squared error of 2013, halved.
    $L \gets$ the mean of $\ell$ over the batch  @ dqn.loss dqn.costs
    * `jax.vmap` applies a function of one transition to each in the batch. Without priorities, every `weight` is 1.
    Step $\theta$ down $L$, holding the target fixed  @ dqn.descend
    * Only `params`, the argument of `loss`, is differentiated. The target does not depend on it.
      > include adam
      ! DQN's papers use RMSProp. We use Adam, as the papers of its variants from C51 on do.
