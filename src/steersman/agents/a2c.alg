title: A2C
chapter: Policy gradients
order: 30
learns: on-policy
idea: Act for a few steps in several environments, then take one gradient step on them all.
choose: when steps are cheap and you can run many copies of the environment.
paper: Mnih et al. 2016, Asynchronous Methods for Deep Reinforcement Learning, Algorithm S3, arXiv:1602.01783
symbol: \theta = state.actor actor in a2c policy_gradient | the weights of the policy
symbol: \theta_v = state.critic critic in a2c policy_gradient | the weights of the critic
symbol: \pi = self.pi policy in a2c policy_gradient | the policy: the chance of each action in a state
symbol: V = self.v values in a2c policy_gradient | the critic: the return expected from a state
symbol: R = returns in a2c | the rewards to the end of the rollout, and the critic's guess of the rest
symbol: A = advantages advantage in a2c losses | the advantage: how far $R$ beat the critic's guess
symbol: t_{\text{max}} = rollout_steps in rollouts | steps between updates
symbol: H = entropy policy.entropy in a2c | the policy's entropy: how random it is
symbol: \beta = entropy_weight in a2c | the reward for entropy
---
Between the whole episodes of [REINFORCE](reinforce.html) and the single steps of
[actor-critic](actor-critic.html) lies the n-step return: a few real rewards, then the critic's guess.

The paper's A3C runs many threads, each of which updates shared weights whenever it is ready. A2C is its synchronous
form: `num_envs` copies of the environment step together and share one update. The rows follow A3C's listing, and say
which of its lines that makes needless.
---
Draw the policy's weights $\theta$ and the critic's $\theta_v$ at random  @ policy_gradient.init
! The paper's two networks typically share all but their last layers. Ours are separate, so the critic's loss cannot drown the policy's and needs no weight.
Before each rollout, set the gradients to zero  @ none: JAX returns a new gradient at each call, so nothing accumulates.
Copy the shared weights to this thread  @ none: only A3C needs this. Here all copies act on one set of weights.
> include steps
  > include scale
  > include policy
    > include softmax
  > include env
  > include record
  every $t_{\text{max}}$ steps, for all of them at once:  @ rollouts.rollout
  ! A3C also updates when an episode ends. Our rollouts run on into the next episode, so that all have one length.
    $R \gets (1 - d) V(s')$ at the last step of the rollout, or of an episode  @ a2c.bootstrap policy_gradient.td-error losses.gae-cut
    Going backwards, $R \gets r + \gamma R$ and $A \gets R - V(s)$  @ a2c.return losses.gae
    ! We sum discounted one-step errors, in which the values in between cancel, and add $V(s)$ back. With `gae_lambda` at its default of 1 this is the same $R$, and PPO shares the code.
    * `jax.lax.scan` is a compiled `for` loop that hands each result to the next round.
    $J \gets A \ln \pi(a \mid s; \theta)$, with $A$ held fixed  @ a2c.actor
    $L_{\pi} \gets -\operatorname{mean}(J + \beta H(\pi))$  @ a2c.entropy
    * The entropy is in the paper's text but not in its listing. It keeps the policy from settling too early.
    $L_V \gets \operatorname{mean} \tfrac12 (R - V(s; \theta_v))^2$  @ a2c.critic losses.squared
    ! The paper sums over the steps and has no ½. With means, the gradient's size does not grow with the rollout.
    Step $\theta$ down $L_{\pi}$, and $\theta_v$ down $L_V$  @ a2c.descend policy_gradient.descend
      > include adam
      ! The paper uses RMSProp, with statistics shared among its threads. We use Adam, so that all our agents have the same options.
