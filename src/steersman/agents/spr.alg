title: SPR
parent: der
chapter: Learning from few steps
order: 105
idea: Learn features by foreseeing them, even where no reward comes.
choose: for images, when steps are few and arithmetic is cheap. `jumps` adds the idea to any Q-learner.
paper: Schwarzer et al. 2021, Data-Efficient Reinforcement Learning with Self-Predictive Representations, arXiv:2007.05929
symbol: x = latent latents in dqn spr self_prediction | a latent state: the encoder's features. The paper calls it z
symbol: f = self.encode in self_prediction | the encoder
symbol: h = self.model in self_prediction | the transition model
symbol: \phi = self.project self.projection in self_prediction | the projection
symbol: \psi = self.predictor in self_prediction | the prediction layer
symbol: K = jumps in sequences | the steps that are foreseen
symbol: \hat{y} = foreseen in spr | the projection that is foreseen
symbol: \tilde{y} = seen in spr | the projection of what really came
symbol: \lambda = spr_weight in dqn | the weight of that loss
---
Rewards are rare, but every step shows what an action does. Self-predictive representations learn from that: a small
model carries the encoder's features forward through the actions that were taken, and must arrive at the features of
what really came. It predicts no pixels, and it is never used to plan. It is there only to shape the encoder.

The rest is [DER](der.html) on [DrQ](drq.html)'s shifted images, with two updates after each step and a target network
that is copied at every step.
---
> before c51.predict
It begins with an encoder, $x = f(s)$, whose output is stretched to span $[0, 1]$  @ self_prediction.encode self_prediction.rescale
+ For vectors, the encoder is the hidden layers but the last.
Its last hidden layer, before the activation, is the projection $\phi(x)$  @ self_prediction.share self_prediction.project
> replace replay.due
twice after every step:  @ replay.due
> before dqn.double
Take also the next $K$ actions $a_0, a_1, \dots$ and the states $s_1, s_2, \dots$ after them  @ sequences.later
  Mask those that lie beyond the episode's end  @ sequences.valid
  + An episode's last observation counts. Steps that have not been played yet do not.
> include augment
* The states $s_k$ are varied likewise.
> before dqn.descend
From $x_0 = f(s; \theta)$, foresee $x_{k+1} \gets h(x_k, a_k)$  @ self_prediction.unroll
  where $h$ is two convolutions over $x$ and one plane for each action, stretched again  @ self_prediction.transition
  ! The paper has batch normalisation after the first. Like Dopamine, we do not.
$\hat{y}_k \gets \psi(\phi(x_k))$  @ spr.foresee self_prediction.predict
$\tilde{y}_k \gets \phi(f(s_k))$, by the target network $\theta^-$  @ spr.see self_prediction.see
* No gradient flows this way. If it did, both sides could agree by making all features equal.
$e \gets \operatorname{mean}_k$ of the squared distance between $\hat{y}_k$ and $\tilde{y}_k$, as unit vectors  @ spr.distance
! The paper sums the negative cosines over $k$. The squared distance is 2 − 2 cos, so with five steps $\lambda = 5$ here is its 2.
$L \gets L + \lambda \operatorname{mean} w e$  @ dqn.spr
+ Priorities follow the loss of Q-learning alone.
