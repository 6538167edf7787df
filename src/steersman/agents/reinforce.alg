title: REINFORCE with baseline
chapter: Policy gradients
order: 10
learns: on-policy
idea: Play an episode, then make the actions that did better than expected more likely.
choose: to learn how policy gradients work. For results, use PPO.
paper: Williams 1992, Simple statistical gradient-following algorithms for connectionist reinforcement learning, doi:10.1007/BF00992696
paper: Sutton and Barto 2018, Reinforcement Learning: An Introduction, 2nd edition, section 13.4
symbol: \theta = state.actor actor in reinforce policy_gradient | the weights of the policy
symbol: w = state.critic critic in reinforce policy_gradient | the weights of the baseline
symbol: \pi = self.pi in reinforce policy_gradient | the policy: the chance of each action in a state
symbol: \hat{v} = self.v values in reinforce policy_gradient | the baseline: the return expected from a state
symbol: G = returns in reinforce | the discounted sum of the rewards from a step on
symbol: \delta = delta in reinforce | how far the return beat the baseline
symbol: I = carry in policy_gradient, batch.extras in reinforce | $\gamma^t$, the weight of step $t$
---
A network gives the chance $\pi(a \mid s)$ of each action. Nobody tells it which action was right, but after an
episode it knows the return $G$ that followed each one. Moving along $G \nabla \ln \pi(a \mid s)$ raises the expected
return, on average.

That average is very noisy. A second network learns the usual return $\hat{v}(s)$, and the policy follows only the
surprise $G - \hat{v}(s)$. This baseline does not depend on the action, so it removes noise without adding bias.
---
Draw the policy's weights $\theta$ and the baseline's $w$ at random  @ policy_gradient.init
> include steps
    $I \gets 1$  @ policy_gradient.first-weight
  > include scale
  > include policy
  * JAX keeps no hidden random state: whatever draws at random is handed a `key`.
    > include softmax
  Keep $I$ with this step, then $I \gets \gamma I$  @ policy_gradient.weight
  > include env
  > include record
  if the episode has ended, then for all its steps at once:  @ rollouts.episode
  ! The book moves the weights after each step of the episode in turn. We add up the gradients and move once, which suits Adam and is far faster. An episode longer than `rollout_steps` is learnt from in pieces, since compiled arrays have a fixed size.
    $G \gets r_t + \gamma r_{t+1} + \gamma^2 r_{t+2} + \dots$ and $\delta \gets G - \hat{v}(s; w)$  @ reinforce.delta reinforce.return
    ! We reach the same $\delta$ by summing discounted one-step errors, in which all the later values cancel. Where a time limit cuts the episode, $\hat{v}$ of the last state is left over and stands in for the missing rewards.
    $L_w \gets \sum \tfrac12 (G - \hat{v}(s; w))^2$  @ reinforce.critic losses.squared
    * A step down this loss is the book's step along $\delta \nabla \hat{v}$. `batch.valid` masks the rows that pad the episode.
    $L_{\theta} \gets -\sum I \delta \ln \pi(a \mid s; \theta)$  @ reinforce.actor
    * A step down this one goes along $\gamma^t \delta \nabla \ln \pi$. Only `params` is differentiated, so $\delta$ is a constant.
    Step $w$ down $L_w$, and $\theta$ down $L_{\theta}$  @ reinforce.descend policy_gradient.descend
      > include adam
      ! The book takes plain gradient steps. Adam needs far less tuning of the two step sizes.
