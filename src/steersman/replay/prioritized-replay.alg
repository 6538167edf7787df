title: Prioritized replay
chapter: Q-learning
order: 90
agent: per-naf
learns: off-policy
idea: Replay most often the steps that the network gets most wrong.
choose: when a few rare steps carry most of the lesson. Set `prioritized=true` on an agent with a replay memory; for NAF, use PER-NAF.
paper: Schaul et al. 2016, Prioritized Experience Replay, Algorithm 1, arXiv:1511.05952
symbol: p_{\text{top}} = top in priorities | the priority of a new step, as a multiple of $u$; 1 at first
symbol: P = leaves in samplers | the chance of drawing a transition, up to a common factor
symbol: \delta = errors in naf priorities, report.errors in replay | a transition's error: the target less the prediction
symbol: u = unit in priorities | the error that counts as priority 1
---
Most of a replay memory is steps that the network already predicts well. Drawing each step in proportion to a power of
its last error spends the updates where there is something to learn.

That skews the average which the loss estimates, so **importance weights** scale down the steps that are drawn too
often. A **sum tree** makes a draw cost the logarithm of the memory's size. The paper shows the scheme inside Double
DQN; here the agent is [PER-NAF](per-naf.html), and [Rainbow](rainbow.html) runs the same lines.
---
Make an empty memory $\mathcal{D}$, with a tree for the priorities  @ replay.empty
for each step, store it with the top priority $p_{\text{top}}$  @ replay.new priorities.new replay.add
* Its error is not known yet, and a high priority gets it replayed soon.
  > include due
    Raise $\beta$ towards 1, in a straight line  @ replay.anneal
    ! The paper starts at 0.4 and reaches 1 at the end of training. We start at 0.5 and reach 1 after `anneal_steps`, so that a run can be extended without changing its past.
    Draw $B$ transitions, each with the chance $P = p^{\alpha} / \sum p^{\alpha}$  @ replay.prioritized samplers.draw
    * As in the paper's appendix, the total is cut into $B$ equal shares with one draw in each, so a batch covers the whole memory. We have only the proportional variant, not the one by rank.
      by walking down the tree to the leaf that holds each draw  @ priorities.find
      ! The paper's tree is binary. Ours has 16 children a node, since compiled code pays for each level and little for its width.
    $w \gets P^{-\beta} / \max P^{-\beta}$  @ samplers.weigh
    ! The paper multiplies $P$ by the memory's size, which cancels. We take the maximum over the batch and not over the memory, where one tiny priority would shrink every step.
    Compute each error $\delta$  @ naf.error
    Step down the mean of $w$ times the cost of $\delta$  @ naf.loss naf.descend
    $p \gets |\delta| + 10^{-6}$  @ replay.reprioritize naf.priority priorities.priority
    * The small constant lets a step with no error be drawn again.
    At the first update, $u \gets$ the largest $p$ of the batch  @ priorities.calibrate
    + Priorities are kept as multiples of $u$. The steps stored before then have priority 1, and so stand level with the task's errors whatever its units.
    $p_{\text{top}} \gets \max(0.995 \, p_{\text{top}}, \max p / u)$  @ priorities.top
    ! The paper gives a new step the largest priority so far. Ours decays, so that one early outlier does not rule for ever.
    Write $(p / u)^{\alpha}$ into the leaves, and sum their ancestors again  @ priorities.store priorities.sum
    + Each parent is summed afresh from its children, so that rounding errors never pile up.
