"""Tells what changed between two photos from what only differs by noise, with no fixed threshold."""

import numpy as np

from stitcher.runtime.arrays import Floats

_SAMPLES = 2000
_ROUNDS = 8
_LEAST_NOISE = 1.0  # grey levels
_LEAST_CONTRAST = 4  # between the two components' deviations, or EM would split plain noise in half


def chance_of_change(squares: Floats, channels: int) -> Floats:
    """The posterior of the wider of two zero-mean Gaussians, fitted by EM to squared colour differences (n,)."""
    seen = squares[:: max(1, len(squares) // _SAMPLES)]
    quiet = max(float(np.median(seen)) / channels, _LEAST_NOISE**2)
    loud, share = quiet * _LEAST_CONTRAST**2, 0.1

    def posterior(values: Floats) -> Floats:
        odds = float(np.log(share / (1 - share)) + channels / 2 * np.log(quiet / loud))
        chance: Floats = 0.5 + 0.5 * np.tanh((values * ((1 / quiet - 1 / loud) / 2) + odds) / 2)
        return chance

    for _ in range(_ROUNDS):
        changed = posterior(seen)
        count, total = float(changed.sum()), float(changed @ seen)
        share = min(max(count / len(seen), 1e-3), 0.9)
        quiet = max((float(seen.sum()) - total) / (channels * (len(seen) - count) + 1e-6), _LEAST_NOISE**2)
        loud = max(total / (channels * count + 1e-6), quiet * _LEAST_CONTRAST**2)
    return posterior(squares)
