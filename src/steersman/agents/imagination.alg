title: Imagination
chapter: Steering in few shots
order: 175
agent: per-naf2
options: imagination=true
curve: imagination
learns: off-policy
idea: Fit a linear model to the shots, and let NAF practise in it.
choose: to steer a beam in the fewest shots with a policy that you can keep. Set `imagination=true` on a NAF agent, as the presets `steering` and `beamline` do.
paper: Gu et al. 2016, Continuous Deep Q-Learning with Model-based Acceleration, Algorithm 2, arXiv:1603.00748
symbol: R = motion.matrix self.motion.matrix in linear_world | the fitted response matrix: the change of each reading per full action
symbol: D = motion.doubt self.motion.doubt in linear_world, doubt in regression | the doubt: $D^2$ is the covariance of each row of $R$
symbol: \rho = FittedReward self.reward in linear_world | the fitted reward
symbol: \mu = mean in imagination | the best action, by NAF's network
symbol: \Delta = aside in imagination | how far an imagined action lies from $\mu$
symbol: \mathcal{N} = noise in imagination | Gaussian noise
---
A shot tells [NAF](naf.html) one number, its reward. Yet it also shows how every monitor has moved, and on a beamline
that is nearly linear in the action. A few shots therefore fix a model in which NAF can take thousands of **imagined**
ones for nothing.

A wrong model would teach a wrong policy. So the model is held against the real shots at every step, and counts only
while it predicts them. The rows below are what imagination adds to [PER-NAF2](per-naf2.html).
---
for each step, with $\mu$ and the noise $\mathcal{N}$ of NAF:  @ naf.explore
  if the model is trusted: keep most of $\mathcal{N}$ to the directions in doubt  @ imagination.probe
  ! The paper sometimes lets an iLQG controller act. Here the network always does, and the model only aims its noise.
  > include env
  > include store
  Fit $s' - s \approx R a$ to the last 200 shots, with its doubt $D$  @ imagination.refit linear_world.motion regression.fit regression.doubt
  ! The paper fits a linear model for each time step, once a batch of episodes is full. A beamline has no clock, so one model serves, and it is fitted after every shot. [Response](response.html) uses the same regression.
  Fit each knob's range to what corrections need  @ linear_world.needed imagination.settle scaling.stride
  + A knob that may move ten times further than it must would leave the network working in a tenth of its range.
  Set aside the shots that ended an episode badly  @ linear_world.lost linear_world.blind
  * A lost beam may be fined, and the monitors behind it read 0.
  Fit the reward, $r \approx \rho(s', a)$  @ linear_world.reward fitted_reward.features fitted_reward.fit
  ! The paper's model is of the dynamics alone. We fit the reward too, so that any environment will do.
    Take the root of a fit to its square instead, if that is far better  @ fitted_reward.root
    * That is so for a distance from a golden orbit, or one with weights.
    Beyond the largest orbit seen, let it only fall  @ fitted_reward.far
  Note the lowest $\rho$ at which an episode has terminated  @ linear_world.goal
  Trust the model if it explains three quarters of what the recent shots did, to $s$ and to $r$, and their ends  @ linear_world.trust
  ! The paper switches imagination off after a set number of episodes. Ours is off for as long as the model is wrong. After 200 shots, one that has failed must explain seven eighths to count again.
  for each update, of which a new and trusted model gets many more:  @ imagination.early replay.due
    Draw states $s$ from $\mathcal{D}$, and shift them at random  @ imagination.starts
    * The first shots show only a few orbits, and the policy has to serve all.
    Find a better action than $\mu$ in the model, by one Newton step with a line search  @ linear_world.advice
    $\Delta \gets$ the way from $\mu$ to there, plus $\mathcal{N}$; imagine both $a = \mu \pm \Delta$  @ imagination.aside
    ! The paper imagines with the exploring policy. With many knobs, a random action seldom points uphill, and $Q$ learns little about where its top lies.
    $s' \gets s + R a$, with $d = 1$ if $\rho$ has reached that lowest value  @ imagination.step linear_world.move linear_world.end
    ! The paper's rollouts last several steps. One is enough where a good shot is good at once.
    $r \gets \rho(s', a)$, as if each reading had the noise $\| D a \|$ too  @ linear_world.blur
    * That makes the policy wary of moves that have hardly been tried. A small price on every move keeps it from driving knobs that cancel.
    Update NAF on real transitions and as many imagined ones; without trust, on the real ones alone  @ imagination.join naf.descend
