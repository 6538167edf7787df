title: SVD correction
chapter: Steering with a model
order: 200
learns: a model
idea: Measure how each knob moves each reading, and invert that matrix.
choose: when the response matrix is known and stays put. It is the standard that every other method must beat.
symbol: R = self.given in measuring, matrix in svd measuring matrix faults | the response matrix: the change of each reading per full action
symbol: x = obs next_obs orbit in svd measuring matrix faults solver | the orbit: each reading less its reference
symbol: \sigma = values in svd solver | the singular values, from the largest down
symbol: b = blur level in svd measuring solver | how far a reading may be off
symbol: f = kept in solver, shares in svd | how much of each singular direction is corrected
symbol: g = gain in measuring | the share of the correction that is applied
---
On a linear beamline an action $a$ moves the orbit $x$ by $R a$. The correction is then a matter of solving
$R a = -x$, and no reward is needed.

Correctors that sit close together have nearly the same effect, so $R$ is nearly singular, and its plain inverse would
answer noise with huge opposing kicks. The singular value decomposition finds those directions. One in which a full
step moves the orbit by less than the error of a reading is corrected slowly, or left alone.
---
Take the given $R$, if there is one  @ measuring.init
> include steps
  > include measure
  else: correct  @ measuring.correct
    > include reduce
    $R = U \operatorname{diag}(\sigma) V^{\top}$  @ svd.decompose
    $b^2 \gets$ the noise's variance, plus the square of a tenth of the orbit's RMS  @ measuring.blur
    * The monitors' gains are never exact, so a large orbit hides the weak directions. They open up as it shrinks.
    Keep $b$ between 0.12% and 5% of the largest $\sigma$  @ solver.level
    $f \gets \min(1, \sigma / b)^3$, or 0 where that is under 1%  @ solver.gains
    Set $f$ to 0 too where $\sigma$ is under both 5% of the largest and the error of $R$ itself  @ measuring.floor
    * That error is known from the probes, or from futile moves.
    * With a number for `cutoff`, $f$ is 1 above that share of the largest $\sigma$, and 0 below.
    $a \gets -g V \operatorname{diag}(f / \sigma) U^{\top} x$  @ solver.invert measuring.gain
    > include carry-out
  Apply $a$, and observe $x'$  @ play.env compiled_loop.env run.learn
  while measuring: fit $R$ to $x' - x = R a$ by least squares  @ measuring.measure regression.sums
  + The fit takes the action that was really applied, so a guard may shrink the moves.
  > include faults
