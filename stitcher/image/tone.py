"""Applies gains to pixels as a change of exposure would, without clipping clouds or tinting what is burnt out.

A camera stores about a power of the light, less a shoulder that flattens the highlights. The tone curve here is
v = u / (1 + shoulder · u), with white at 1. A gain is a factor on u, and with no shoulder simply one on v.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from stitcher.image.filters import grey_of
from stitcher.runtime.arrays import Floats, Pixels

# A touch-up's gain acts on a value's distance from this far below black, as a share of white. Measured in a highlight
# and applied to a shadow, a plain difference would be haze; the other way round, a plain ratio would be a stain.
PEDESTAL = 0.25
BURNT = 248 / 255  # share of white from which a pixel is taken to be burnt out
# Levels that a pixel may lose for each level that it is short of burnt out. The steep one leaves a photo that has only
# specks of white to its gain; the gentle one draws no rim around a burnt-out sky or cloud.
_FALL, _GENTLE_FALL = 5, 1
_UNSEEN_LIFT = 0.25  # levels of an integer type; less is lost in the rounding
DEPTHS = {"B": cv2.CV_8U, "H": cv2.CV_16U, "f": cv2.CV_32F}  # OpenCV's, by numpy's type code
_Enlarger = Callable[[Floats], Floats]


def white_of(dtype: np.dtype[np.generic]) -> float:
    return 1.0 if dtype.kind == "f" else np.iinfo(dtype.name).max


def log_light(values: Floats, shoulder: float) -> Floats:
    """log u, of shares of white."""
    return np.asarray(np.log(values / (1 - shoulder * values)))


def factor_at(value: Floats | float, gain: Floats, shoulder: float) -> Floats:
    """What a gain multiplies a share of white by."""
    return np.asarray(gain / (1 + (gain - 1) * shoulder * value))


@dataclass(frozen=True)
class Tone:
    """How one photo's values take a gain."""

    shoulder: float = 0
    clip_level: float = 1  # share of white at which its camera burns out
    has_white: bool = False  # it is burnt out over more than a few specks

    def expose(
        self, pixels: Pixels, gain: Floats, touch_up: Sequence[Floats] = (), enlarged: _Enlarger = np.copy
    ) -> None:
        """In place. A touch-up is a further gain and a lift of black, which the shoulder flattens as well.

        `enlarged` makes a new float32 array, of the pixels' shape, from each of these fields.
        """
        white, clips = white_of(pixels.dtype), pixels.dtype != np.float32
        total, lift = gain, None
        if touch_up:
            total, lift = gain * touch_up[0], (touch_up[1] + (touch_up[0] - 1) * PEDESTAL) * np.float32(white)
            lift = lift if np.abs(lift).max() > _UNSEEN_LIFT * clips else None
        most_lost = max(0, 1 - float(total.min())) - (0 if lift is None else min(0, float(lift.min())) / white)
        floor = self._floor(pixels, most_lost) if clips else None
        if clips and self._nears_white(pixels.max() / white, gain.max()):
            ceiling = ~(~pixels >> 1)
            self._scale(pixels, gain, None, enlarged)
            cv2.min(pixels, ceiling, dst=pixels)
            total = total / gain
        self._scale(pixels, total, lift, enlarged)
        if floor is not None:
            cv2.max(pixels, floor, dst=pixels)

    def _nears_white(self, value: float, gain: float) -> bool:
        """A value's distance from white may at most halve. The shoulder alone would let a bright cloud clip."""
        return bool(value * (2 * factor_at(value, np.asarray(gain), self.shoulder) - 1) > 1)

    def _scale(self, pixels: Pixels, gain: Floats, lift: Floats | None, enlarged: _Enlarger) -> None:
        """With one rounding."""
        depth, added = DEPTHS[pixels.dtype.char], None if lift is None else enlarged(lift)
        operation: Callable[..., Floats]
        if self.shoulder:  # `factor_at` is 1 / (1 + (1 / gain − 1) · slope)
            slope = cv2.addWeighted(pixels, -self.shoulder / white_of(pixels.dtype), pixels, 0, 1, dtype=cv2.CV_32F)
            operation, operand = cv2.divide, enlarged(1 / gain - 1)
            operand *= slope
            operand += 1
            if added is not None:
                added *= slope
        else:
            operation, operand = cv2.multiply, enlarged(gain)
        if added is None:
            operation(pixels, operand, dst=pixels, dtype=depth)
        else:
            cv2.add(operation(pixels, operand, dtype=cv2.CV_32F), added, dst=pixels, dtype=depth)

    def _floor(self, pixels: Pixels, most_lost: float) -> Pixels | None:
        """Holds what is burnt out at white, in all channels alike. None if no pixel would meet it."""
        white, grey, fall = white_of(pixels.dtype), grey_of(pixels), _GENTLE_FALL if self.has_white else _FALL
        burnt, shortfall = BURNT * self.clip_level, 1 - self.clip_level
        if fall * (burnt - grey.max() / white) >= most_lost + shortfall:
            return None
        loss = cv2.addWeighted(grey, -fall, grey, 0, fall * burnt * white)
        loss = loss if pixels.ndim == 2 else cv2.cvtColor(loss, cv2.COLOR_GRAY2RGB)
        return cv2.addWeighted(pixels, 1, loss, -1, shortfall * white) if shortfall else cv2.subtract(pixels, loss)
