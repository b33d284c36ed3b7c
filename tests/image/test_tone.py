import numpy as np
import pytest

from stitcher.image.tone import Tone, log_light

each_type = pytest.mark.parametrize("dtype", [np.uint8, np.uint16])


@each_type
@pytest.mark.parametrize("gain", [0.7, 1.7])
def test_a_cloud_keeps_its_contrast_within_a_factor_of_two_under_the_curve(gain, dtype):
    white = np.iinfo(dtype).max
    ramp = np.linspace(0.6 * white, white, 9)[None].astype(dtype)
    pixels = ramp.copy()
    Tone(0.7, has_white=True).expose(pixels, np.full(ramp.shape, gain, np.float32))
    slopes = np.diff(pixels.astype(int)) / np.diff(ramp.astype(int))
    assert slopes.min() > 0.45 and slopes.max() < 2.05


@each_type
@pytest.mark.parametrize("gain", [0.7, 1, 1.5])
def test_a_gain_keeps_white_and_the_order_of_highlights(gain, dtype):
    white = np.iinfo(dtype).max
    ramp = np.linspace(0, white, 52)[None].astype(dtype)
    pixels = ramp.copy()
    Tone(has_white=True).expose(pixels, np.full(ramp.shape, gain, np.float32))
    assert pixels[0, -1] == white and (np.diff(pixels.astype(int)) > 0).all()
    assert pixels[0, :20] == pytest.approx(ramp[0, :20] * gain, abs=0.51)


@each_type
@pytest.mark.parametrize("gain", [0.6, 1.6])
def test_a_gain_multiplies_the_light_under_the_curve(gain, dtype):
    white = np.iinfo(dtype).max
    ramp = np.linspace(0.3 * white, (0.85 if gain < 1 else 0.6) * white, 30)[None].astype(dtype)  # below the roll-off
    pixels = ramp.copy()
    Tone(0.7).expose(pixels, np.full(ramp.shape, gain, np.float32))
    assert log_light(pixels / white, 0.7) - log_light(ramp / white, 0.7) == pytest.approx(np.log(gain), abs=0.012)


@pytest.mark.parametrize("shoulder", [0, 0.7])
@pytest.mark.parametrize("level", [235, 255])
@pytest.mark.parametrize("gain", [(0.6, 0.7, 0.9), (1, 1.3, 1.8)])
def test_neither_gain_nor_touch_up_tints_a_lamp(shoulder, level, gain):
    pixels = np.full((4, 4, 3), level, np.uint8)
    gain, *touch_up = (np.full(pixels.shape, each, np.float32) for each in (gain, (0.9, 1, 1.05), (-0.02, 0, 0.01)))
    Tone(shoulder, level / 255).expose(pixels, gain, touch_up)
    assert (pixels == 255).all()
