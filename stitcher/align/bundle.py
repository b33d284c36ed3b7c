"""Bundle adjustment: the poses and lenses that best explain all pairs at once.

A residual is measured in a photo: a point of one photo is carried into the other. On the canvas, shrinking the
mosaic would pay. Each pair is a block of equally many points, so all pairs are worked in one array operation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from stitcher.align.lenses import LensKit
from stitcher.geometry.camera import Camera, Motion
from stitcher.geometry.least_squares import NormalEquations, minimise
from stitcher.geometry.lens import Lens
from stitcher.geometry.rotation import cross_matrix, rotation_about
from stitcher.image.raster import as_complex
from stitcher.model.alignment import Pair
from stitcher.runtime.arrays import Floats, Integers, Mask

FOCAL, A, B, C, SHIFT_X, SHIFT_Y = range(6)  # a lens's unknowns, as in `Lens.derivatives`

_POINTS_PER_PAIR = (16, 200)
# Errors within a pair share their causes (parallax, the lens), so against a prior its points count as this many.
_INDEPENDENT_POINTS = 8
# What is believed before the photos are seen, as standard deviations.
LENS_SIGMA = (1.0, 0.05, 0.05, 0.05, 0.01, 0.01)  # log focal; the polynomial; the shift, in diagonals
HINTED_FOCAL_SIGMA = 0.03  # EXIF rounds to whole millimetres, and focusing changes the focal length
_FLAT_FOCAL_SIGMA = 0.15  # a flat subject says little about it
_TILT_SIGMA = 0.3  # radians, of a camera that faces a flat subject
_BIGGEST_STEP = np.array([1, 1, 1, 1, np.inf, np.inf])  # of a lens; keeps a wild trial step finite


@dataclass(frozen=True)
class BundleState:
    """The unknowns. Photos are in the order of `Bundle.photos`."""

    rotations: Floats  # (photos, 3, 3)
    positions: Floats  # (photos, 3)
    lenses: tuple[Lens, ...]


class _Carried(NamedTuple):
    """The points of each pair, carried from photo a into photo b."""

    lens_a: Lens
    lens_b: Lens
    b_from_a: Floats
    rays_a: Floats
    rays_b: Floats
    residuals: Floats


@dataclass(frozen=True)
class Bundle:
    motion: Motion
    photos: list[int]
    sizes: Floats  # (photos, 2): an upright and a landscape photo may share a lens
    lens_of: Integers  # (photos,)
    expected: tuple[Lens, ...]  # the centre of each lens's prior
    hinted: Mask  # (lenses,): the expected focal length comes from EXIF
    ends: Integers  # (pairs, 2): the photo that points come from, and the one that they are carried into
    points: Floats  # (2, pairs, k, 2)
    weights: Floats  # (pairs, 1): below 1 where points had to be repeated to fill the block
    noise: float = 1  # pixels: the scale of the Cauchy loss
    parallax: Floats | None = None  # (pairs, 1, 2): the way that near things stray, by a share from 0 to 1
    places: tuple[Floats, Floats] | None = None  # where GPS puts the cameras (photos, 2), and its sigmas (photos,)
    _last: list[tuple[BundleState, _Carried]] = field(default_factory=list, init=False)

    @classmethod
    def of(cls, motion: Motion, kit: LensKit, links: Sequence[Pair], points: int) -> "Bundle":
        """With about so many points in all."""
        index = {photo.id: k for k, photo in enumerate(kit.photos)}
        count = int(np.clip(points // len(links), *_POINTS_PER_PAIR))
        blocks = [link.points.spread(count) for link in links]
        return cls(
            motion,
            list(index),
            np.array([(photo.width, photo.height) for photo in kit.photos]),
            np.array(kit.lens_of),
            tuple(kit.lenses),
            np.array(kit.hinted),
            np.array([(index[link.a], index[link.b]) for link in links]),
            np.array([[block.in_a for block in blocks], [block.in_b for block in blocks]]),
            np.array([[min(1, len(link.points) / count)] for link in links]),
        )

    def only(self, pairs: Mask) -> "Bundle":
        if pairs.all():
            return self  # with what it has carried
        parallax = None if self.parallax is None else self.parallax[pairs]
        return replace(
            self, ends=self.ends[pairs], points=self.points[:, pairs], weights=self.weights[pairs], parallax=parallax
        )

    def cameras(self, state: BundleState) -> dict[int, Camera]:
        lenses = [
            state.lenses[lens]._replace(width=width, height=height)
            for lens, (width, height) in zip(self.lens_of, self.sizes.tolist(), strict=True)
        ]
        return dict(zip(self.photos, map(Camera, lenses, state.rotations, state.positions), strict=True))

    def free(self, lens_terms: Sequence[int], anchored: bool = True) -> Mask:
        """Which unknowns may move: six for each photo, then six for each lens. An anchor holds the world still."""
        poses, lenses = np.zeros((len(self.photos), 6), bool), np.zeros((len(self.expected), 6), bool)
        poses[:, self.motion.value] = lenses[:, list(lens_terms)] = True
        if anchored:
            poses[0, 2 if self.motion is Motion.PERSPECTIVE else 0 :] = (
                False  # its tilt is to the plane, which is found
            )
        lenses[:, FOCAL] &= self.motion in (Motion.ROTATION, Motion.PERSPECTIVE)
        return np.concatenate([poses, lenses]).ravel()

    def adjusted(self, state: BundleState, lens_terms: Sequence[int], tolerance: float) -> BundleState:
        return minimise(self, state, self.free(lens_terms), tolerance=tolerance)

    def errors(self, state: BundleState) -> Floats:
        """In pixels, (pairs, k)."""
        errors: Floats = np.abs(as_complex(self._forgiven(self._carried(state).residuals)))[..., 0]
        return errors

    def loss(self, errors: Floats) -> Floats:
        loss: Floats = self.weights * np.log1p((errors / self.noise) ** 2)
        return loss

    def cost(self, state: BundleState) -> float:
        offsets, stiffness = self._prior(state)
        return float(self.loss(self.errors(state)).sum() + stiffness @ offsets**2)

    def linearised(self, state: BundleState) -> NormalEquations:
        return self.equations(state, *self.jacobian(state))

    def equations(self, state: BundleState, jacobian: Floats, residuals: Floats) -> NormalEquations:
        weights = self.weights / (self.noise**2 + (residuals**2).sum(-1))
        offsets, stiffness = self._prior(state)
        return self.weighted(jacobian, residuals, weights, (stiffness, stiffness * offsets))

    def weighted(
        self, jacobian: Floats, residuals: Floats, weights: Floats, prior: tuple[Floats, Floats]
    ) -> NormalEquations:
        blocks = np.column_stack([self.ends, self.lens_of[self.ends] + len(self.photos)])
        columns = (blocks[..., None] * 6 + np.arange(6)).reshape(len(blocks), -1)
        rows = jacobian.reshape(len(blocks), -1, 24), residuals.reshape(len(blocks), -1), weights.repeat(2, axis=1)
        return NormalEquations.of(columns, *rows, prior)

    def jacobian(self, state: BundleState) -> tuple[Floats, Floats]:
        """Derivatives (pairs, k, 2, 24) by pose a, pose b, lens a and lens b; and the residuals (pairs, k, 2)."""
        lens_a, lens_b, b_from_a, rays_a, rays_b, residuals = self._carried(state)
        (a_by_ray, a_by_lens), (b_by_ray, b_by_lens) = lens_a.derivatives(rays_a), lens_b.derivatives(rays_b)
        b_by_ray_a = _times(b_by_ray, b_from_a)
        a, b = self.ends.T
        nearness = (rays_a @ state.rotations[a][:, :, 2:] / (1 - state.positions[a, 2, None, None]))[..., None]
        # A pixel of a moves its ray by the dual basis of the two rows of `a_by_ray`, which are square to the ray.
        along_x, along_y = np.cross(a_by_ray[..., 1, :], rays_a), np.cross(rays_a, a_by_ray[..., 0, :])
        ray_by_a = np.stack([along_x, along_y], -1) / (along_x * a_by_ray[..., 0, :]).sum(-1)[..., None, None]
        parts = [
            b_by_ray_a @ cross_matrix(rays_a),
            _times(b_by_ray_a, state.rotations[a]) * nearness,
            -b_by_ray @ cross_matrix(rays_b),
            _times(b_by_ray, -state.rotations[b]) * nearness,
            -b_by_ray_a @ ray_by_a @ a_by_lens,
            b_by_lens,
        ]
        jacobian = np.concatenate(parts, -1)
        if self.parallax is not None:
            jacobian = self._forgiving(residuals) @ jacobian
        return jacobian, self._forgiven(residuals)

    def _forgiven(self, residuals: Floats) -> Floats:
        return residuals if self.parallax is None else (self._forgiving(residuals) @ residuals[..., None])[..., 0]

    def _forgiving(self, residuals: Floats) -> Floats:
        """Matrices (pairs, k, 2, 2) that shrink what nearness explains of each residual, and half of the opposite."""
        assert self.parallax is not None
        shares = np.where((residuals * self.parallax).sum(-1) < 0, 1, 0.5)[..., None, None]
        return np.asarray(np.eye(2) - shares * self.parallax[..., None] * self.parallax[..., None, :])

    def stepped(self, state: BundleState, step: Floats) -> BundleState:
        poses, lenses = np.split(step.reshape(-1, 6), [len(self.photos)])
        return BundleState(
            rotation_about(poses[:, :3]) @ state.rotations,
            state.positions + poses[:, 3:],
            tuple(
                lens.stepped(change.clip(-_BIGGEST_STEP, _BIGGEST_STEP))
                for lens, change in zip(state.lenses, lenses, strict=True)
            ),
        )

    def _carried(self, state: BundleState) -> _Carried:
        """The cost of a state is mostly followed by its derivatives, so the last result is kept."""
        if not (self._last and self._last[0][0] is state):
            self._last[:] = [(state, self._carry(state))]
        return self._last[0][1]

    def _carry(self, state: BundleState) -> _Carried:
        a, b = self.ends.T
        camera_from_world = state.rotations @ (np.eye(3) - state.positions[..., None] * (0, 0, 1))
        b_from_a = camera_from_world[b] @ np.linalg.inv(camera_from_world)[a]
        fields = np.column_stack([self.sizes, np.array(state.lenses)[self.lens_of, 2:]])  # each photo's own size
        lens_a, lens_b = Lens.stack(fields[a]), Lens.stack(fields[b])
        rays_a = lens_a.unproject(self.points[0])
        rays_b = rays_a @ b_from_a.swapaxes(1, 2)
        return _Carried(lens_a, lens_b, b_from_a, rays_a, rays_b, lens_b.project(rays_b) - self.points[1])

    def _prior(self, state: BundleState) -> tuple[Floats, Floats]:
        """For each unknown, how far it is from what was expected, and the cost of that distance squared."""
        poses, pose_stiffness = np.zeros((2, len(self.photos), 6))
        if self.motion is Motion.PERSPECTIVE:
            poses[:, 0], poses[:, 1] = -state.rotations[:, 1, 2], state.rotations[:, 0, 2]
            pose_stiffness[:, :2] = _TILT_SIGMA**-2
        if self.places is not None:
            poses[:, 3:5], pose_stiffness[:, 3:5] = (
                state.positions[:, :2] - self.places[0],
                self.places[1][:, None] ** -2,
            )
        now, expected = (np.array([lens.terms for lens in lenses]) for lenses in (state.lenses, self.expected))
        lenses = now - expected
        lenses[:, FOCAL] = np.log(now[:, FOCAL] / expected[:, FOCAL])
        sigmas = np.tile(LENS_SIGMA, (len(lenses), 1))
        if self.motion is Motion.PERSPECTIVE:
            sigmas[:, FOCAL] = _FLAT_FOCAL_SIGMA
        sigmas[self.hinted, FOCAL] = HINTED_FOCAL_SIGMA
        sigmas[:, SHIFT_X:] *= [[lens.diagonal] for lens in self.expected]
        stiffness = np.concatenate([pose_stiffness, sigmas**-2.0]) * self.points.shape[2] / _INDEPENDENT_POINTS / 4
        return np.concatenate([poses, lenses]).ravel(), stiffness.ravel()


def _times(derivatives: Floats, matrices: Floats) -> Floats:
    """(pairs, k, 2, 3) times each pair's 3×3 matrix, as one product a pair."""
    return np.reshape(derivatives.reshape(len(matrices), -1, 3) @ matrices, derivatives.shape)
