"""One score for any explanation of the links: how unlikely it makes all that was seen, in natural log units.

This is Laplace's approximation of the Bayesian evidence (MacKay, 1992), as Torr's GRIC is. It has three parts: the
misfit of the points; the price of the parameters, by how much of their prior range the points rule out and how unusual
their values are; and the rarity of the motion. A flat subject fits any two photos, but only from strange angles if
the camera turned.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from stitcher.align.bundle import FOCAL, HINTED_FOCAL_SIGMA, LENS_SIGMA, SHIFT_X, Bundle, BundleState
from stitcher.align.fit import Fit
from stitcher.align.lenses import FOCAL_SIGMA, POINTS, USUAL_FOCAL, kind
from stitcher.geometry.camera import Motion
from stitcher.geometry.homography import transfer_errors, transform
from stitcher.image.filters import fitted
from stitcher.image.raster import Raster
from stitcher.model.alignment import Matches, Preview
from stitcher.model.graph import ViewGraph
from stitcher.model.priors import metres
from stitcher.runtime.arrays import Floats

# Of the diagonal: the floor and the cap on a link's error, and the step below which its photos count as copies.
_LEAST_ERROR, _MOST_ERROR, _LEAST_STEP = 1.5e-4, 0.3, 0.04
_LEAST_PIXELS = 0.12
_LINKS_PER_PHOTO = 1.5  # more than these see the same things again, and repeat their errors
# Of the diagonal: how well a stage or a motorised head repeats a step, and the error that its optics repeat with it.
_MACHINE_STEP, _MACHINE_ERROR = 0.008, 0.001
# For each motion: how often it is met, from a camera that states its focal length and otherwise; and the error, as a
# share of the diagonal, that is usual for it. A stage or a scanner is exact, and a hand that turns a camera is not.
_MOTION_PRIORS = {
    Motion.ROTATION: (0.94, 0.55, 0.004),
    Motion.PERSPECTIVE: (0.05, 0.25, 0.001),
    Motion.SIMILARITY: (0.003, 0.03, 0.0005),
    Motion.RIGID: (0.004, 0.08, 0.0005),
    Motion.TRANSLATION: (0.003, 0.09, 0.0005),
}
# How much cameras differ in roll and tilt (radians) and in their distance from a flat subject (a share): on a tripod
# or a gimbal, and in the hand. Values far beyond are rare but not impossible: the tails are Student's.
_ROLL_SIGMA, _TILT_SIGMA, _HEIGHT_SIGMA = (0.002, 0.05), (0.03, 0.12), (0.04, 0.1)
_TAILS = 4  # degrees of freedom
# The layering at which a scene and a flat subject are equally likely, and the log odds for each e-fold from there.
_EVEN_LAYERING, _LAYERING_WEIGHT = 0.42, 11
_SWEEP_COST = 8  # of cameras that sweep over a flat subject wholly by tilting
_GPS_WANDER = 3  # metres between two shots from one spot
_FISHEYE_FOCAL = 0.32  # diagonals: 180° from corner to corner
_UNUSUAL = 3  # the cost of a wrong EXIF focal length, a fisheye, or zooming between shots: each happens once in twenty


@dataclass(frozen=True)
class Clues:
    """What the photos say about the camera before any is fitted."""

    for_rotation: float  # log odds
    off_plane: float  # of the diagonal: how far the points lie from each pair's own homography
    is_machine: bool  # a stage or a motorised head made the steps

    @classmethod
    def of(cls, graph: ViewGraph, previews: Mapping[int, Preview]) -> "Clues":
        views = list(graph.views.values())
        layering = np.mean([_layering(previews[view.id].grey) for view in views[:: 1 + len(views) // 8]])
        least = min(len(views) + 2, 2 * _UNUSUAL)  # a few views of a room may be even from top to bottom
        odds = np.clip(_LAYERING_WEIGHT * np.log(layering / _EVEN_LAYERING + 1e-3), -least, 5 * _UNUSUAL)
        odds -= _UNUSUAL * all((view.channels == 1 or view.kind == "tiff") and not view.focal_hint for view in views)
        odds -= 2 * _UNUSUAL * all(view.gimbal and view.gimbal[1] < -80 for view in views)
        # A drone flies each other strip backwards, and a hand hardly turns a camera over.
        odds -= 2 * _UNUSUAL * any(_is_upside_down(link.points) for link in graph.links[:: 1 + len(graph.links) // 50])
        steps = np.linalg.norm(np.diff(metres(views), axis=0), axis=1)
        if len(steps := steps[np.isfinite(steps)]):  # a phone's first fix may be far off, so one jump says little
            odds -= min(len(steps), 4) * np.log1p(min(np.median(steps) / _GPS_WANDER, 2) ** 2)
        links = graph.links[:: 1 + len(graph.links) // 50]
        off = [
            transfer_errors(link.b_from_a, link.points.in_a, link.points.in_b) / graph.views[link.b].diagonal
            for link in links
        ]
        return cls(float(odds), float(np.percentile(np.concatenate(off), 70)), is_regular(graph))


def is_unbeatable(rotation: Fit, clues: Clues) -> bool:
    """Whether a flat subject could not win even with a perfect fit. This spares most jobs the fitting of one."""
    gain = (
        2
        * _points(rotation.bundle).sum()
        * np.log(rotation.error / rotation.diagonal / np.hypot(clues.off_plane, _LEAST_ERROR) + 1e-9)
    )
    handicap = (
        clues.for_rotation + _UNUSUAL * (rotation.kit.hinted[0] - 1) + _SWEEP_COST * (len(rotation.kit.photos) - 1)
    )
    is_wide = rotation.state.lenses[0].focal < (1 + FOCAL_SIGMA) * USUAL_FOCAL * rotation.diagonal
    return bool(is_wide and rotation.within_reach.all() and handicap > gain)


def likeliest(fits: Sequence[Fit], clues: Clues) -> Fit:
    """A stage's optics repeat their error at each step. That is no cause to let its tiles tilt, turn or grow."""
    best = min(fits, key=lambda fit: cost(fit, clues))
    if clues.is_machine and best.bundle.motion.is_flat:
        return min((fit for fit in fits if fit.bundle.motion.is_flat), key=lambda fit: cost(fit, clues, _MACHINE_ERROR))
    return best


