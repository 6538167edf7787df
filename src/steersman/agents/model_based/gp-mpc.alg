title: GP-MPC
chapter: Steering with a model
order: 230
learns: a model
idea: Fit a Gaussian process to every shot so far, and plan the next few in it.
choose: when only a reward tells good from bad, the knobs are few, and you have about a hundred shots.
paper: Hirlaender et al. 2023, on model-predictive control at AWAKE, IPAC'23, THPL038
symbol: \hat{s} = next_obs in gp_mpc.imagine | the next state, as the model predicts it
symbol: k = closeness in processes | a kernel: how much two shots have to do with each other
symbol: \mu = mean in gp_mpc.imagine | the reward that the model expects
symbol: \sigma = doubt in gp_mpc | how unsure it is of that
symbol: \kappa = optimism in gp_mpc | how much doubt attracts
symbol: c = effort in gp_mpc | the cost of moving
symbol: \ell = logs in gp_mpc processes | the logarithms of the length scales, the size and the noise of the reward's kernel
---
A Gaussian process predicts from a handful of shots, and knows where it is guessing. Model-predictive control needs no
policy: at each step it searches the model for the best plan, takes that plan's first action, and plans again.

There are two processes here. One predicts where an action leads, and the other what it pays to be there. The agent
sees only observations, actions and rewards. The idea is the paper's; the models and the search are our own. Terminations
are not modelled, so the reward must be highest at the goal.
---
> include steps
  for the first few shots: take a random action  @ gp_mpc.warm-up
  else, for four rounds, starting from plans that stand still:  @ gp_mpc.rounds
    Draw plans around the best guess so far  @ gp_mpc.draw
    * Half of the noise is shared by a plan's steps, so that plans go somewhere. This search is the cross-entropy method.
    Imagine each, step by step: $\hat{s}$, then the reward's $\mu$ and $\sigma$ there  @ gp_mpc.imagine
    * Only the mean of $\hat{s}$ is carried on, and it is kept within the bounds of the observations.
      Count the reward as $\mu + \kappa \sigma$  @ gp_mpc.optimism
      * This is what explores. Evaluation leaves it out.
      less a fine, where $\hat{s}$ comes near a machine's constraint  @ gp_mpc.margins
      less $c \operatorname{mean} a^2$  @ gp_mpc.effort
    Take the mean and spread of the eight best plans as the next guess  @ gp_mpc.elite
  $a \gets$ the first action of that mean  @ gp_mpc.first
  > include env
  Keep the shot, in place of the oldest if the memory is full  @ shots.add
  Fit a process to the change of each component of $s$  @ processes.dynamics
    with a $k$ that is linear in $a$, or one that is smooth in $s$ and $a$  @ processes.kernels
    whichever makes the shots more likely, with the likeliest noise  @ processes.choose
  Predict each shot's $\hat{s}$ from all the others  @ processes.left-out
  * The reward is learnt from these, not from the true next states. It then leans only on what can be predicted. A measured intensity explains the reward perfectly, but is of no use in a plan.
  Take three steps of Adam on $\ell$, towards a likelier model of the rewards  @ gp_mpc.tune
  Fit that process to the rewards  @ processes.rewards
