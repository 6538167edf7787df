title: CrossQ
parent: sac
order: 135
idea: SAC with batch normalisation in place of the slow copies.
choose: for continuous control when steps cost more than computing does.
paper: Bhatt et al. 2024, CrossQ: Batch Normalization in Deep Reinforcement Learning for Greater Sample Efficiency and Simplicity, arXiv:1902.05605
paper: Ioffe 2017, Batch Renormalization: Towards Reducing Minibatch Dependence in Batch-Normalized Models, arXiv:1702.03275
symbol: a' = next_action in crossq | an action drawn for the next state
symbol: D = policy_delay in crossq | updates of the critics per update of the actor
symbol: \mu_B = own_mean in normalization | the mean of a unit over the batch
symbol: \sigma_B = own_spread in normalization | the spread of a unit over the batch
symbol: \mu = mean.value in normalization | the running mean of a unit
symbol: \sigma = spread in normalization | the running spread of a unit
---
[SAC](sac.html)'s slow copies keep it stable, but what the critics learn reaches their own targets only after hundreds
of updates. CrossQ drops the copies, and normalises each layer over the batch instead.

That had been tried and had failed, because the stored actions and the policy's next ones differ, and statistics of the
first do not fit the second. CrossQ sends both through the critics as **one batch**.
---
> replace sac.init
Draw the weights of two critics $Q_1$, $Q_2$ and the actor $\pi$ at random  @ crossq.init sac.init-temperature
! The paper's critics are 8 times as wide as its actor, which takes a GPU. `critic_width` sets that.
> replace sac.init-targets
> after sac.explore
  with each unit standardised by its running statistics, $(x - \mu) / \sigma$  @ normalization.running
> replace sac.next
Draw $a' \sim \pi(\cdot \mid s')$  @ crossq.next
> replace sac.target
Work out $Q_i(s, a)$ and $Q_i(s', a')$ in one pass  @ crossq.joint
! Where rewards are scaled, a $Q$ is a tenth of its network's output, whose jitter would drown such small values.
  with each unit standardised over both halves, $(x - \mu_B) / \sigma_B$  @ normalization.batch
  after 100,000 updates, corrected toward $(x - \mu) / \sigma$  @ normalization.correct
  * No gradient flows through the correction.
  Move $\mu$ and $\sigma^2$ a hundredth of the way to the batch's  @ normalization.track
$y \gets r + \gamma (1 - d) (\min_i Q_i(s', a') - \alpha \ln \pi(a' \mid s'))$, with no gradient  @ crossq.target
> replace sac.critic
$L \gets \operatorname{mean} \sum_i \tfrac12 (y - Q_i(s, a))^2$  @ crossq.critic losses.squared
> replace sac.descend
Step both critics down $L$  @ crossq.descend
* Adam's momentum is 0.5, since the targets move with each step.
> replace sac.actor
every $D$ updates:  @ crossq.delay
  Step the actor down $\operatorname{mean}(\alpha \ln \pi(a \mid s) - \min_i Q_i(s, a))$, for new $a \sim \pi$  @ crossq.actor sac.outlook
  * The actor now standardises over the batch, and the critics by their running statistics.
> replace sac.tune
  Step $\ln \alpha$ down $(H - \bar{H}) \ln \alpha$  @ crossq.temperature sac.temperature
> replace sac.track
