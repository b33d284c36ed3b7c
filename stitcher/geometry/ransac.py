"""RANSAC for any model, with hypotheses solved and scored in batches.

Scores are MSAC's truncated squares (Torr and Zisserman 2000), and each new best model is optimised locally
(Chum, Matas and Kittler 2003).
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from stitcher.arrays import Floats, Integers, Mask

CONFIDENCE = 0.999  # the wanted chance of drawing at least one sample of inliers alone
MAX_ROUNDS = 10_000  # samples; reaches that confidence down to 16% inliers, with four points a sample
FIRST_BATCH = 16  # samples; settles clean data at once
BATCH_ERRORS = 200_000  # samples × matches in one batch; bounds the memory
LOCAL_STEPS = 10  # refits of one hypothesis; two or three are usual
SETTLED = 0.5  # outliers' worth of cost; a refit that gains less is the last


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


def ransac(
    estimator: Estimator, *, threshold: float, rng: np.random.Generator, max_rounds: int = MAX_ROUNDS
) -> Consensus | None:
    """The model that most matches agree with, refitted to them all; None if no sample gives a model."""
    limit = threshold**2
    best, best_cost = None, math.inf
    drawn, needed = 0, max_rounds
    while drawn < needed:
        size = min(needed - drawn, FIRST_BATCH + 4 * drawn, FIRST_BATCH + BATCH_ERRORS // estimator.count)
        drawn += size
        models = estimator.solve(rng.integers(estimator.count, size=(size, estimator.sample_size)))
        if not len(models):
            continue
        errors = estimator.squared_errors(models)
        costs = np.minimum(errors, limit).sum(axis=1)
        winner = costs.argmin()
        if costs[winner] < best_cost:
            best, best_cost = _optimise(estimator, models[winner], errors[winner], costs[winner], limit)
            needed = min(max_rounds, _rounds_needed(estimator, np.count_nonzero(best.inliers)))
    return best


def _optimise(
    estimator: Estimator, model: Floats, errors: Floats, cost: float, limit: float
) -> tuple[Consensus, float]:
    """Refit a model to its inliers for as long as that lowers the cost."""
    for _ in range(LOCAL_STEPS):
        refitted = estimator.refit(model, errors < limit)
        new_errors = estimator.squared_errors(refitted)
        gain = cost - np.minimum(new_errors, limit).sum()
        if gain > 0:
            model, errors, cost = refitted, new_errors, cost - gain
        if gain < SETTLED * limit:
            break
    return Consensus(model, errors < limit), cost


def _rounds_needed(estimator: Estimator, inliers: int) -> int:
    """N = log(1 − p) / log(1 − wˢ), where wˢ leaves out the samples that draw one match twice."""
    clean = (
        math.perm(max(inliers, estimator.sample_size), estimator.sample_size) / estimator.count**estimator.sample_size
    )
    return math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-clean))