def cost(fit: Fit, clues: Clues, least: float = _LEAST_ERROR) -> float:
    bundle, near, views = fit.bundle, fit.bundle.only(fit.within_reach), fit.kit.photos
    has_exif = any(view.focal_hint for view in views)
    *shares, usual_error = _MOTION_PRIORS[bundle.motion]
    if bundle.motion is Motion.ROTATION and not fit.kit.hinted[0]:  # a long lens is used on far things
        usual_error *= min(1, USUAL_FOCAL * fit.diagonal / fit.state.lenses[0].focal)
    rarity = _surprise((fit.error / fit.diagonal / usual_error) ** 2) - np.log(shares[not has_exif])
    if bundle.motion is Motion.ROTATION:
        rarity += _UNUSUAL * (has_exif and not bundle.hinted.any()) - clues.for_rotation
        rarity += _UNUSUAL * fit.state.lenses[0].fisheye
        rarity += _UNUSUAL * (len(fit.state.lenses) > len(set(map(kind, views))))
    if bundle.motion is Motion.PERSPECTIVE:
        rarity += _SWEEP_COST * _swept_share(near, fit.state) * np.sqrt(len(views) - 1)
    else:  # parallax leaves some relief; an error that each pair's own plane explains wholly is a flat subject's
        explained = np.hypot(fit.error / fit.diagonal, _MACHINE_ERROR / 2) / np.hypot(
            clues.off_plane, _MACHINE_ERROR / 3
        )
        rarity += max(0, _points(bundle).max() - 3) * max(0, np.log(explained)) ** 2
    parameters = price(near, fit.state, *near.jacobian(fit.state), fit.lens_terms, least)
    return misfit(bundle, fit.errors, least) + parameters + float(rarity)


