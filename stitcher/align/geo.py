"""Ties the cameras of a survey to their GPS positions, and turns the ground so that north is up.

The matches decide the shape nearby. Their small errors add up over many photos, and there GPS decides.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from stitcher.align.bundle import BundleState
from stitcher.align.fit import Fit
from stitcher.geometry.camera import Motion
from stitcher.geometry.least_squares import minimise
from stitcher.geometry.rotation import rotation_about
from stitcher.model.geo import Georeference, utm_places
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats
from stitcher.runtime.errors import StitchError

_BEST_GPS, _USUAL_GPS = 0.02, 1.0  # metres along one axis: with RTK, and between nearby fixes without it
_WILD = 3  # median residuals: the scale of the Cauchy loss on a position
_MEDIAN_MISS = 1.18  # sigmas, in two dimensions
_UNEVEN = 0.002  # of the diagonal: what the ground and the lens may put into every link alike, however well it fits
_ROUNDS = 5  # of adjusting, each with the noise of GPS that the last one left
_TOLERANCE = 1e-4  # share of the cost, of which GPS has little
_FEW = 5  # photos; the residuals of fewer do not show how good their GPS is
_UNSURE_NORTH = np.radians(3)
_FAR = 0.25  # of a photo's diagonal on the ground
_LOOKS_DOWN = -45  # degrees of a gimbal's pitch


def on_gps(fit: Fit) -> tuple[Fit, Georeference, list[str]]:
    """The fit in a world whose x runs east and y south; where that lies; and doubts."""
    views = fit.kit.photos
    if not fit.bundle.motion.is_flat:
        raise StitchError(
            f"{views[0].name} and the other photos are from a camera that turns on one spot, and make no map. "
            "Leave out --geo; or add --mode flat, if they were shot looking down from different places."
        )
    epsg, places = utm_places(views)
    state, origin, metres, misses = _north_up(fit.state, places, views)
    # Drift is a slow change of heading and scale, so the cameras must be free in both.
    bundle = fit.bundle if fit.bundle.motion.can_near else replace(fit.bundle, motion=Motion.SIMILARITY)
    bundle = replace(bundle, noise=max(bundle.noise, _UNEVEN * fit.diagonal))
    # Cameras that were pulled to their fixes flatter them, so the least noise is judged before. No drift is so abrupt.
    least = _noise(np.diff(misses, 2) / np.sqrt(6))
    for _ in range(_ROUNDS):
        # Neighbours share their drift, so what their misses differ by is noise too.
        noise = max(least, _noise(np.subtract(*misses[bundle.ends.T]) / np.sqrt(2)))
        wildness = np.abs(misses) / (_WILD * max(noise, float(np.nanmedian(np.abs(misses)))))
        sigmas = np.nan_to_num(noise * np.hypot(1, wildness), nan=np.inf) / metres
        expected = np.nan_to_num((places - origin) / metres)
        tied = replace(bundle.only(fit.within_reach), places=(np.column_stack([expected.real, expected.imag]), sigmas))
        state = minimise(tied, state, tied.free(fit.lens_terms, anchored=False), tolerance=_TOLERANCE)
        state, origin, metres, misses = _north_up(state, places, views)
    residuals = {view.id: abs(complex(miss)) for view, miss in zip(views, misses, strict=True) if np.isfinite(miss)}
    fit, found = replace(fit, bundle=bundle, state=state), Georeference(epsg, origin, metres, residuals)
    return fit, found, list(_doubts(fit, found))


def _noise(samples: Floats) -> float:
    """The sigma of GPS, from samples x + iy of its error."""
    sizes = np.abs(samples[np.isfinite(samples)])
    return max(float(np.median(sizes)) / _MEDIAN_MISS, _BEST_GPS) if len(sizes) >= _FEW - 2 else _USUAL_GPS


def _north_up(state: BundleState, places: Floats, views: Sequence[View]) -> tuple[BundleState, complex, float, Floats]:
    """The state, turned and centred; the place of its origin; its metres per unit; and each camera's miss in metres."""
    centre = state.positions.mean(0) * (1, 1, 0)
    cameras, known = (state.positions - centre)[:, :2] @ (1, 1j), np.isfinite(places)
    factor, origin = _similarity(cameras[known], places[known])
    misses = factor * cameras + origin - places
    if not np.median(np.abs(misses[known])) < abs(factor) * cameras[known].std():
        raise StitchError(
            f"The GPS positions of {views[0].name} and the other photos do not follow the way that the photos overlap, "
            "so they give a map no scale and no north. Cover more ground, or leave out --geo."
        )
    turn = rotation_about(np.array([0, 0, np.angle(factor)]))
    turned = replace(state, rotations=state.rotations @ turn.T, positions=(state.positions - centre) @ turn.T)
    return turned, origin, abs(factor), misses


def _similarity(points: Floats, places: Floats) -> tuple[complex, complex]:
    """The factor and the offset that take points to places. It starts from medians, since a fix may be miles off."""

    def median(values: Floats) -> complex:
        return complex(np.median(values.real), np.median(values.imag))

    some = slice(None, None, -(-len(points) // 200))
    steps, moves = (np.subtract.outer(each[some], each[some]).ravel() for each in (points, places))
    long = np.abs(steps) >= max(np.median(np.abs(steps)), 1e-9)
    factor = median(moves[long] / steps[long]) if long.any() else 0
    offset, terms = median(places - factor * points), np.column_stack([points, np.ones(len(points))])
    for _ in range(5):
        misses = places - factor * points - offset
        weights = 1 / np.hypot(1, np.abs(misses) / (_WILD * max(float(np.median(np.abs(misses))), _BEST_GPS)))
        change = np.linalg.lstsq(terms * weights[:, None], misses * weights)[0]
        factor, offset = factor + change[0], offset + change[1]
    return complex(factor), complex(offset)


def _doubts(fit: Fit, found: Georeference) -> Iterator[str]:
    views, cameras = fit.kit.photos, fit.bundle.cameras(fit.state)
    diagonal = found.metres * np.median([camera.lens.diagonal / camera.resolution for camera in cameras.values()])
    spread = found.metres * np.std([cameras[id].position[:2] @ (1, 1j) for id in found.residuals])
    noise = found.residual if len(found.residuals) >= _FEW else max(found.residual, _USUAL_GPS)
    if found.residual > _FAR * diagonal:
        yield (
            f"The cameras lie {found.residual:.1f} m from their GPS positions, and a photo spans {diagonal:.0f} m. "
            "Check the map against known points; the ground may be far from flat, or the GPS poor."
        )
    elif (angle := noise / spread / np.sqrt(len(found.residuals))) > _UNSURE_NORTH:
        yield (
            f"The GPS positions lie so close together that north may be off by {np.degrees(angle):.0f}°, "
            f"and the scale by {angle:.0%}. Cover more ground."
        )
    if (pitches := [view.gimbal[1] for view in views if view.gimbal]) and np.median(pitches) > _LOOKS_DOWN:
        yield "The gimbal did not look down, so the picture may not show the ground. Shoot straight down for a map."
