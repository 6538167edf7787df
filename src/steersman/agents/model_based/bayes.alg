title: Bayes
chapter: Steering with a model
order: 228
learns: a model
idea: Fit a parabola with error bars to a noisy peak, and shoot where that best shows its top.
choose: to raise or lower one noisy reading in the fewest shots, while losses stay within their limits.
symbol: x = settings here in bayes belief choosing surface | the knobs' settings, in steps
symbol: c = centre frame.centre in belief choosing fitting | the centre: the settings that it would leave now
symbol: y = readings in belief fitting surface | a shot's objective, and its load on each limit, which is 1 at the limit
symbol: w = fit.warp in surface choosing | the warp, which makes a peak a parabola
symbol: S = frame.stretch in fitting | the logarithm of the matrix that undoes the knobs' coupling
symbol: u = places in choosing kernel surface | a setting in the model's coordinates: $e^S (x - c)$, over the shots' usual distance
symbol: \theta = sizes in fitting kernel surface | the variance of each part of the kernel
symbol: \mu = mean guess.mean in belief choosing surface | what the model expects of the warped reading
symbol: \sigma = variance in surface, guess.variance in belief choosing | how unsure it is of that. The code holds its square
symbol: h = _bend in choosing | the curvature at the centre
---
Most Bayesian optimisers assume only that nearby settings read alike. A tuner knows more: near its top, a peak is a
parabola on some scale, and coupled knobs tilt that parabola. This agent builds both into a Gaussian process, so a
shot on one flank also tells about the other.

It keeps apart where it shoots and what it would leave. Shots on the top itself say little about where the top is, so
it shoots on the flanks, and keeps a centre that it may never have tried. The rule for shooting is a kind of
knowledge gradient, and it follows no single paper. The same code is `steersman.search.Bayes`.
---
> include steps
  if there is no shot yet: stay  @ choosing.first
  Allow only settings within a step of $x$, and within the knobs' ranges  @ choosing.step
    and only where each load stays under its limit, even 3.2 $\sigma$ higher  @ choosing.safe belief.room
    and near enough to a shot that no wall can have risen far in between  @ belief.footing
    + A loss that has been flat so far gives a model no warning.
  if the last shot was an outlier: repeat it. If none has been near $c$ for long: go there  @ choosing.recheck
  * A model that is wrong about its centre might otherwise never find out.
  else if under 3% of the gain is left to win here:  @ choosing.settled
    Scout for a higher peak, by the upper bound of a process without a parabola  @ choosing.scout
    * It aims at nothing that it expects to be worse than the start.
  else: draw settings about $c$, half of them along the directions in doubt  @ choosing.candidates
    For each, find how far a shot there would move the slope $g$ at $c$. That is worth $\| \Delta g \|^2 / 2 h$  @ choosing.by-moving
    * That is what the top of a parabola rises by, when its slope turns out to be another.
    Add what it is worth that the setting itself may prove better than $c$  @ choosing.by-jumping
    Take the one that is worth most  @ choosing.probe
  $a \gets$ the move there  @ bayes.act
  > include env
  Keep $x$ and $y$, in place of the oldest shot if the memory is full  @ bayes.readings belief.add
  if the last two shots clearly beat $c$: $c \gets x$, and fit afresh  @ belief.jump
  for the objective, and for each load:  @ none: the same code fits each.
    Carry each reading through $w$, along a tangent at what is expected of it  @ surface.tangent
    * Noise can make a faint reading negative, which has no logarithm.
    Let the kernel be a plane, a bowl, any other quadratic, and two local terms, all in $u$  @ kernel.shapes
      with a shift of the level and the top by time and by the context  @ kernel.changes
      and a difference for the shots of a simulator or an earlier run  @ kernel.earlier
      and noise that is constant, grows with the reading, and grows with the distance from $c$  @ surface.noise
    $w \gets$ the likeliest of a few: the logarithm, the inverse, the square and others  @ fitting.warp
    Take two Newton steps on $\theta$  @ fitting.sizes
    Count a shot for less if the others miss it by over 2.8 $\sigma$, unless its neighbour in time agrees  @ fitting.outliers
    * A load that jumps is always believed.
    Take a short step on $S$, if that makes the shots more likely  @ fitting.stretch
    Find $\mu$ and $\sigma$ from the shots  @ surface.posterior
  $c \gets$ the settings with the highest $\mu - 1.3 \sigma$, near the best shot and within all limits  @ belief.centre belief.bound
When it is frozen: $a \gets$ the move toward $c$  @ bayes.exploit