def misfit(bundle: Bundle, errors: Floats, least: float = _LEAST_ERROR) -> float:
    """Of errors (links, k) in pixels. Each link has a noise of its own."""
    return float(2 * _points(bundle) @ np.log(_noise(bundle, errors, least)))


def price(
    bundle: Bundle,
    state: BundleState,
    jacobian: Floats,
    residuals: Floats,
    terms: Sequence[int],
    least: float = _LEAST_ERROR,
) -> float:
    """Of all the parameters that are free."""
    errors = np.linalg.norm(residuals, axis=-1)
    noise = _noise(bundle, errors, least)[:, None]
    weights = _points(bundle)[:, None] / errors.shape[1] / (noise**2 + errors**2 / _TAILS)
    (sigmas, offsets), free = _prior(bundle, state), bundle.free(terms, anchored=False)
    equations = bundle.weighted(jacobian, residuals, weights, (sigmas**-2, 0 * sigmas))
    ruled_out = equations.log_determinant(free) / 2 + np.log(sigmas[free]).sum()
    return float(ruled_out) + _surprise((offsets / sigmas)[free] ** 2)


def _surprise(squares: Floats | float) -> float:
    """Of values with these squares, in standard deviations."""
    return float((_TAILS + 1) / 2 * np.log1p(squares / _TAILS).sum())


