"""Turns the world so that the horizon is level and up is up."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from stitcher.geometry.camera import Camera
from stitcher.geometry.rotation import rotation_about, unit
from stitcher.image.lines import Lines
from stitcher.model.alignment import Pair
from stitcher.runtime.arrays import Floats

# Each clue is a vector that should be square to the vertical, to within so many radians.
_ROLL_SIGMA = np.radians(1.5)  # people hold a camera level, and keep their pitch along a row half as well
_PITCH_SIGMA = np.radians(12)  # and, when nothing else tells, look towards the horizon
_LINE_SIGMA = np.radians(0.8)  # an upright edge lies in a plane with the vertical
_HORIZON_SIGMA = np.radians(0.3)
_SIDEWAYS_COST = 1.5  # of believing that a photo lies on its side: as much as a roll of 6°
_ALIKE = 0.75  # cosine between two axes that point about the same way
_SIDEWAYS_STEP = 0.3  # the most that a step along a row rises, for its length
# Scales of the loss, in standard deviations: it starts wide enough to reach the truth from the estimate at hand.
_FIRST_SLACK, _HORIZON_SLACK, _LAST_SLACK = 30, 12, 2

_FULL_HORIZON = 0.6  # of the diagonal; a shorter edge counts for less, since it is more often a path or a wall
_EYE_HEIGHT = np.radians(6)  # from the cameras' horizon
_MOST_SLOPE = np.radians(3)  # a steeper edge is a hill, or runs into the distance
_MOST_LEAN = np.radians(12)  # of a line from the cameras' vertical, for it to be a candidate
_PLAUSIBLE = 2.5  # standard deviations by which a horizon may differ from the cameras'
_SAME_LINE = np.radians(2)  # between the planes of two lines that count as one


def levelled(cameras: dict[int, Camera], links: Sequence[Pair], lines: Mapping[int, Lines]) -> dict[int, Camera]:
    """For a turning camera, with the lines of some of its photos."""
    as_stored = {id: camera.rotation for id, camera in cameras.items()}
    _, down, clues = min(
        (_by_cameras(as_stored, 0, links), _by_cameras(*_upright(as_stored), links)), key=lambda fit: fit[0]
    )
    found = [line_clues(lines[photo], cameras[photo], down) for photo in lines]
    planes, horizons = map(np.concatenate, zip(*found, strict=True))
    clues = np.vstack([clues, _plausible(horizons, clues, down) / _HORIZON_SIGMA])
    down = with_lines(_vertical(clues, down, _HORIZON_SLACK), clues, planes)
    right = unit(np.cross(down, np.eye(3)[np.abs(down).argmin()]))
    return {id: camera.in_world(np.array([right, down, np.cross(right, down)])) for id, camera in cameras.items()}


def _upright(rotations: dict[int, Floats]) -> tuple[dict[int, Floats], int]:
    """The rotations once the photos that lie on their side among the others are turned; and how many those are."""
    downs = np.array([rotation[1] for rotation in rotations.values()])
    down = unit(downs[downs @ _commonest(downs) > _ALIKE].sum(0))
    sideways = {
        id: np.sign(rotation[0] @ down) for id, rotation in rotations.items() if abs(rotation[0] @ down) > _ALIKE
    }
    turned = {id: np.array([[0, -sign, 0], [sign, 0, 0], [0, 0, 1]]) @ rotations[id] for id, sign in sideways.items()}
    return rotations | turned, len(turned)


def _commonest(directions: Floats) -> Floats:
    """The one of unit vectors (n, d) that most others are alike."""
    some = directions[:: 1 + len(directions) // 100]
    return np.asarray(some[(some @ directions.T > _ALIKE).sum(1).argmax()])


def _by_cameras(rotations: dict[int, Floats], turned: int, links: Sequence[Pair]) -> tuple[float, Floats, Floats]:
    """How unlikely it is that the cameras were held so; the vertical; and the clues (n, 3), divided by their sigmas."""
    rows = []
    for link in links:
        a, b = rotations[link.a], rotations[link.b]
        step = b[2] - a[2]
        if abs(step @ (a[1] + b[1])) < _SIDEWAYS_STEP * abs(step @ (a[0] + b[0])):  # a step sideways
            rows.append(step)
    rights, downs, aheads = np.swapaxes(list(rotations.values()), 0, 1)
    steps, down = np.reshape(rows, (-1, 3)), unit(downs.sum(0) + 1e-3 * downs[0])
    # Careless rolls fit some strange vertical by chance. So the rolls first show how steady the hand was.
    roll_sigma = _ROLL_SIGMA
    for slack in (_FIRST_SLACK, _FIRST_SLACK, _LAST_SLACK):
        held = np.vstack([rights / roll_sigma, aheads.mean(0) / _PITCH_SIGMA])
        clues = np.vstack([held, steps / (2 * roll_sigma)])
        down = _vertical(clues, down, _FIRST_SLACK, slack)
        roll_sigma = max(
            _ROLL_SIGMA, 1.48 * float(np.median(np.abs(rights @ down))) * len(rights) / max(len(rights) - 2, 2)
        )
    carelessness = len(rights) * np.log(roll_sigma / _ROLL_SIGMA)
    return float(np.log1p((held @ down / 2) ** 2).sum() + carelessness + _SIDEWAYS_COST * turned), down, clues


def _vertical(clues: Floats, down: Floats, slack: float, last_slack: float = _LAST_SLACK) -> Floats:
    """The direction most nearly square to the clues, under a Cauchy loss that narrows from `slack`."""
    for scale in np.geomspace(slack, last_slack, 8 if slack > last_slack else 1):
        weights = 1 / (1 + (clues @ down / scale) ** 2)
        # The faint pull towards the last estimate decides where the clues do not.
        best = np.linalg.eigh((clues.T * weights) @ clues - np.outer(down, down))[1][:, 0]
        down = best * np.copysign(1, best @ down)
    return down


def line_clues(lines: Lines, camera: Camera, down: Floats) -> tuple[Floats, Floats]:
    """Normals (n, 3) of the planes through the camera and each edge that is about upright; and the directions (m, 3)
    of the long edges that are about level at eye height, as a horizon or a far shore is, each as long as it counts.
    """
    upright, lying = (unit(camera.world_from_photo(ends)) for ends in lines)
    planes, directions = unit(np.cross(upright[:, 0], upright[:, 1])), unit(lying[:, 0] - lying[:, 1])
    spans = np.linalg.norm(lines.lying[:, 0] - lines.lying[:, 1], axis=1, keepdims=True) / camera.lens.diagonal
    is_horizon = (np.abs(lying @ down).max(1, initial=0) < _EYE_HEIGHT) & (np.abs(directions @ down) < _MOST_SLOPE)
    horizons = directions * np.minimum(1, spans / _FULL_HORIZON)
    return planes.compress(np.abs(planes @ down) < _MOST_LEAN, axis=0), horizons[is_horizon]


def _plausible(horizons: Floats, clues: Floats, down: Floats) -> Floats:
    """Those that slope no more than the cameras leave in doubt. The others are paths, hills and roofs."""
    covariance = np.linalg.inv(clues.T @ clues + np.outer(down, down) / _HORIZON_SIGMA**2)
    directions = unit(horizons)
    sigmas = np.sqrt((directions @ covariance * directions).sum(1) + _HORIZON_SIGMA**2)
    return horizons.compress(np.abs(directions @ down) < _PLAUSIBLE * sigmas, axis=0)


def with_lines(down: Floats, clues: Floats, planes: Floats) -> Floats:
    """The mean vertical by the cameras and the lines, of which half are upright, or else none is: they are branches.

    Unlike the likeliest vertical, the mean does not jump when the evidence for the two cases is about even.
    """
    # A pole that leans may be in many photos, and counts once.
    shares = 1 / (np.abs(planes @ planes.T) > np.cos(_SAME_LINE)).sum(1)
    across = np.linalg.svd(down[None])[2][1:]
    centre, covariance = np.zeros(2), np.linalg.inv(across @ clues.T @ clues @ across.T + np.eye(2))
    steps = np.mgrid[-4:4:41j, -4:4:41j].reshape(2, -1).T
    for _ in range(2):  # the second grid is as fine as the evidence
        offsets = centre + steps @ np.linalg.cholesky(covariance).T
        verticals = unit(down + offsets @ across)
        fits = np.exp(-((verticals @ planes.T / _LINE_SIGMA) ** 2) / 2) * 0.8 * _MOST_LEAN / _LINE_SIGMA
        odds = np.logaddexp(0, np.log((1 + fits) / 2) @ shares) - 2.5 * np.log1p((verticals @ clues.T / 2) ** 2).sum(1)
        weights = np.exp(odds - odds.max())
        centre = np.average(offsets, 0, weights)
        covariance = np.cov(offsets.T, aweights=weights, ddof=0) + covariance / 200
    return unit(down + centre @ across)


def squared(cameras: dict[int, Camera]) -> dict[int, Camera]:
    """A flat subject lies the way of most photos, or else of the first, with its middle at the origin."""
    turns = np.array([camera.rotation[0, 0] + 1j * camera.rotation[1, 0] for camera in cameras.values()])
    usual = complex(*_commonest(np.column_stack([turns.real, turns.imag])))
    angle = np.angle(usual) + np.median(np.angle((turns / usual) ** 4)) / 4
    middle = np.mean([camera.position for camera in cameras.values()], axis=0) * (1, 1, 0)
    turn = rotation_about(np.array([0, 0, angle]))
    return {id: replace(camera, position=camera.position - middle).in_world(turn) for id, camera in cameras.items()}
