import numpy as np
import pytest

from stitcher.compose.comparison import chance_of_change
from stitcher.compose.framing import largest_rectangle
from stitcher.image import tone


@pytest.mark.parametrize("seed", range(10))
def test_the_crop_is_the_largest_rectangle_without_a_hole(seed):
    solid = np.random.default_rng(seed).random((9, 11)) > 0.15
    boxes = [np.s_[t:b, left:r] for b in range(10) for t in range(b) for r in range(12) for left in range(r)]
    box = largest_rectangle(solid)
    assert solid[box.slices].all()
    assert box.area == max(solid[each].size for each in boxes if solid[each].all())


@pytest.mark.parametrize("noise", [1.5, 8])
def test_the_mixture_needs_no_threshold(noise):
    rng = np.random.default_rng(0)
    differences = rng.normal(0, noise, (5000, 3))
    differences[:500] += rng.choice([-6, 6], (500, 3)) * noise
    changed = chance_of_change((differences**2).sum(1), 3) > 0.5
    assert changed[:500].mean() > 0.99 and changed[500:].mean() < 0.01


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("gain", [0.7, 1, 1.5])
def test_a_gain_keeps_white_and_the_order_of_highlights(gain, dtype):
    white = np.iinfo(dtype).max
    ramp = np.linspace(0, white, 52)[None].astype(dtype)
    pixels = ramp.copy()
    tone.expose(pixels, np.full(ramp.shape, gain, np.float32), keeps_white=True)
    assert pixels[0, -1] == white and (np.diff(pixels.astype(int)) > 0).all()
    assert pixels[0, :20] == pytest.approx(ramp[0, :20] * gain, abs=0.51)
