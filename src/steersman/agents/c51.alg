title: C51
parent: dqn
order: 60
idea: Learn the chance of each possible return, not only their mean.
choose: in place of DQN, for a richer target at a little more arithmetic.
paper: Bellemare, Dabney and Munos 2017, A Distributional Perspective on Reinforcement Learning, Algorithm 1, arXiv:1707.06887
symbol: z = self.z in c51, support in c51 losses returns | the atoms: the returns that the network can predict
symbol: N = atoms in c51 returns | the number of atoms
symbol: V_{\text{min}} = v_min in c51 returns | the lowest atom
symbol: V_{\text{max}} = v_max in c51 returns | the highest atom
symbol: q = prediction following in c51 dqn, next_probs in losses | the chance of each atom, which the paper calls p. The network gives their logits
symbol: \hat{z} = moved value in losses | an atom after the reward and the discount
symbol: b = place in losses | where a moved atom falls, counted in atoms
symbol: \Delta = spacing in losses | the distance between atoms
symbol: m = m in c51, target in losses | the target: the moved distribution, put back on the atoms
---
Two actions can have the same mean return though one is safe and the other a gamble. C51 predicts the chances of 51
fixed returns, its **atoms**. It still acts on the mean, but the richer target teaches the network more per step.

The Bellman update shrinks the distribution by $\gamma$ and shifts it by $r$, which leaves it between the atoms. The
heart of the algorithm is putting it back on them. The rest is [DQN](dqn.html).
---
> before dqn.init
Space $N$ atoms $z$ evenly, $\Delta$ apart, from $V_{\text{min}}$ to $V_{\text{max}}$  @ c51.atoms returns.support
! The paper spans ±10, for clipped Atari rewards. We span ±5, and scale rewards so that no return met so far lies outside. If you set `v_min` or `v_max`, rewards stay in their own units.
> after dqn.init
  It gives each atom's chance $q_i(s, a)$, and $Q(s, a) = \sum_i z_i q_i(s, a)$  @ c51.predict c51.mean
> replace dqn.next
Take the next distribution $q(s', a^*; \theta^-)$  @ dqn.next
for each atom $j$, at once:  @ c51.project
  $\hat{z}_j \gets r + \gamma (1 - d) z_j$  @ losses.shift
  $b_j \gets (\operatorname{clip}(\hat{z}_j, V_{\text{min}}, V_{\text{max}}) - V_{\text{min}}) / \Delta$  @ losses.place
  Add $q_j \max(0, 1 - |i - b_j|)$ to each $m_i$, which starts at 0  @ losses.share losses.project
  ! C51's listing gives the shares $u - b$ and $b - l$ to the atoms $l = \lfloor b \rfloor$ and $u = \lceil b \rceil$. When $b$ is whole both are 0, and the mass is lost. This form, that paper's equation 7, gives the same shares and keeps it.
> replace dqn.taken
Predict $q(s, a; \theta)$  @ dqn.taken
> replace dqn.cost
$\ell \gets -\sum_i m_i \ln q_i(s, a; \theta)$  @ c51.cost losses.cross-entropy
+ `log_softmax` works on the logits, so the loss stays finite when a chance rounds to 0.
