"""Cameras fitted to links, under a loss that finds its own scale."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stitcher.align.bundle import FOCAL, B, Bundle, Rig
from stitcher.align.lenses import LensKit
from stitcher.arrays import Floats, Mask
from stitcher.records.alignment import Pair

_REACH = 0.15  # of the diagonal
_WIDEST_NOISE = 0.05  # of the diagonal: wide enough that the last link of a ring pulls it shut
_LEAST_NOISE = 0.05  # pixels
_NOISE_PER_ERROR = 2.5  # Cauchy's scale, in median errors


def typical(errors: Floats) -> float:
    """One figure by which fits are compared: blind to what moved, but not to a model that fits only half."""
    return float(np.percentile(errors, 70))


@dataclass(frozen=True)
class Fit:
    kit: LensKit
    links: Sequence[Pair]
    bundle: Bundle
    rig: Rig
    lens_terms: tuple[int, ...] = (FOCAL, B)

    @cached_property
    def errors(self) -> Floats:
        return self.bundle.errors(self.rig)

    @cached_property
    def link_errors(self) -> Floats:
        return np.asarray(np.median(self.errors, axis=1))

    @property
    def within_reach(self) -> Mask:
        """The links that the cameras come near. The others have no say, or they could bend a true chain to fit."""
        return self.link_errors <= max(_REACH * self.diagonal, self.link_errors.min())

    @property
    def error(self) -> float:
        return typical(self.errors[self.within_reach])

    @property
    def diagonal(self) -> float:
        return self.rig.lenses[0].diagonal

    def on(self, links: Sequence[Pair]) -> "Fit":
        return replace(self, links=links, bundle=Bundle.of(self.bundle.motion, self.kit, links))

    def settled(self) -> "Fit":
        """Adjusts under a loss that narrows by steps, from the worst pair's error down to the noise."""
        worst = self.link_errors[self.within_reach].max()
        fit, noise = self, min(worst * _NOISE_PER_ERROR, _WIDEST_NOISE * self.diagonal)
        while True:
            bundle = replace(fit.bundle, noise=max(noise, _LEAST_NOISE))
            fit = replace(fit, bundle=bundle, rig=bundle.only(fit.within_reach).adjusted(fit.rig, fit.lens_terms))
            floor = max(_NOISE_PER_ERROR * float(np.median(fit.errors[fit.within_reach])), _LEAST_NOISE)
            if not noise > 1.5 * floor:
                return fit
            noise = max(noise / 6, floor)
