title: DrQ(ε)
parent: drq
order: 104
idea: DrQ with a tenth of the random actions.
choose: in place of DrQ on Atari.
paper: Agarwal et al. 2021, Deep Reinforcement Learning at the Edge of the Statistical Precipice, arXiv:2108.13264
---
[DrQ](drq.html) goes on taking one action in ten at random. DrQ(ε) returns to the one in a hundred that is usual on
Atari, and changes nothing else.
---
> replace greedy.epsilon
Lower $\epsilon$ from 1 to 0.01, in a straight line  @ greedy.epsilon
