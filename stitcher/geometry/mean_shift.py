"""The dominant value among noisy votes (Comaniciu and Meer, 2002)."""

import numpy as np

from stitcher.runtime.arrays import Floats

_STEPS = 20
_MOST_STARTS = 200  # keeps the cost linear in the votes


def dominant(votes: Floats, weights: Floats, bandwidth: float) -> Floats:
    """The highest mode (d,) of the density of votes (n, d), under a Gaussian kernel."""
    modes = votes[:: -(-len(votes) // _MOST_STARTS)]
    for _ in range(_STEPS):
        pull = weights * np.exp(-((modes[:, None] - votes) ** 2).sum(-1) / (2 * bandwidth**2))
        density = pull.sum(1)
        modes = pull @ votes / density[:, None]
    mode: Floats = modes[density.argmax()]
    return mode
