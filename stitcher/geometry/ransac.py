"""RANSAC for any model, with hypotheses solved and scored in batches.

Scores are MSAC's truncated squares (Torr and Zisserman 2000), and each new best model is optimised locally
(Chum, Matas and Kittler 2003).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from stitcher.runtime.arrays import Floats, Integers, Mask

_CONFIDENCE = 0.999  # the wanted chance of drawing at least one sample of inliers alone
MAX_ROUNDS = 10_000  # samples; reaches that confidence down to 16% inliers, with four points a sample
FIRST_BATCH = 32  # samples; settles clean data at once
_BATCH_ERRORS = 200_000  # samples × matches in one batch; bounds the memory
_LOCAL_STEPS = 10  # refits of one hypothesis; two or three are usual
_SETTLED = 0.5  # outliers' worth of cost; a refit that gains less is the last
_FINAL_STEPS = 2  # refits of the winner
_MOST_REACH = 2  # thresholds; a fit cut off at the threshold loses the tail of the noise, and stays near its start
_NOISE_REACH = 8  # RMS errors of the inliers; real features' errors have tails this long


class Estimator(Protocol):
    """A kind of model, bound to the matches that it is to explain."""

    count: int  # of matches
    sample_size: int

    def solve(self, samples: Integers) -> Floats:
        """The exact models of (m, sample_size) match indices, without those of degenerate samples."""

    def squared_errors(self, models: Floats) -> Floats:
        """(m, count) for a stack of models, (count,) for one."""

    def refit(self, model: Floats, weights: Floats) -> Floats:
        """The weighted least-squares model near `model`."""


@dataclass(frozen=True, eq=False)
class Consensus:
    """A model, and a mask of the matches that lie within the threshold of it."""

    matrix: Floats
    inliers: Mask


class _Fit(NamedTuple):
    model: Floats
    errors: Floats  # squared
    cost: float


def ransac(
    estimator: Estimator, *, threshold: float, rng: np.random.Generator, max_rounds: int = MAX_ROUNDS
) -> Consensus | None:
    """The model that most matches agree with, refitted to them all; None if no sample gives a model."""
    limit = threshold**2
    best, best_drawn_cost = None, math.inf
    drawn, needed = 0, max_rounds
    while drawn < needed:
        size = FIRST_BATCH + min(needed - drawn, 4 * drawn, _BATCH_ERRORS // estimator.count)
        size = min(size, max_rounds - drawn)
        drawn += size
        models = estimator.solve(rng.integers(estimator.count, size=(size, estimator.sample_size)))
        if not len(models):
            continue
        errors = estimator.squared_errors(models)
        costs = np.minimum(errors, limit).sum(axis=1)
        winner = costs.argmin()
        # A drawn model competes with drawn ones: it could seldom beat one that has been optimised.
        if costs[winner] < best_drawn_cost:
            best_drawn_cost = costs[winner]
            fit = _optimise(estimator, _Fit(models[winner], errors[winner], costs[winner]), limit)
            if best is None or fit.cost < best.cost:
                best = fit
                needed = min(max_rounds, _rounds_needed(estimator, int(np.count_nonzero(fit.errors < limit))))
    if best is None:
        return None
    for _ in range(_FINAL_STEPS):
        best = _refit(estimator, best, limit, _reach(best.errors, limit))
    inliers = best.errors < limit
    return Consensus(best.model, inliers) if np.count_nonzero(inliers) >= estimator.sample_size else None


def _optimise(estimator: Estimator, fit: _Fit, limit: float) -> _Fit:
    """Refit for as long as that lowers the cost."""
    for _ in range(_LOCAL_STEPS):
        refitted = _refit(estimator, fit, limit, _MOST_REACH**2 * limit)
        if refitted.cost > fit.cost - _SETTLED * limit:
            return refitted if refitted.cost < fit.cost else fit
        fit = refitted
    return fit


def _refit(estimator: Estimator, fit: _Fit, limit: float, reach: float) -> _Fit:
    """One step of least squares, with Tukey's weights, which fall to nothing at the squared error `reach`."""
    model = estimator.refit(fit.model, np.maximum(1 - fit.errors / reach, 0) ** 2)
    errors = estimator.squared_errors(model)
    return _Fit(model, errors, np.minimum(errors, limit).sum())


def _reach(errors: Floats, limit: float) -> float:
    """The squared error up to which matches count in the last fit: past the threshold only if the inliers are noisy."""
    inside = errors[errors < limit]
    return min(max(_NOISE_REACH**2 * float(inside.sum()) / max(len(inside), 1), limit), _MOST_REACH**2 * limit)


def _rounds_needed(estimator: Estimator, inliers: int) -> int:
    """N = log(1 − p) / log(1 − wˢ), where wˢ leaves out the samples that draw one match twice."""
    size = estimator.sample_size
    evidence = max(inliers - size, size)  # any model fits its own sample, so those matches prove nothing
    clean = math.perm(evidence, size) / estimator.count**size
    return math.ceil(math.log1p(-_CONFIDENCE) / math.log1p(-min(clean, _CONFIDENCE)))
