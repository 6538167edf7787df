title: OTRainbow
parent: c51
against: rainbow
chapter: Learning from few steps
order: 102
idea: Make up for few steps with many updates.
choose: as a second baseline for Atari 100k. It costs eight updates a step.
paper: Kielak 2020, Importance of using appropriate baselines for evaluation of data-efficiency in deep reinforcement learning for Atari, arXiv:2003.10181
symbol: n = n_step in replay | steps of real reward in each target
symbol: R = total in windows, reward in replay.sample c51 losses | the discounted sum of those rewards
---
Overtrained Rainbow updates 32 times as often as [Rainbow](rainbow.html). As in Dopamine, it keeps three of Rainbow's
parts: the distributions of [C51](c51.html), [priorities](prioritized-replay.html), and targets of 3 steps.
---
> replace learner.store
> include store-prioritized
> replace replay.due
eight times after every step:  @ replay.due
> replace replay.uniform
> include sample-prioritized
> replace windows.discount
> include multi-step
> replace losses.shift
$\hat{z}_j \gets R + \gamma^k (1 - d) z_j$  @ losses.shift
> replace dqn.loss
$L \gets$ the mean of $w \ell$ over the batch  @ dqn.loss dqn.costs
> replace optimizer.adam
> after dqn.descend
  > include adam
Set each priority $p$ to the divergence $\ell + \sum_i m_i \ln m_i$  @ c51.divergence replay.reprioritize priorities.priority
