import numpy as np
import pytest

from stitcher.image import tone


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("gain", [0.7, 1, 1.5])
def test_a_gain_keeps_white_and_the_order_of_highlights(gain, dtype):
    white = np.iinfo(dtype).max
    ramp = np.linspace(0, white, 52)[None].astype(dtype)
    pixels = ramp.copy()
    tone.expose(pixels, np.full(ramp.shape, gain, np.float32), keeps_white=True)
    assert pixels[0, -1] == white and (np.diff(pixels.astype(int)) > 0).all()
    assert pixels[0, :20] == pytest.approx(ramp[0, :20] * gain, abs=0.51)
