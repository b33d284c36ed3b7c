import numpy as np
import pytest

from stitcher.compose.framing import largest_rectangle


@pytest.mark.parametrize("seed", range(10))
def test_the_crop_is_the_largest_rectangle_without_a_hole(seed):
    solid = np.random.default_rng(seed).random((9, 11)) > 0.15
    boxes = [np.s_[t:b, left:r] for b in range(10) for t in range(b) for r in range(12) for left in range(r)]
    box = largest_rectangle(solid)
    assert solid[box.slices].all()
    assert box.area == max(solid[each].size for each in boxes if solid[each].all())
