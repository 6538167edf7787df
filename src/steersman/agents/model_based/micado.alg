title: MICADO
chapter: Steering with a model
order: 205
learns: a model
idea: Correct with the few correctors that do the most, and leave the others alone.
choose: when few magnets should move, or to find where a stray kick comes from.
symbol: R = self.given in measuring, matrix in micado measuring matrix faults | the response matrix: the change of each reading per full action
symbol: x = obs next_obs orbit in micado measuring matrix faults | the orbit: each reading less its reference
symbol: N = novel in micado | each column of $R$, less what the chosen correctors can do already
symbol: k = kicks in micado | the best kick of each corrector, were it the next
symbol: b = blur in micado measuring | how far a reading may be off
symbol: g = gain in measuring | the share of the correction that is applied
---
[SVD correction](svd.html) moves every corrector a little. MICADO, by Autin and Marti at CERN, moves a few: first the
one that lowers the orbit most, then the best addition to that, and so on, with all their kicks fitted anew each time.
If the orbit comes from one stray kick, the corrector next to it is the first choice.

Each shot chooses afresh, so further shots bring in further correctors.
---
Take the given $R$, if there is one  @ measuring.init
> include steps
  > include measure
  else: correct  @ measuring.correct
    > include reduce
    $b \gets$ how far a reading or $R$ may be off, as for SVD correction  @ measuring.blur measuring.floor
    $a \gets 0$ and $N \gets R$; then for each corrector that may be used:  @ micado.repeat
      $k_j \gets -N_j^{\top} (x + R a) / \| N_j \|^2$ for each corrector $j$  @ micado.try
      Pass over those with $\| N_j \| < b$, and those at a limit that $k_j$ would pass  @ micado.pass
      + The first would need large kicks that nearly cancel those of the chosen ones.
      Choose the $j$ with the largest $k_j^2 \| N_j \|^2$  @ micado.choose
      Take $N_j$ out of every column of $N$  @ micado.project
      Add $k_j$ to $a$, with the changes to the earlier kicks that keep them the best  @ micado.fit
    $a \gets g a$  @ measuring.gain
    > include carry-out
  Apply $a$, and observe $x'$  @ play.env compiled_loop.env run.learn
  while measuring: fit $R$ to $x' - x = R a$ by least squares  @ measuring.measure regression.sums
  > include faults
