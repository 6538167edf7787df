title: AE-DYNA
chapter: Steering with a model
order: 240
learns: a model
idea: Train SAC inside several models of the machine, and take real shots only when they have no more to teach.
choose: for a nonlinear task with some hundreds of shots, when you want a network that acts at once.
paper: Hirlaender and Bruchon 2020, on model-free and model-based learning at the FERMI FEL, arXiv:2012.09737
symbol: w = params model.members.params in ensemble | the weights of a member of the ensemble
symbol: w_0 = anchors model.anchors in ensemble | its anchor: the random weights that it began with
symbol: \Gamma = anchoring in ensemble | the variance of the noise, over that of a weight
symbol: N = count in ensemble | the number of shots
symbol: \pi = self.agent policy in ae_dyna | the policy of SAC
---
A policy that is trained in one learnt model finds that model's mistakes. AE-DYNA fits several small networks, each
tied to its own random start. They agree where there are shots and differ elsewhere, so a policy that does well in all
of them is likely to do well on the machine. The policy itself never learns from a real shot.

The learner is the [SAC](sac.html) of this library, unchanged.
---
Draw the weights $w$ of each member at random, and keep them as its anchor $w_0$  @ ensemble.init
> include steps
  for the first 200 shots: take a random action  @ ae_dyna.warm-up
  else: draw $a \sim \pi(\cdot \mid s)$  @ ae_dyna.act
  > include env
  Keep the shot  @ shots.add
  after those first shots, and then after every 50:  @ ae_dyna.due
    Fit each member to the change of $s$, to $r$ and to $d$  @ ensemble.fit
    ! The paper's models predict the next state and the reward. Ours also learn when an episode terminates, and so need to be told nothing about the task.
      with $\Gamma \| w - w_0 \|^2 / N$ added to its loss  @ ensemble.anchor
    for five epochs, and then until two members of three see no gain:  @ ae_dyna.stop
    ! The paper starts SAC anew after each fit. We keep it, as the paper's other variant does, which saves most of the computing.
      Start episodes from states that were really met  @ ae_dyna.starts
      Play each for ten steps of $\pi$ in one member  @ ae_dyna.imagine ensemble.predict
        within the range of the real states  @ ae_dyna.confine
        + Beyond it, the members would all be guessing.
      Update SAC on these imagined steps  @ ae_dyna.sac
      Score $\pi$ in each member, on ten episodes  @ ae_dyna.score
      ! The paper ends once the machine is solved. Here the budget of steps ends a run.
