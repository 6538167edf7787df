"""Fitting a surface. Each shot takes the warp, the sizes, the outliers and the stretch a little further."""

import numpy as np

from steersman.search import kernel as parts
from steersman.search.kernel import BOWL, FLOOR, JITTER, MISFIT, PARTS, RIPPLES, SKEW, SLOPE, Frame
from steersman.search.surface import Fit, Surface
from steersman.search.warp import Warp, warps_for

ROUNDS = 2  # of fitting the sizes, for each shot
# Each part's usual variance, over that of the readings; the leeway of its logarithm; and a leeway that it shares.
PRIOR = {
    parts.SLOPE: (1.0, 1.0, 1.5),  # for all knobs together, as is the skew
    parts.BOWL: (0.7, 1.5, 1.5),
    parts.SKEW: (1.6, 1.5, 1.5),
    parts.HILLS: (0.03, 2.5, 1.5),
    parts.RIPPLES: (1e-3, 2.5, 1.5),
    parts.DRIFT: (1e-3, 3.0, 1.5),
    parts.WALK: (1e-3, 3.0, 1.5),
    parts.CONTEXT: (0.01, 3.0, 1.5),
    parts.EARLIER: (0.3, 2.0, 1.5),
    parts.FLOOR: (0.005, 1.7, 0),
    parts.JITTER: (0.09, 1.7, 0),
    parts.EARLIER_NOISE: (0.01, 1.7, 0),
    parts.MISFIT: (1e-3, 1.5, 1.5),
}
USUAL, LEEWAY, SHARED = np.transpose([PRIOR[part] for part in range(PARTS)])
USUAL_JITTER = 0.03  # of the reading, at most
USUAL_WARP = 3.0  # the logarithm of the odds for it
# The centre and the stretch are fitted to the same shots, so these floors keep up the doubt about them.
LEAST_SLOPE, LEAST_SKEW, LEAST_RIPPLES = 14.0, 1.0, 0.1  # of the curvature, for all knobs together
OUTLYING = 8.0  # times its variance: a shot's squared miss from which it counts for less
OWN, OWN_TAIL = 0.25, 0.5  # the leeway of a knob's own stretch, whose variance grows by this share of what it has
COUPLED, FEW_KNOBS = 0.3, 6  # the leeway of its coupling to all others, which shrinks beyond so many knobs
STRETCHING, MOST_STRETCHING = 0.25, 0.25  # the share of a Newton step that one shot takes, and its limit
FIRST_LOAD = 0.25  # of the room under a limit: what a step is first thought to use up


def blank_fit(shots: int, knobs: int) -> Fit:
    column, sizes = np.zeros(shots), np.zeros(PARTS)
    return Fit(column, column, Warp(0.0, 0.0, 1.0), 1.0, sizes, sizes, np.zeros((knobs, knobs)))


def fitted(frame: Frame, readings: np.ndarray, fit: Fit, limit: float | None = None) -> Surface:
    """Goes on from `fit`. A reading with a `limit` is a load, and one without is the objective."""
    (shots, knobs), peaked = frame.places.shape, limit is None
    spread, tried = _spread(frame, readings, fit.expected, limit), []
    for warp in warps_for(readings, fit.expected, peaked)[: None if shots > knobs + 2 else 1]:
        # The spread of such a cost is that of its worst shot, which would drown all the others.
        own = fit._replace(warp=warp, spread=float(np.std(warp(fit.expected))) if warp.is_log_of_cost else spread)
        tried.append(Surface(frame, readings, own._replace(sizes=_prior(own) + fit.leanings), peaked))
    # With the sizes' common factor integrated out, since they were fitted to only one of these.
    odds = [-each.volume - (shots + 4) / 2 * np.log(each.surprise + 4) for each in tried]  # alg: warp
    surface = tried[np.argmax(np.add(odds, USUAL_WARP * np.eye(len(odds))[0]))]  # alg: warp
    for _ in range(ROUNDS):
        surface = _improved(surface)
    return _stretched(surface) if knobs > 1 and shots > 2 else surface


def _spread(frame: Frame, readings: np.ndarray, expected: np.ndarray, limit: float | None) -> float:
    """Few shots have little spread of their own, which must not pass for knowledge."""
    (shots, knobs), top = frame.places.shape, abs(expected.max())
    if limit is None:
        unknown = 0.05 * top * (shots < 3)
    else:
        room = abs(limit - np.median(readings)) * np.clip(top, 0.3, 1)
        unknown = FIRST_LOAD * frame.reach * room * min(1, (knobs + 1) / shots)
    return float(max(np.std((readings + expected) / 2), unknown, 1e-6 * top, 1e-30))


