"""Cameras fitted to links, under a loss that finds its own scale."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stitcher.align.bundle import FOCAL, B, Bundle, BundleState
from stitcher.align.lenses import LensKit
from stitcher.geometry.camera import Motion
from stitcher.geometry.rotation import unit
from stitcher.model.alignment import Pair
from stitcher.runtime.arrays import Floats, Mask

_ROUGH_POINTS, _MOST_ROUGH_POINTS = 60, 800  # for each link, and in all
_FINE_POINTS = 5000
_PARALLAX = 0.003  # of the diagonal: from here on, a turning camera's error is mostly parallax
_TOLERANCE = 0.005  # share of the cost; a step that gains less is the last
REACH = 0.15  # of the diagonal; cameras that miss a link by more do not explain it
_WIDEST_NOISE = 0.05  # of the diagonal: wide enough that the last link of a ring pulls it shut
_LEAST_NOISE = 0.05  # pixels
_NOISE_PER_ERROR = 2.5  # Cauchy's scale, in median errors
_NARROWING = 6  # from one scale to the next; a longer step may lose the links that are still far off
_NEAR_NOISE = 1.5  # a scale within this factor of the last one gives the same fit


@dataclass(frozen=True)
class Fit:
    kit: LensKit
    links: Sequence[Pair]
    bundle: Bundle
    state: BundleState
    lens_terms: tuple[int, ...] = (FOCAL, B)

    @cached_property
    def errors(self) -> Floats:
        return self.bundle.errors(self.state)

    @cached_property
    def link_errors(self) -> Floats:
        return np.asarray(np.median(self.errors, axis=1))

    @property
    def within_reach(self) -> Mask:
        """The links that the cameras come near. The others have no say, or they could bend a true chain to fit."""
        return self.link_errors <= max(REACH * self.diagonal, self.link_errors.min())

    @property
    def error(self) -> float:
        return float(np.percentile(self.errors[self.within_reach], 70))

    @property
    def diagonal(self) -> float:
        return self.state.lenses[0].diagonal

    @classmethod
    def rough(cls, motion: Motion, kit: LensKit, links: Sequence[Pair], state: BundleState) -> "Fit":
        """On enough points to choose between models."""
        return cls(
            kit, links, Bundle.of(motion, kit, links, min(_ROUGH_POINTS * len(links), _MOST_ROUGH_POINTS)), state
        ).settled()

    def fine(self) -> "Fit":
        """The same cameras, on all the points that add accuracy."""
        bundle = Bundle.of(self.bundle.motion, self.kit, self.links, _FINE_POINTS)
        if bundle.motion is Motion.ROTATION:
            # A hand carries the camera the way that it turns, so near things stray along the step, and beyond the
            # far scene. A fit that took this for an error would roll the camera, and tilt the buildings.
            steps = unit(np.mean(bundle.points[1] - bundle.points[0], axis=1, keepdims=True) + 1e-9)
            shares = 0.9 / (1 + (_PARALLAX * self.diagonal / (self.link_errors + 1e-9)) ** 2)
            bundle = replace(bundle, parallax=steps * np.sqrt(shares)[:, None, None])
        return replace(self, bundle=replace(bundle, noise=self.bundle.noise))

    def settled(self, noise: float | None = None) -> "Fit":
        """Adjusts under a loss that narrows by steps down to the noise; by default, from the worst link's error."""
        worst = self.link_errors[self.within_reach].max()
        fit, noise = self, noise or min(worst * _NOISE_PER_ERROR, _WIDEST_NOISE * self.diagonal)
        while True:
            bundle = replace(fit.bundle, noise=max(noise, _LEAST_NOISE))
            state = bundle.only(fit.within_reach).adjusted(fit.state, fit.lens_terms, _TOLERANCE)
            fit = replace(fit, bundle=bundle, state=state)
            floor = max(_NOISE_PER_ERROR * float(np.median(fit.errors[fit.within_reach])), _LEAST_NOISE)
            if not noise > _NEAR_NOISE * floor:
                return fit
            noise = max(noise / _NARROWING, floor)
