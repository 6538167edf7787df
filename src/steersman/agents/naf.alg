title: NAF
chapter: Steering in few shots
order: 140
learns: off-policy
idea: Make Q a parabola in the action, so that its top is known without a search.
choose: when each state has one best action and steps are dear, as in correcting a beam's orbit.
paper: Gu et al. 2016, Continuous Deep Q-Learning with Model-based Acceleration, Algorithm 1, arXiv:1603.00748
symbol: Q = self.quadratics QuadraticNetwork in naf | the network: the return expected after an action
symbol: V = value next_value in naf | the height of the parabola: the value of the state
symbol: \mu = self.mean self.exploit in naf | the place of its top: the best action
symbol: L = diagonal below in naf | a triangular matrix that sets its curvature
symbol: \theta = state.online.params state.online online in naf, params in naf optimizer | the weights that learn
symbol: \theta' = state.target.params state.target target in naf | a slow copy of them
symbol: \mathcal{N} = noise in naf noise | the noise that explores
symbol: \sigma = sigma in noise | the size of that noise
symbol: y = y in naf | the target: what $Q(s, a)$ should have been
symbol: \delta = errors in naf | the error: the target less the prediction
symbol: J = mean_cost in naf | the mean cost of the batch
symbol: \tau = tau in naf | the share of the weights that moves into the slow copy
---
[DDPG](ddpg.html) needs an actor to find the best action. Normalized advantage functions (NAF) need none: one network
gives the height $V$, the top $\mu$ and the curvature of a parabola in the action. The best action is $\mu$, its value
is $V$, and plain Q-learning trains all three.

A parabola cannot describe two good actions with a bad one between them. Where it fits, as near the best setting of a
machine, the strong assumption saves many steps. On an accelerator each step is a **shot** of the beam, and dear.

This page is the paper's first, model-free half. Its second is [imagination](imagination.html).
---
Draw the weights $\theta$ of the network at random  @ naf.init
* Networks are stacked along a first axis, for the sake of NAF2's twins. With one network, `min`, `sum` and `mean` over that axis change nothing.
  It gives $V(s)$ and $\mu(s)$  @ naf.heads
  + tanh then keeps $\mu$ within the bounds of the action, which span ±1 inside the agent.
    Add a linear function of $s$ to $\mu$, before the tanh  @ naf.linear
    ? linear_path=true
    + The best correction of an orbit is nearly linear in it, and a linear map learns that in far fewer shots. The `steering` preset turns this on.
  and a lower-triangular $L(s)$ with a positive diagonal  @ naf.curvature
  ! The paper exponentiates the diagonal and leaves the rest free. We bound both by tanh, so that a few wild shots cannot make $Q$ arbitrarily steep.
  $Q(s, a) = V(s) - \tfrac12 \| L(s)^{\top} (a - \mu(s)) \|^2$  @ naf.advantage
  * This is the paper's quadratic form with $P = L L^{\top}$, without building either matrix.
$\theta' \gets \theta$  @ naf.init-target
> include memory
> include steps
    $\mathcal{N} \gets 0$  @ naf.reset-noise
    * This matters only with `exploration_noise="ou"`, where the noise has a memory.
  > include scale
  Draw Gaussian noise $\mathcal{N}$ of size $\sigma$  @ noise.draw noise.schedule
  ! The paper correlates its noise in time, and can shape it by the curvature. Ours is independent, unless `exploration_noise="ou"`, and shrinks from episode to episode, since a machine should be shaken less as it is learnt.
  $a \gets \operatorname{clip}(\mu(s; \theta) + \mathcal{N}, -1, 1)$  @ naf.explore naf.greedy noise.add
  > include warm-up
  + `warmup_steps` can fill the memory with variety first. By default there are none, since every shot counts.
  > include env
  > include store
  > include due
  * The paper's $I$ updates after each step are `updates_per_step`.
    > include sample
    > include mask
    ! The paper's listing bootstraps from every next state. Nothing follows a termination, so we mask it; a time limit or a lost beam is not one.
    $y \gets r + \gamma (1 - d) V(s'; \theta')$  @ naf.target naf.next-value
    $\delta \gets y - Q(s, a; \theta)$  @ naf.error
    $J \gets \operatorname{mean} h(\delta)$  @ naf.loss
      where $h(\delta) = \tfrac12 \delta^2$ if $|\delta| \le 1$, else $|\delta| - \tfrac12$  @ losses.huber
      ! The paper squares the error. Huber's loss limits the pull of one wild shot; `loss="squared"` restores the square.
    Step $\theta$ down $J$  @ naf.descend
      > include adam
    $\theta' \gets \tau \theta + (1 - \tau) \theta'$  @ naf.track