def _noise(bundle: Bundle, errors: Floats, least: float) -> Floats:
    """Blind to what moved, but not to a model that fits only half."""
    diagonals = np.linalg.norm(bundle.sizes[bundle.ends[:, 1]], axis=1)
    typical = np.sort(errors, axis=1)[:, errors.shape[1] * 7 // 10] / 1.55  # Rayleigh's 70th percentile
    return np.asarray(np.fmin(np.hypot(typical, np.maximum(least * diagonals, _LEAST_PIXELS)), _MOST_ERROR * diagonals))


def _points(bundle: Bundle) -> Floats:
    """How many each link counts as. Those along a sliver say less, and a copy of a photo says nothing."""
    steps = ((bundle.points[1] - bundle.points[0]) ** 2).sum(-1).mean(1) / (bundle.sizes[bundle.ends[:, 1]] ** 2).sum(1)
    offsets = (bundle.points[0] - bundle.points[0].mean(1, keepdims=True)) @ (1, 1j)
    widths = np.sqrt(
        np.abs((np.abs(offsets) ** 2).mean(1) - np.abs((offsets**2).mean(1)))
        / (bundle.sizes[bundle.ends[:, 0]] ** 2).sum(1)
    )
    shared = min(1, _LINKS_PER_PHOTO * (len(bundle.photos) - 1) / len(steps))
    return np.asarray(shared * POINTS * steps / (steps + _LEAST_STEP**2) * np.minimum(1, 0.35 + 8 * widths))


def _prior(bundle: Bundle, state: BundleState) -> tuple[Floats, Floats]:
    """For each unknown, its standard deviation before the photos are seen, and how far it is from the usual."""
    step = state.lenses[0].diagonal / state.lenses[0].focal  # between photos, in radians or distances to the subject
    poses, offsets = np.full((len(bundle.photos), 6), step), np.zeros((len(bundle.photos), 6))
    if bundle.motion.is_flat:
        normals = state.rotations[:, :, 2]
        offsets[:, :2] = normals[:, :2] / np.sinc(np.arccos(normals[:, 2:].clip(-0.99, 1)) / np.pi)
        offsets[:, 5] = np.log(np.abs(1 - state.positions[:, 2]) + 1e-9)
        offsets -= offsets.mean(0) * (0.75, 0.75, 0, 0, 0, 1)  # a tilt that all share is less strange
        poses[:, :2], poses[:, 5] = (
            np.clip(_rms(offsets[:, :2]), *_TILT_SIGMA),
            np.clip(_rms(offsets[:, 5]), *_HEIGHT_SIGMA),
        )
        poses[:, 2] = _ROLL_SIGMA[1]
    else:
        a, b = state.rotations[bundle.ends.T][:, :, 0] + 1j * state.rotations[bundle.ends.T][:, :, 1]
        poses[:, 2] = np.clip(_rms(np.angle((a * b.conj()).sum(1))), *_ROLL_SIGMA)
    lenses, terms = np.tile(LENS_SIGMA, (len(state.lenses), 1)), np.array([lens.terms for lens in state.lenses])
    for k, (lens, expected) in enumerate(zip(state.lenses, bundle.expected, strict=True)):
        lenses[k, FOCAL] = HINTED_FOCAL_SIGMA if bundle.hinted[k] else FOCAL_SIGMA
        usual = (_FISHEYE_FOCAL if lens.fisheye else USUAL_FOCAL) * lens.diagonal
        terms[k, FOCAL] = np.log(lens.focal / (expected.focal if bundle.hinted[k] else usual))
        lenses[k, SHIFT_X:] *= lens.diagonal
        terms[k, FOCAL + 1 :] -= expected.terms[FOCAL + 1 :]
    return np.vstack([poses, lenses]).ravel(), np.vstack([offsets, terms]).ravel()


def _swept_share(bundle: Bundle, state: BundleState) -> float:
    """Of the steps across a flat subject: how much comes from tilting the camera, and not from moving it."""
    axes = state.rotations[:, 2]
    swept = axes[:, :2] * (1 - state.positions[:, 2:]) / np.maximum(axes[:, 2:], 0.2)
    tilted, moved = (np.subtract(*each[bundle.ends.T]) for each in (swept, state.positions[:, :2]))
    return float(np.clip(np.vdot(tilted, tilted + moved) / (np.vdot(tilted + moved, tilted + moved) + 1e-9), -0.3, 1))


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _is_upside_down(points: Matches) -> bool:
    a, b = ((each - each.mean(0)) @ (1, 1j) for each in (points.in_a, points.in_b))
    return bool(abs(np.angle(np.vdot(a, b))) > 0.9 * np.pi)


def _layering(grey: Raster) -> float:
    """How much brightness and detail change from the top to the bottom, as in a scene with a sky or a floor."""
    pixels = fitted(grey, 40_000).pixels.astype(np.float32)
    both = (pixels + 10, np.abs(cv2.Laplacian(pixels, -1)) + 1)
    return float(sum(np.log(cv2.resize(each, (6, 6), interpolation=cv2.INTER_AREA)).mean(1).std() for each in both))


def is_regular(graph: ViewGraph) -> bool:
    """Whether a machine made the steps between the photos: it repeats them, and a hand does not.

    A slide is best measured in the overlap, and a rotation at one fixed place, the centre.
    """
    steps = []
    for link in graph.links[:200]:
        view = graph.views[link.a]
        centre = np.array([view.width, view.height]) / 2
        both = np.mean(link.points.in_b - link.points.in_a, axis=0), transform(link.b_from_a, centre) - centre
        steps.append(np.nan_to_num(both) @ (1, 1j) / view.diagonal)
    return any(_regularity(each) * (len(graph.views) - 2) > 2 * _UNUSUAL for each in np.transpose(steps))


def _regularity(steps: Floats) -> float:
    """The mean log odds for a machine, of steps as x + iy in diagonals."""
    steps = steps[np.abs(steps) > 2 * _LEAST_STEP]
    ratios = steps / steps[:, None]
    gaps = (ratios * np.sign(ratios.real) - 1) * np.abs(steps[:, None])  # along each step, and across it
    tight, loose = (
        (np.exp(-((gaps.real / along) ** 2 + (gaps.imag / across) ** 2) / 2).sum(1) - 1)
        / (along * across * max(len(steps) - 1, 1))
        + 1
        for along, across in _MACHINE_STEP * np.array([(1, 1), (10, 2)])  # a hand keeps its height, but not its stride
    )
    return float(np.log(0.2 + 0.8 * tight / loose).sum() / max(len(steps), 1))
