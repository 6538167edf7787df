title: Nelder-Mead
chapter: Steering with a model
order: 225
learns: nothing that lasts
idea: Keep a simplex of settings, and reflect its worst corner through the others.
choose: as a baseline for one reading and a few knobs, when the noise is small.
paper: Nelder and Mead 1965, A Simplex Method for Function Minimization
symbol: F = costs in direct_search | the cost of a shot: the RMS of its observation
symbol: p = point in direct_search | the setting that the search asks for, counted from the episode's start
symbol: u = here in direct_search | the present setting, counted likewise
symbol: a = move shot.action in direct_search | the action
---
The simplex has $n + 1$ settings of $n$ knobs. Its worst corner is reflected through the others; the simplex stretches
if that pays, and shrinks if it does not. Only the order of the costs counts, so it suits any scale of reading. But one
lucky shot stays its best corner for ever, and the simplex then shrinks around that.

As for [COBYLA](cobyla.html), the search is SciPy's, run from the start at each step. On a machine's objective it goes
by the reward, and keeps searching across episodes.
---
> include steps
  $F \gets$ the RMS of each observation of this episode so far  @ direct_search.cost
  Run the simplex from the episode's start, answering from $F$  @ direct_search.search
  ! With over four knobs, it stretches and shrinks less, as Gao and Han (2012) advise.
    To reach a point $p$: $a \gets p - u$, shrunk to its bounds, until $u$ is there  @ direct_search.travel
    ! The paper evaluates any point at once. Here a far one takes several shots.
      if a move gets no nearer, or breaks a constraint: answer with the cost where it ended  @ direct_search.blocked
  if the simplex has shrunk to a speck: go to its best corner, and begin another  @ direct_search.again
  + Noise shrinks it long before the top.
  Apply the first $a$ that has no answer yet  @ play.env compiled_loop.env run.learn
  Record the $a$ that was really applied  @ direct_search.record
