title: PQN
chapter: Q-learning
order: 107
learns: on-policy
idea: Q-learning with no replay and no target network, kept stable by normalising each layer.
choose: for discrete actions when steps are cheap, and best with many copies of the environment.
paper: Gallici et al. 2025, Simplifying Deep Temporal Difference Learning, arXiv:2407.04811
symbol: Q = self.q q in pqn | the network: the return expected after each action
symbol: \theta = state.online online in pqn, params in pqn optimizer | its weights
symbol: \epsilon = epsilon in greedy, chance_of_random in greedy pqn | the chance of a random action
symbol: M = best in pqn | the best value in a state, as the network saw it when it acted
symbol: \delta = td_errors td_error in pqn losses | the one-step error of that value
symbol: \lambda = q_lambda in pqn, gae_lambda in losses | how far later steps count: 0 trusts the network, 1 the rewards
symbol: y = targets target in pqn | the target: what $Q(s, a)$ should have been
symbol: T = rollout_steps in rollouts | steps of each copy between updates
symbol: K = epochs in pqn | passes over each rollout
---
[DQN](dqn.html) needs two crutches, a replay memory and a frozen copy of its network, or its values run away. PQN drops
both. Normalising each layer bounds how far a step on one state can move the value of another, and many copies of the
environment give each batch the variety that replay gave.

Since its steps are fresh and in order, its targets can look several steps ahead, as [PPO](ppo.html)'s do.
---
Draw the weights $\theta$ at random  @ pqn.init
  with layer normalisation before each activation  @ normalization.layer
  and with $Q$ as the state's value plus each action's advantage  @ pqn.dueling
  ! The paper has one output for each action, as `dueling=false` has. Where actions differ little, as in CartPole, the noise of those separate estimates then picks the action.
> include steps
  > include scale
  $\epsilon$ falls in a straight line from 1 to its floor  @ greedy.epsilon
  With chance $\epsilon$ take a random $a$, and otherwise the one with the highest $Q(s, a)$  @ pqn.explore
  Keep $M(s) = \max_b Q(s, b)$  @ pqn.note
  > include env
  > include record
  every $T$ steps:  @ rollouts.rollout
    $\delta \gets r + \gamma (1 - d) \max_b Q(s', b) - M(s)$  @ pqn.error
    Going backwards, $y \gets M(s) + \delta + \gamma \lambda (y_{\text{next}} - M(s'))$  @ pqn.target losses.gae losses.gae-cut
    * That is the paper's $r + \gamma ((1 - \lambda) M(s') + \lambda y_{\text{next}})$, arranged as PPO's advantage is, so that both use one function. Nothing corrects for the random actions on the way.
    + At a time limit the sum stops, but the value of $s'$ still counts.
    for $K$ epochs:  @ pqn.epochs
      for each minibatch, in a new random order:  @ pqn.minibatch memory.shuffle
        $L \gets \operatorname{mean} \tfrac12 (y - Q(s, a; \theta))^2$  @ pqn.loss losses.squared
        Step $\theta$ down $L$  @ pqn.descend
        ! The authors use RAdam, which differs from Adam in its first steps.
          > include adam
