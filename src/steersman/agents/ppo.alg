title: PPO
chapter: Policy gradients
order: 40
learns: on-policy
idea: Learn from each rollout many times, but gain nothing by straying far from the policy that made it.
choose: as a sturdy first try whenever a fast simulator makes steps cheap.
paper: Schulman et al. 2017, Proximal Policy Optimization Algorithms, Algorithm 1, arXiv:1707.06347
paper: Schulman et al. 2016, High-Dimensional Continuous Control Using Generalized Advantage Estimation, arXiv:1506.02438
symbol: \theta = state.actor actor in ppo policy_gradient | the weights of the policy
symbol: \pi = self.pi policy in ppo policy_gradient joint | the policy: the chance of each action in a state
symbol: \pi_{\text{old}} = samples.old_log_prob steps.extras in ppo | the policy that made the rollout; only its log-probabilities are kept
symbol: V = self.v values in ppo policy_gradient joint | the critic: the return expected from a state
symbol: \delta = td_errors td_error in ppo policy_gradient losses | the one-step error of the critic
symbol: \hat{A} = advantages advantage in ppo policy_gradient losses | the advantage: how much better an action did than expected
symbol: \lambda = gae_lambda in ppo losses | how far later errors count: 0 trusts the critic, 1 the rewards
symbol: \rho = ratio in ppo losses | how much more likely the action has become; the paper's $r(\theta)$
symbol: \epsilon = clip_range in ppo, epsilon in losses | how far $\rho$ may move from 1 with any gain
symbol: T = rollout_steps in rollouts | steps of each copy between updates
symbol: K = epochs in ppo | passes over each rollout
symbol: M = batch_size in memory | steps in a minibatch
symbol: S = entropy policy.entropy in ppo | the policy's entropy: how random it is
symbol: c_2 = entropy_weight in ppo | the reward for entropy
---
[A2C](a2c.html) takes one gradient step on a rollout and throws it away, because a second step would learn from
actions that the policy no longer takes. PPO takes hundreds. The ratio $\rho$ measures how far the policy has moved on
each action, and clipping removes the incentive to push it beyond $1 \pm \epsilon$.

It is still on-policy: a rollout serves only the update that follows it.
---
Draw the weights $\theta$ of the policy, and those of the critic, at random  @ policy_gradient.init
> include steps
  > include scale
  Draw $a \sim \pi(\cdot \mid s)$ in each copy of the environment  @ ppo.act
    > include softmax
  Keep $\ln \pi_{\text{old}}(a \mid s)$, the log-probability that $a$ has now  @ ppo.old
  > include env
  > include record
  every $T$ steps:  @ rollouts.rollout
    $\delta \gets r + \gamma (1 - d) V(s') - V(s)$  @ policy_gradient.td-error
    Going backwards, $\hat{A} \gets \delta + \gamma \lambda \hat{A}_{\text{next}}$  @ ppo.advantages losses.gae losses.gae-cut
    + The sum stops wherever an episode ends, so that no step gets credit for the next episode.
    $V^{\text{targ}} \gets V(s) + \hat{A}$  @ ppo.target
    + The paper does not say what the critic's target is. This one mixes rewards and guesses as $\hat{A}$ does.
    for $K$ epochs:  @ ppo.epochs
    * `fori_loop` and `scan` are compiled `for` loops, whose bodies are the functions `epoch` and `minibatch`.
      for each minibatch of $M$ steps, in a new random order:  @ ppo.minibatch memory.shuffle
        Standardise $\hat{A}$ within the minibatch  @ ppo.standard
        + The size of the policy's step then does not depend on the size of the advantages.
        $\rho \gets \pi(a \mid s; \theta) / \pi_{\text{old}}(a \mid s)$  @ ppo.ratio
        $L^{\text{CLIP}} \gets \min(\rho \hat{A}, \operatorname{clip}(\rho, 1 - \epsilon, 1 + \epsilon) \hat{A})$  @ ppo.clip losses.surrogate
        * The paper also tries a penalty on the change of the policy, and finds clipping better. We have only clipping.
        The policy maximises $\operatorname{mean}(L^{\text{CLIP}} + c_2 S)$  @ ppo.entropy
        * The optimiser minimises, hence the minus. The entropy is the exact one of the present policy, not an estimate from old actions.
        The critic minimises $L^{\text{VF}} = \operatorname{mean} \tfrac12 (V^{\text{targ}} - V(s))^2$  @ ppo.critic losses.squared
        ! The paper maximises the one sum $L^{\text{CLIP}} - c_1 L^{\text{VF}} + c_2 S$, and has no ½. As in its MuJoCo experiments, our networks share no weights, so each follows its own terms and $c_1$ is not needed.
        Step the policy and the critic once each  @ ppo.descend policy_gradient.descend
          > include adam
    $\theta_{\text{old}} \gets \theta$  @ none: no old network exists. The next rollout keeps the log-probabilities of the new weights as it acts.
