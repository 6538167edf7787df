title: Response
chapter: Steering with a model
order: 210
learns: a model
idea: Every correction is also a measurement: fit the response matrix while you steer.
choose: to correct an orbit in the fewest shots, when the matrix is unknown, wrong or drifting.
symbol: R = fit.matrix in response, matrix in regression matrix | the fitted response matrix: the change of each reading per full action
symbol: R_0 = self.given in response, model in response regression | the given matrix, or 0
symbol: D = doubt fit.doubt in response regression | the doubt: $D^2$ is the covariance of each row of $R$
symbol: x = obs orbit next_obs in response matrix faults solver | the orbit: each reading less its reference
symbol: u = move settings in response, action in regression | how far the knobs are from their recent mean
symbol: y = change in response regression | how far the orbit is from its recent mean
symbol: \mu = price in response | the price of moving
symbol: \lambda = ridges in regression | the ridge: the noise's variance over that of an entry of $R$
symbol: \sigma = noise in regression, fit.noise in response | the noise in a change. The code holds its square
symbol: f = kept in response regression | the weight that the older shots keep
symbol: c = caution in response | how much a doubtful move costs
---
[SVD correction](svd.html) spends two shots on each knob before it corrects anything. Yet most of an orbit usually lies
in a few directions, and any shot tells something about $R$. This agent corrects from its first shot, with Bayesian
linear regression for a model and what adaptive control calls a cautious controller. It follows no single paper.

Only ratios enter, so the units of the readings make no difference.
---
$R \gets R_0$, in doubt by a fifth of its size  @ response.init
> include steps
  > include reduce
  if $R_0$ was given, and has predicted the changes to within 30%:  @ response.trust
    $a \gets$ the [SVD correction](svd.html) by $R$, without a probe  @ response.bold solver.level solver.gains solver.invert
    ? matrix=[[1], [1], [1]]
    * What such a matrix gets wrong lands in the strong directions, and the next shot mends it. Caution would only slow the weak ones.
  else: set a price $\mu$ on moving, which rises with $\| x \|^2$ and with the share of $x$ that may be noise  @ response.price
  * Without it, knobs that nearly cancel would be driven far apart for a tiny gain, or to chase noise.
    $a \gets \operatorname{argmin}_a \| x + R a \|^2 + c m \| D a \|^2 + \mu \| a \|^2$, for $m$ readings  @ response.correct
    * With $c = 1$ the first two terms are the expected square of the next orbit, over all the matrices that may be true.
  > include carry-out
  Predict how much of the orbit that leaves  @ response.left
  Add a random probe that may move the orbit by as much, along the directions in doubt  @ response.probe
  * Probing ends by itself: when the model can correct the orbit, or when nothing is in doubt. `predict(deterministic=True)` leaves it out.
  Apply $a$, and observe $x'$  @ play.env compiled_loop.env run.learn
  Look for faulty devices as [SVD correction](svd.html) does, and begin the fit anew if one is found  @ response.anew faults.stuck
  * Without $R_0$, a wrong sign or gain is simply learnt, and only a reading that stops changing is a fault.
  $u, y \gets$ the settings and $x'$, less their means over the episode's last 20 shots or so  @ response.change
  * In the first shot that is $a$ and $x' - x$. Plain differences would mislead later: $a$ answers the noise in $x$, which is gone in $x'$, so every move would seem to work.
  Compare the miss $y - R u$ with the size expected of it, $\sqrt{\sigma^2 + \| D u \|^2}$  @ response.surprise
  if not even a reversed matrix could miss by that much: skip the shot, and the next if it misses too  @ response.skip
  * Then a monitor has spiked or something else has moved the beam, and $R$ is as good as before.
  Choose $f$ near 1, or far lower after a surprise  @ response.forget
  * When a corrector's polarity flips, the old shots soon count for nothing.
  Weigh the sums so far by $f$, and add this shot's $u u^{\top}$ and $(y - R_0 u) u^{\top}$  @ response.add regression.sums
  Choose the $\lambda$ under which the shots are most likely  @ regression.ridge
  * That measures the noise, and with it how good $R_0$ was.
  With 50 knobs or more and no $R_0$, keep $\lambda$ small until there are as many shots  @ response.cap
  $R \gets R_0 + \sum (y - R_0 u) u^{\top} (\sum u u^{\top} + \lambda)^{-1}$  @ regression.fit
  $D^2 \gets \sigma^2 (\sum u u^{\top} + \lambda)^{-1}$  @ regression.doubt
