title: IQN
parent: dqn
order: 80
idea: Give the network a level, and it answers with the return's quantile at that level.
choose: for the most flexible picture of the return, if you can afford the slower updates.
paper: Dabney, Ostrovski, Silver and Munos 2018, Implicit Quantile Networks for Distributional Reinforcement Learning, arXiv:1806.06923
symbol: Z = values prediction.values following.values in iqn | the predicted quantile at a level
symbol: \tau = levels in iqn.predict losses, prediction.levels in iqn | a quantile's level: the chance that the return falls below it
symbol: \psi = psi in iqn | the features of the state
symbol: \phi = phi in iqn | the features of a level
symbol: y = targets in iqn losses | samples of the next state's return, after the reward and the discount
symbol: \kappa = kappa in iqn losses | errors beyond this cost linearly
---
[QR-DQN](qr-dqn.html) has one output for each of a fixed set of levels. IQN makes the level $\tau$ an input, and draws
new levels for every prediction. One small network thus learns the whole quantile function, and the number of samples
trades noise against time.
---
> after dqn.init
  At each call it draws levels $\tau$ uniformly from $[0, 1]$  @ iqn.levels
  ! We draw 8 for a prediction or a target, which the paper finds enough for most of the gain, but 16 in place of its 32 to choose an action, which is cheaper. When the agent is only evaluated, they are evenly spaced, so that it always gives the same answer.
  $\phi(\tau) = \operatorname{ReLU}(\sum_k \cos(\pi k \tau) W_k + c)$  @ iqn.embed
  $Z_{\tau}(s, a) = f(\psi(s) \odot \phi(\tau))_a$  @ iqn.predict
  + The paper's $\psi$ is the convolutions of an Atari network. For vectors we take the layers before the last hidden one, and $f$ is the rest.
  $Q(s, a) = \operatorname{mean}_{\tau} Z_{\tau}(s, a)$  @ iqn.mean
  ! The paper can also distort the levels, to avoid or seek risk. We offer only its main, risk-neutral agent.
> replace dqn.next
$y_j \gets r + \gamma (1 - d) Z_{\tau_j}(s', a^*; \theta^-)$  @ dqn.next iqn.target
> replace dqn.taken
$\delta_{ij} \gets y_j - Z_{\tau_i}(s, a; \theta)$, with levels of its own  @ dqn.taken losses.pairs
> replace dqn.cost
$\ell \gets \sum_i \operatorname{mean}_j |\tau_i - [\delta_{ij} < 0]| \, h_{\kappa}(\delta_{ij}) / \kappa$  @ iqn.cost losses.tilt
* The square bracket is 1 if the prediction is too high, and else 0.
  where $h_{\kappa}$ is Huber's loss: quadratic within $\pm \kappa$, linear beyond  @ losses.size losses.huber
  ! The paper has $\kappa = 1$, whose quadratic part draws the quantiles towards the mean. Our default is the limit $\kappa \to 0$, where $h_{\kappa}(\delta) / \kappa = |\delta|$.
