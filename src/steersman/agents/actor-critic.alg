title: One-step actor-critic
chapter: Policy gradients
order: 20
learns: on-policy
idea: Judge each action at once, by a critic's guess of what will follow.
choose: to see bootstrapping at its simplest. One sample per update is noisy, so A2C or PPO usually do better.
paper: Witten 1977, An adaptive optimal controller for discrete-time Markov environments, Information and Control 34
paper: Sutton and Barto 2018, Reinforcement Learning: An Introduction, 2nd edition, section 13.5
symbol: \theta = state.actor actor in actor_critic policy_gradient | the weights of the policy, or actor
symbol: w = state.critic critic in actor_critic policy_gradient | the weights of the critic
symbol: \pi = self.pi in actor_critic policy_gradient | the policy: the chance of each action in a state
symbol: \hat{v} = self.v values in actor_critic policy_gradient | the critic: the return expected from a state
symbol: \delta = delta in actor_critic | the temporal-difference (TD) error: how much better the step went than expected
symbol: I = carry in policy_gradient, batch.extras in actor_critic | $\gamma^t$, the weight of step $t$
---
[REINFORCE](reinforce.html) must wait for the end of an episode to know a return. Here the critic guesses it after
one step, as $r + \gamma \hat{v}(s')$. Learning a guess from a guess is called bootstrapping: it is biased while the
critic is wrong, but much less noisy, and it learns while the episode runs.

One number, the error $\delta$, teaches both networks. The critic corrects its guess by it, and the actor makes the
action more likely if it is positive.
---
Draw the actor's weights $\theta$ and the critic's $w$ at random  @ policy_gradient.init
> include steps
    $I \gets 1$  @ policy_gradient.first-weight
  > include scale
  > include policy
    > include softmax
  > include env
  > include record
  $\delta \gets r + \gamma (1 - d) \hat{v}(s'; w) - \hat{v}(s; w)$  @ actor_critic.delta policy_gradient.td-error
  $L_w \gets \tfrac12 \delta^2$, with only $\hat{v}(s; w)$ free to move  @ actor_critic.critic losses.squared
  * `values + delta` is the target. It was computed outside the loss, so it is a constant, and a step goes along $\delta \nabla \hat{v}$ as in the book.
  $L_{\theta} \gets -I \delta \ln \pi(a \mid s; \theta)$  @ actor_critic.actor
  * $I$ makes late steps count for little: with $\gamma = 0.99$, step 500 counts under 1%. A2C and PPO leave it out.
  Step $w$ down $L_w$, and $\theta$ down $L_{\theta}$  @ actor_critic.descend policy_gradient.descend
    > include adam
    ! The book takes plain gradient steps. Adam needs far less tuning of the two step sizes.
  $I \gets \gamma I$  @ policy_gradient.weight
  * `act` does this early. It hands the present $I$ to the update as `extras`, and the next one to the next step as `carry`.
  $s \gets s'$  @ none: both loops hand `next_obs` to the next step as its `obs`.
