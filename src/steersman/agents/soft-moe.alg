title: Soft MoE
parent: dqn
order: 85
idea: Cut the features into tokens, and let several experts each digest a blend of them.
choose: to give a network more weights, where a wider layer does not help. `mixture` adds the idea to other agents.
paper: Obando-Ceron et al. 2024, Mixtures of Experts Unlock Parameter Scaling for Deep RL, arXiv:2402.08609
paper: Puigcerver et al. 2024, From Sparse to Soft Mixtures of Experts, arXiv:2308.00951
symbol: X = tokens in experts | the tokens, one in each row
symbol: \Phi = phi in experts | the router: a vector for each slot
symbol: D = dispatch in routing, route.dispatch in experts | each token's share in a slot
symbol: M = combine in routing, route.combine in experts | each slot's share in a token's output, which the paper calls C
symbol: \tilde{X} = slots in experts.mixed experts.__call__ | what the slots hold
symbol: \tilde{Y} = answers in experts | the experts' answers
---
A wider network often makes a worse Q-learner. A **mixture of experts** adds weights in another way: the last hidden
layer becomes several small networks, and a router shares the work among them.

A hard router sends each token to its best experts, drops it if they are full, and needs a loss to keep them all in use.
A **soft** one needs none of that. Each expert has a few **slots**, each slot holds a weighted mean of all the tokens,
and every step has a gradient. The rest is [DQN](dqn.html).
---
> after dqn.init
  In place of its last hidden layer, cut the feature map into tokens $X$, one for each position  @ experts.tokens
  + A vector of features is folded first: 128 numbers make 8 tokens of 16.
  Score each token for each slot: $X \Phi$  @ experts.logits
  * The experts have as many slots between them as there are tokens, rounded up.
  $D \gets$ the softmax of the scores over the tokens  @ routing.dispatch
  $M \gets$ their softmax over the slots of all experts  @ routing.combine
  Fill the slots: $\tilde{X} \gets D^{\top} X$  @ experts.slots
  Each expert turns its own slots into $\tilde{Y}$  @ experts.answer
    by a hidden layer, and a linear one back to a token's size  @ experts.expert
  The features are $M \tilde{Y}$, flattened  @ experts.outputs
