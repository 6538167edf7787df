title: Rainbow
parent: c51
against: dqn
order: 100
idea: Six improvements to DQN that work well together.
choose: for hard tasks, like the Atari games of its paper. Each update costs more than DQN's.
paper: Hessel et al. 2018, Rainbow: Combining Improvements in Deep Reinforcement Learning, arXiv:1710.02298
paper: van Hasselt, Guez and Silver 2016, Deep Reinforcement Learning with Double Q-learning, arXiv:1509.06461
paper: Wang et al. 2016, Dueling Network Architectures for Deep Reinforcement Learning, arXiv:1511.06581
paper: Fortunato et al. 2018, Noisy Networks for Exploration, arXiv:1706.10295
symbol: v = state_value in returns | the logits that all actions share
symbol: A = outputs in returns | each action's own logits: its advantage
symbol: \xi = noise before after in layers | the noise on a layer's inputs and outputs
symbol: n = n_step in replay | steps of real reward in each target
symbol: R = total in windows, reward in replay.sample c51 losses | the discounted sum of those rewards
---
Rainbow predicts **distributions** like [C51](c51.html) and replays by [**priority**](prioritized-replay.html).
**Double** Q-learning lets one network pick the next action and another value it, so that lucky errors are not
maximised. A **dueling** head learns the state's value once, for all actions. **Multi-step** returns carry rewards back
faster, and **noisy** layers learn where to explore.

Here it is C51 with five options set, and each can be turned off: `double`, `dueling`, `noisy`, `prioritized` and
`n_step`.
---
> after c51.predict
Dueling: the logits are $v(s) + A(s, a) - \operatorname{mean}_{a} A(s, a)$  @ returns.dueling
! The paper gives each of the two streams a hidden layer of its own. Ours share all hidden layers, as Dopamine's do, which is cheaper.
Noisy: each layer's weights are $W = \mu + \sigma \odot (\xi_{\text{out}} \xi_{\text{in}}^{\top})$  @ layers.noisy
* Scaling the inputs and the outputs gives the same result without building that matrix. The biases are noisy likewise.
  with $\xi = \operatorname{sign}(g) \sqrt{|g|}$ for new Gaussian $g$ at each call  @ layers.noise
> replace greedy.epsilon
> replace dqn.explore
$a \gets \operatorname{argmax}_{a} Q(s, a; \theta)$; the noisy weights explore  @ dqn.greedy
> replace learner.store
> include store-prioritized
> replace replay.uniform
> include sample-prioritized
! The paper starts $\beta$ at 0.4. We keep the 0.5 that all our agents share; `priority_beta` sets it.
> replace windows.discount
> include multi-step
> replace dqn.best
Double: $a^* \gets \operatorname{argmax}_{a'} Q(s', a'; \theta)$, by the online weights  @ dqn.double dqn.argmax
> replace losses.shift
$\hat{z}_j \gets R + \gamma^k (1 - d) z_j$  @ losses.shift
> replace dqn.loss
$L \gets$ the mean of $w \ell$ over the batch  @ dqn.loss dqn.costs
> replace optimizer.adam
> after dqn.descend
  > include adam
Set each priority $p$ to the divergence $\ell + \sum_i m_i \ln m_i$  @ c51.divergence replay.reprioritize priorities.priority
* This is the paper's Kullback-Leibler divergence. Unlike the cross-entropy, it is 0 when the prediction is right.
