import numpy as np
import pytest

from stitcher.compose.comparison import chance_of_change


@pytest.mark.parametrize("noise", [1.5, 8])
def test_the_mixture_needs_no_threshold(noise):
    rng = np.random.default_rng(0)
    differences = rng.normal(0, noise, (5000, 3))
    differences[:500] += rng.choice([-6, 6], (500, 3)) * noise
    changed = chance_of_change((differences**2).sum(1), 3) > 0.5
    assert changed[:500].mean() > 0.99 and changed[500:].mean() < 0.01
