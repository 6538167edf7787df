title: DrQ
parent: dqn
chapter: Learning from few steps
order: 103
idea: Never learn from the very same image twice.
choose: for images, when steps are few. `augment` adds the idea to any agent with replay.
paper: Kostrikov, Yarats and Fergus 2020, Image Augmentation Is All You Need: Regularizing Deep Reinforcement Learning from Pixels, arXiv:2004.13649
symbol: v = state_value in returns | the state's value
symbol: A = outputs in returns | each action's advantage
symbol: n = n_step in replay | steps of real reward in each target
symbol: R = total in windows, reward in replay.sample dqn | the discounted sum of those rewards
symbol: g = noise in augmentation | the draw that sets an image's brightness
---
With few steps and many updates, a network learns its images by heart. But an image that is moved by a few pixels is
worth just as much, and data-regularised Q-learning shows the network a new such variant each time.

The rest is [DQN](dqn.html) with three of [Rainbow](rainbow.html)'s parts: double Q-learning, a dueling head and targets
of 10 steps. The target network is copied at every step, so it hardly lags.
---
> after dqn.init
  Dueling: $Q(s, a) = v(s) + A(s, a) - \operatorname{mean}_{a} A(s, a)$  @ returns.dueling
> replace replay.due
after every step:  @ replay.due
> replace windows.discount
> include multi-step
> before dqn.best
> include augment
! The paper can also average the target and the loss over several variants of each image. We take one, as it does on Atari.
> replace dqn.best
Double: $a^* \gets \operatorname{argmax}_{a'} Q(s', a'; \theta)$, by the online weights  @ dqn.double
> replace dqn.next
$y \gets R + \gamma^k (1 - d) Q(s', a^*; \theta^-)$  @ dqn.next dqn.target
