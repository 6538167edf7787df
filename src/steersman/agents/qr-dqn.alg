title: QR-DQN
parent: dqn
order: 70
idea: Learn the return's quantiles, so that no range need be fixed beforehand.
choose: in place of C51 when no fixed grid suits the returns.
paper: Dabney, Rowland, Bellemare and Munos 2018, Distributional Reinforcement Learning with Quantile Regression, Algorithm 1, arXiv:1710.10044
symbol: z = prediction following in qr_dqn dqn, quantiles in losses | the predicted quantiles: the paper's $\theta_i$
symbol: N = atoms count in qr_dqn | the number of quantiles
symbol: \tau = levels in losses, midpoints in qr_dqn | a quantile's level: the chance that the return falls below it
symbol: y = targets in qr_dqn losses | the quantiles of the next state, after the reward and the discount
symbol: \kappa = kappa in qr_dqn losses | errors beyond this cost linearly
---
[C51](c51.html) fixes the returns and learns their chances. QR-DQN fixes the chances, at $1/N$ each, and learns the
returns. Nothing needs to be put back on a grid.

A lopsided loss finds each quantile. If guessing too low costs nine times as much as guessing too high, the best guess
is the value that the return stays below nine times in ten.
---
> before dqn.init
Fix $N$ levels $\tau_i = (i + \tfrac12) / N$, from $i = 0$  @ qr_dqn.levels
! The paper has 200 for Atari. The loss costs $N^2$, so our default for small tasks is 32.
> after dqn.init
  It gives a quantile $z_i(s, a)$ for each, and $Q(s, a) = \operatorname{mean}_i z_i(s, a)$  @ qr_dqn.predict qr_dqn.mean
> replace dqn.next
$y_j \gets r + \gamma (1 - d) z_j(s', a^*; \theta^-)$  @ dqn.next qr_dqn.target
> replace dqn.taken
$\delta_{ij} \gets y_j - z_i(s, a; \theta)$, for every pair  @ dqn.taken losses.pairs
> replace dqn.cost
$\ell \gets \sum_i \operatorname{mean}_j |\tau_i - [\delta_{ij} < 0]| \, h_{\kappa}(\delta_{ij})$  @ qr_dqn.cost losses.tilt
* The square bracket is 1 if the prediction is too high, and else 0.
  where $h_0(\delta) = |\delta|$, and any other $h_{\kappa}$ is Huber's loss: quadratic within $\pm \kappa$, linear beyond  @ losses.size losses.huber
  * Only the linear part seeks true quantiles; the quadratic part draws them towards the mean. So our default is $\kappa = 0$, the paper's QR-DQN-0. The `atari` preset has its $\kappa = 1$.