def _prior(fit: Fit) -> np.ndarray:
    usual = USUAL.copy()
    usual[[SLOPE, SKEW]] /= len(fit.stretch) + 1
    usual[JITTER] = min(USUAL_JITTER**2, usual[JITTER] * (fit.spread / max(abs(fit.warp.top), 1e-30)) ** 2)
    return np.log(usual)


def _improved(surface: Surface) -> Surface:
    """A Newton step on the sizes, with the average information, and new outliers."""
    fit, frame, weights, knobs = surface.fit, surface.frame, surface.weights, len(surface.frame.centre)
    inverse = surface.whitener.T @ surface.whitener
    precision = np.linalg.inv(np.diag(LEEWAY**2) + np.outer(SHARED, SHARED))
    shares, allowed = np.zeros((PARTS, len(weights))), np.zeros(PARTS)
    shares[FLOOR:], allowed[FLOOR:] = surface.noises * weights, surface.noises @ inverse.diagonal()
    for at, kernel in enumerate(frame.parts):
        shares[at], allowed[at] = kernel @ weights, np.vdot(kernel, inverse)
    shares, allowed = shares * surface.sizes[:, None], allowed * surface.sizes
    used, whitened = shares @ weights, shares @ surface.whitener.T
    information = (whitened @ whitened.T + np.diag(np.maximum(allowed, used))) / 4 + precision
    step = np.linalg.solve(information, (used - allowed) / 2 - precision @ fit.leanings)  # alg: sizes
    sizes = fit.sizes + np.clip(step, -1.5, 1.5)  # alg: sizes
    if surface.peaked:
        sizes[SLOPE] = max(sizes[SLOPE], np.logaddexp(sizes[BOWL], sizes[SKEW]) + np.log(LEAST_SLOPE / knobs))
    for part, least in (SKEW, LEAST_SKEW), (RIPPLES, LEAST_RIPPLES):
        sizes[part] = max(sizes[part], sizes[BOWL] + np.log(least / knobs))
    expected = surface.reading(surface.heights - surface.noise * weights)
    expected = np.clip(expected, surface.readings.min() - np.ptp(fit.expected), surface.readings.max())
    doubts = _doubts(surface, inverse.diagonal())
    return surface.refitted(sizes=sizes, leanings=fit.leanings + sizes - fit.sizes, expected=expected, doubts=doubts)


def _doubts(surface: Surface, precisions: np.ndarray) -> np.ndarray:
    """Of the shots that the others do not foresee. Two in a row on the same side are no outliers, but news."""
    misses, variances = surface.weights / precisions, np.maximum(1 / precisions - surface.doubts, 1e-12)
    excess = np.maximum(misses**2 - OUTLYING * variances, 0) * (len(misses) > 3)  # alg: outliers
    excess *= surface.peaked | (misses < 0)  # a load that jumps may have met a wall
    sides = np.pad(np.sign(misses) * (excess > 0), 1)
    alone = (sides[1:-1] != sides[:-2]) & (sides[1:-1] != sides[2:])  # alg: outliers
    return np.sqrt(excess) * alone * surface.fit.spread / surface.slopes


def _stretched(surface: Surface) -> Surface:
    """A step up the posterior of the stretch, which leaves volumes as they are. It is taken only if it gains."""
    frame, weights, (shots, knobs) = surface.frame, surface.weights, surface.frame.places.shape
    leeway = np.full((knobs, knobs), (COUPLED * min(1, FEW_KNOBS / knobs)) ** 2 / knobs)
    np.fill_diagonal(leeway, OWN**2 + OWN_TAIL * abs(frame.stretch.diagonal()))

    def posterior(each: Surface) -> float:
        return -each.volume - (each.surprise + np.sum(each.frame.stretch**2 / leeway)) / 2

    def traceless(matrix: np.ndarray) -> np.ndarray:
        return matrix - np.eye(knobs) * matrix.trace() / knobs

    by_kernel = (np.outer(weights, weights) - surface.whitener.T @ surface.whitener) / 2
    by_square = 3 * surface.sizes[MISFIT] * frame.squares**2 * by_kernel.diagonal() - surface.curvature * weights
    gradient = traceless(frame.gradient(surface.sizes, by_kernel, by_square) - frame.stretch / leeway)  # alg: stretch
    step = traceless(gradient / (1 / leeway + shots / knobs + 2))
    step *= min(STRETCHING, MOST_STRETCHING / max(float(np.linalg.norm(step, 2)), 1e-12))
    for share in (1, 0.25):
        moved = Frame(frame.shots, frame.centre, frame.stretch + share * step, frame.reach)  # alg: stretch
        other = Surface(moved, surface.readings, surface.fit._replace(stretch=moved.stretch), surface.peaked)
        if posterior(other) > posterior(surface):
            return other
    return surface
