title: COBYLA
chapter: Steering with a model
order: 220
learns: nothing that lasts
idea: Search for the best setting with a plane through the last few shots.
choose: for a single correction, when nothing is known and nothing need be kept.
paper: Powell 1994, A Direct Search Optimization Method That Models the Objective and Constraint Functions by Linear Interpolation
symbol: F = costs in direct_search | the cost of a shot: the RMS of its observation
symbol: p = point in direct_search | the setting that the search asks for, counted from the episode's start
symbol: u = here in direct_search | the present setting, counted likewise
symbol: a = move shot.action in direct_search | the action
---
COBYLA lays a plane through the costs of $n + 1$ settings of $n$ knobs, steps down it as far as it trusts it, and
shrinks that radius when a step disappoints. It sees one number per shot where [Response](response.html) sees a whole
orbit, and it starts afresh in every episode. On a machine's objective it goes by the reward instead, and
keeps searching across episodes.

The search itself is SciPy's. An optimiser wants to call the machine, but an agent is called by its loop. So at each
step SciPy is run from the start on the costs recorded so far, until it asks for one that has not been measured. The
agent then has no hidden state, and can be saved in mid-search.
---
> include steps
  $F \gets$ the RMS of each observation of this episode so far  @ direct_search.cost
  Run COBYLA from the episode's start, answering from $F$  @ direct_search.search
    To reach a point $p$: $a \gets p - u$, shrunk to its bounds, until $u$ is there  @ direct_search.travel
    ! The paper evaluates any point at once. Here a far one takes several shots.
      if a move gets no nearer: answer with the cost where it ended  @ direct_search.blocked
      + A guard may hold a knob at its limit.
  if the search ends: go to its best point, and begin another  @ direct_search.again
  Apply the first $a$ that has no answer yet  @ play.env compiled_loop.env run.learn
  Record the $a$ that was really applied  @ direct_search.record
