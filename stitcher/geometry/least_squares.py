"""One Levenberg–Marquardt loop, and the normal equations that it solves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from stitcher.runtime import lazy
from stitcher.runtime.arrays import Floats, Integers, Mask

sparse = lazy.module("scipy.sparse")

State = TypeVar("State")

_MOST_DENSE = 900  # unknowns; up to here a dense solve is quicker than importing scipy
_MOST_STEPS = 25
# Shares of the diagonal. The start is mostly good, so the first step is nearly Gauss and Newton's.
_LEAST_DAMPING, _FIRST_DAMPING, _MOST_DAMPING = 1e-10, 1e-7, 1e3
_DAMPING_FACTOR = 30


@dataclass(frozen=True)
class NormalEquations:
    """JᵀJ and Jᵀr as a sum of small blocks, each over a few of the unknowns, plus a diagonal prior."""

    columns: Integers  # (blocks, k)
    curvatures: Floats  # (blocks, k, k)
    slopes: Floats  # (blocks, k)
    prior_curvature: Floats  # (unknowns,)
    prior_slope: Floats

    @classmethod
    def of(
        cls, columns: Integers, jacobian: Floats, residuals: Floats, weights: Floats, prior: tuple[Floats, Floats]
    ) -> "NormalEquations":
        """From a jacobian (blocks, rows, k), with residuals and weights (blocks, rows)."""
        weighted = (jacobian * weights[..., None]).swapaxes(1, 2)
        return cls(columns, weighted @ jacobian, (weighted @ residuals[..., None])[..., 0], *prior)

    def solve(self, free: Mask, damping: float = 1e-9, forced: Floats | None = None) -> Floats:
        """The step that minimises the linearised cost. Unknowns that are not free stay, or take the `forced` step."""
        step = np.zeros(len(free)) if forced is None else forced * ~free
        slopes = self.slopes + (self.curvatures @ step[self.columns][..., None])[..., 0]
        used, index = self._places(free)
        slope = np.bincount(index.ravel(), slopes[:, used].ravel(), free.sum() + 1)[:-1] + self.prior_slope[free]
        matrix = self._matrix(free, damping)
        step[free] = np.linalg.solve(matrix, -slope) if free.sum() <= _MOST_DENSE else _factors(matrix).solve(-slope)
        return step

    def log_determinant(self, free: Mask) -> float:
        """Of the curvature, prior included."""
        matrix = self._matrix(free, 0)
        if free.sum() <= _MOST_DENSE:
            return float(np.linalg.slogdet(matrix)[1])
        return float(np.log(np.abs(_factors(matrix).U.diagonal())).sum())

    def _places(self, free: Mask) -> tuple[Integers, Integers]:
        """The columns of a block that hold a free unknown, and their rows; a fixed one falls in a spare last row."""
        used = np.flatnonzero(free[self.columns].any(0))
        return used, np.where(free, np.cumsum(free) - 1, free.sum())[self.columns[:, used]]

    def _matrix(self, free: Mask, damping: float) -> Any:
        size, (used, index) = int(free.sum()), self._places(free)
        places = (index[:, :, None] * (size + 1) + index[:, None]).ravel()
        values, prior = self.curvatures[:, used[:, None], used].ravel(), self.prior_curvature[free] + 1e-12
        if size <= _MOST_DENSE:
            dense = np.bincount(places, values, (size + 1) ** 2).reshape(size + 1, -1)[:size, :size]
            return dense + np.diag(prior + damping * dense.diagonal())
        matrix = sparse.csc_array((values, np.divmod(places, size + 1)), (size + 1, size + 1))[:size, :size]
        return matrix + sparse.diags_array(prior + damping * matrix.diagonal())


def _factors(matrix: Any) -> Any:
    return sparse.linalg.splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0)


class Problem(Protocol[State]):
    def cost(self, state: State) -> float: ...

    def linearised(self, state: State) -> NormalEquations: ...

    def stepped(self, state: State, step: Floats) -> State: ...


def minimise(problem: Problem[State], state: State, free: Mask, *, tolerance: float) -> State:
    """Stops when a step lowers the cost by less than the share `tolerance`."""
    cost, damping = problem.cost(state), _FIRST_DAMPING
    for _ in range(_MOST_STEPS):
        equations = problem.linearised(state)
        while True:
            trial = problem.stepped(state, equations.solve(free, damping))
            trial_cost = problem.cost(trial)
            if trial_cost <= cost * (1 + 1e-9):
                break
            damping = max(damping * _DAMPING_FACTOR, 10 * _FIRST_DAMPING)
            if damping > _MOST_DAMPING:
                return state
        state, gain, cost = trial, cost - trial_cost, trial_cost
        damping = max(damping / _DAMPING_FACTOR, _LEAST_DAMPING)
        if gain <= tolerance * cost:
            break
    return state


Model = TypeVar("Model")


def simplest_enough(models: Sequence[Model], held_out_error: Callable[[Model], float], must_gain: float) -> Model:
    """Of models from plain to rich. A richer one wins only if it brings the error below the share `must_gain`."""
    best, least = models[0], held_out_error(models[0])
    for model in models[1:]:
        if (error := held_out_error(model)) < must_gain * least:
            best, least = model, error
    return best
