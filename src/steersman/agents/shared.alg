symbol: s = obs batch.obs steps.obs step.obs shots.obs samples.obs record.obs in * | the state, as the network sees it
symbol: s' = next_obs batch.next_obs steps.next_obs step.next_obs shots.next_obs shot.next_obs record.next_obs in * | the state after the action
symbol: a = action batch.action step.action shots.action shot.action samples.action record.action choice.action progress.choice.action plan.action in * | the action
symbol: r = reward batch.reward steps.reward step.reward shots.reward shot.reward record.reward outcome.reward in * | the reward
symbol: d = terminated steps.terminated step.terminated shots.terminated outcome.terminated in * | 1 if the episode terminated, and 0 otherwise, even at a time limit
symbol: \gamma = gamma self.needs.gamma discount batch.discount steps.discount in * | the discount per step. In the code, `discount` is $\gamma (1 - d)$, or $\gamma^k (1 - d)$ over $k$ steps
symbol: \mathcal{D} = ring store.ring in replay sequences imagination | the replay memory
symbol: B = batch_size in replay samplers | transitions in a batch
symbol: w = batch.weight in *, importance in samplers | a transition's importance weight
symbol: p = priorities in priorities | a transition's priority
symbol: \beta = beta in replay samplers | how far the weights undo the bias of the priorities, from 0 to 1
symbol: \alpha = priority_alpha in replay, alpha in priorities | how strongly priorities count; 0 is uniform
---
The symbols and rows that several pages share. This file is not a page itself.
---
> part steps
for each step:  @ play.step compiled_loop.step
* One flat loop stands for a loop over episodes with one over steps inside, so that copies of the environment can be in different episodes. The host loop is plain Python, for any environment or machine. The compiled loop is for tasks written in JAX.
  if an episode begins: reset the environment and observe $s$  @ play.reset compiled_loop.reset

> part measure
if there is no $R$ yet: $a \gets$ the next knob's move up, or back down  @ measuring.probe
* These are two shots for each knob, and they count like any other.

> part reduce
Leave the masked monitors out of $R$ and $x$  @ matrix.mask
if the RF frequency is a knob: take its column, the dispersion, out of $R$ and $x$  @ matrix.dispersion
* The correctors then cannot see a momentum error, so they never take it on.

> part carry-out
if $a$ passes a bound: take the action within the bounds whose orbit is nearest to that of $a$  @ matrix.bound
* This is bounded least squares, so the other correctors make up for one at its limit.
Scale each knob's move by its weight, as its column was  @ matrix.weigh
Shrink $a$ as a whole if it is still longer than a step  @ matrix.shrink
+ Clipping each knob by itself would change the direction of the correction.
* While they learn, the step is one of the bounds. It is not for a frozen `svd` or `micado`, or with a numeric `cutoff`.
Let the RF frequency remove what is left of the dispersion  @ matrix.frequency

> part faults
Mask a monitor whose reading stays exactly the same, though it should have moved  @ faults.stuck
For each monitor and corrector, find what it would explain of the last 6 misses $x' - x - R a$  @ faults.blame
* The rest of a miss is taken for noise and small stray kicks, so errors of optics cast no blame on one device.
Mask the monitor whose wrong gain explains most, or reverse the corrector whose wrong sign does; and look again  @ faults.accuse
* It takes 6 standard deviations, without any one shot that a spike may have spoilt.
Mask a monitor that alone reads far from what all the others imply, from the start or after a jump  @ faults.offset
Take back a monitor that agrees again  @ faults.acquit
if those misses add up to over half of the predicted change: trust no direction as weak as that of their moves  @ faults.futile
* Otherwise an error of the matrix would have it push that way for ever.

> part scale
Standardise $s$ before any network sees it  @ scaling.observation
+ We use the running mean and spread of each component, and clip at ±10. One-hot and binary components stay as they are.
Measure each $r$ below in units of a typical return  @ scaling.reward learner.reward
+ That unit is the running root mean square of the return. With both scalings, one set of defaults serves tasks in any units.

> part warm-up
if still warming up: take a random action instead  @ learner.warm-up

> part env
Apply $a$, and observe $r$, $s'$ and whether the episode terminated, $d$  @ play.env compiled_loop.env run.learn

> part memory
Make an empty replay memory $\mathcal{D}$  @ replay.empty

> part store
Store $(s, a, r, s', d)$ in $\mathcal{D}$, over the oldest if it is full  @ learner.store replay.add

> part due
for each update that is due:  @ replay.due

> part sample
Draw $B$ transitions $(s, a, r, s', d)$ from $\mathcal{D}$, uniformly  @ replay.uniform samplers.uniform replay.batch

> part mask
Give each the discount $\gamma (1 - d)$, which is 0 after a termination  @ windows.discount

> part multi-step
Multi-step: $R \gets r_0 + \gamma r_1 + \dots + \gamma^{n-1} r_{n-1}$, and $s'$ is the state after  @ replay.window windows.return
* An older policy took those steps. As in the paper, nothing corrects for that, so keep $n$ small.
  Stop early where an episode ends, or at the newest step  @ windows.close
  + The memory holds single steps and sums them when they are drawn, so each is stored once and can be drawn at once.
  After $k$ steps, discount what follows by $\gamma^k (1 - d)$  @ windows.discount

> part augment
Vary each $s$ and each $s'$, with draws of its own:  @ augmentation.both
* The agent acts on images as they are. A vector has no height or width to shift, and only gets the gain.
  Pad it by 4 pixels, repeating the edge  @ augmentation.pad
  Crop it to its old size, at one of $9 \times 9$ places  @ augmentation.crop
  Multiply it by $1 + 0.05 \operatorname{clip}(g, -2, 2)$, for a Gaussian $g$  @ augmentation.gain

> part record
Record $(s, a, r, s', d)$, with the discount $\gamma (1 - d)$  @ learner.store rollouts.discount
+ A time limit is not a termination. The task would have gone on, so $d = 0$ and the value of $s'$ still counts.

> part adam
by Adam, after shortening a gradient that is too long  @ optimizer.adam optimizer.gradient optimizer.clip
* `jax.value_and_grad` turns a function of the weights into one that also returns its gradient. Arrays never change in JAX, so a step returns new weights.
+ The limit on the gradient keeps one odd batch from undoing a network.

> part policy
Draw $a \sim \pi(\cdot \mid s)$  @ policy_gradient.act learner.act

> part softmax
where $\pi$ is a softmax over discrete actions  @ policy_gradient.actor
+ The last layer starts with tiny weights, so the first policy prefers no action and explores them all.
or a Gaussian over continuous ones  @ policy_gradient.gaussian
+ Its spread is learnt, but is the same in every state, which is steadier. A sample is clipped to the bounds only on its way to the environment, so its probability stays true.

> part store-prioritized
Store $(s, a, r, s', d)$ in $\mathcal{D}$ with the top priority $p$  @ learner.store replay.add replay.new priorities.new
* [Prioritized replay](prioritized-replay.html) explains the priorities line by line.

> part sample-prioritized
Draw $B$ transitions from $\mathcal{D}$, each with a chance $P \propto p^{\alpha}$  @ replay.prioritized samplers.draw replay.batch
Weigh each by $w \propto P^{-\beta}$, where $\beta$ rises to 1  @ samplers.weigh replay.anneal
