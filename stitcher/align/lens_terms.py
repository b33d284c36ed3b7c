"""Chooses how many terms the lens polynomial gets."""

from dataclasses import replace
from functools import cache

import numpy as np

from stitcher.align.bundle import FOCAL, SHIFT_X, SHIFT_Y, A, B, C
from stitcher.align.fit import Fit
from stitcher.geometry.least_squares import simplest_enough

_LENS_LADDER: tuple[tuple[int, ...], ...] = ((FOCAL,), (FOCAL, B), (FOCAL, B, A), (FOCAL, B, A, C))
_TERM_MUST_GAIN = 0.93  # a term is kept if it brings the held-out error below this share
_FOLDS = 4


def with_best_lens(fit: Fit) -> Fit:
    """Keeps the lens terms that help on held-out points. A free lens would soak up parallax, and bend straight lines.

    Whole stretches of each overlap are held out, since neighbouring points share their errors. The problem is
    linearised once, so a trial costs one small solve.
    """
    bundle = fit.bundle.only(fit.within_reach)
    jacobian, residuals = bundle.jacobian(fit.state)
    along = np.take_along_axis(bundle.points[0], bundle.points[0].std(1).argmax(1)[:, None, None], 2)[..., 0]
    fold_of = (along.argsort(1).argsort(1) * 2 * _FOLDS // along.shape[1] + np.arange(len(along))[:, None]) % _FOLDS
    folds = [bundle.equations(fit.state, jacobian, residuals, fold_of != fold) for fold in range(_FOLDS)]
    to_ideal = np.zeros((len(bundle.photos) + len(fit.state.lenses), 6))
    to_ideal[len(bundle.photos) :, B] = [-lens.b for lens in fit.state.lenses]

    @cache
    def held_out_error(terms: tuple[int, ...]) -> float:
        errors = np.empty(fold_of.shape)
        for fold, equations in enumerate(folds):
            step = equations.solve(bundle.free(terms), forced=to_ideal.ravel() * (B not in terms))
            moved = residuals + (jacobian @ step[equations.columns][:, None, :, None])[..., 0]
            np.copyto(errors, np.linalg.norm(moved, axis=-1), where=fold_of == fold)
        return float(np.sqrt(bundle.loss(errors).mean()))

    best = simplest_enough(_LENS_LADDER, held_out_error, _TERM_MUST_GAIN)
    best = simplest_enough((best, (*best, SHIFT_X, SHIFT_Y)), held_out_error, _TERM_MUST_GAIN)
    state = fit.state if B in best else bundle.stepped(fit.state, to_ideal.ravel())
    return replace(fit, state=state, lens_terms=best).settled(bundle.noise)
