title: DER
parent: rainbow
chapter: Learning from few steps
order: 101
idea: Rainbow, tuned to learn from two hours of play.
choose: as the baseline for images, when steps are dear.
paper: van Hasselt, Hessel and Aslanides 2019, When to use parametric models in reinforcement learning?, arXiv:1906.05243
---
The Atari 100k benchmark allows 100,000 steps, a five-hundredth of what [Rainbow](rainbow.html) was tuned for.
Data-efficient Rainbow changes only numbers: it starts after 1,600 steps, updates after every step, and sums 10 rewards
in each target. Its authors' point was that replay, used often enough, does as well as a learnt model of the game.
---
> replace replay.due
after every step:  @ replay.due
! The paper sums 20 rewards and has a smaller network. We follow Dopamine, with 10 and Rainbow's network. On Atari, 1% of the actions are random too, as they were for its published scores.
