"""Turns the world so that the horizon is level and up is up."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import cv2
import numpy as np

from stitcher.align.lines import upright_edges
from stitcher.arrays import Floats
from stitcher.geometry.camera import Camera, Motion
from stitcher.geometry.rotation import rotation_about, unit
from stitcher.rasters import reduced
from stitcher.records.alignment import Pair, Preview
from stitcher.records.photo import Raster
from stitcher.workers import Workers

# Each clue is a vector that should be square to the vertical, to within so many radians.
_ROLL_DOUBT = np.radians(1.5)  # people hold a camera level
_ROW_DOUBT = np.radians(3)  # and keep their pitch from one photo of a row to the next
_PITCH_DOUBT = np.radians(12)  # and, when nothing else tells, look towards the horizon
_LINE_DOUBT = np.radians(0.8)  # an upright edge lies in a plane with the vertical
_HORIZON_DOUBT = np.radians(0.3)
_SIDEWAYS_COST = 1.5  # of believing that a photo lies on its side: as much as a roll of 6°
_ALIKE = 0.75  # cosine between two axes that point about the same way

_MOST_PHOTOS = 8  # searched for lines
_MOST_PIXELS = 225_000  # a larger preview is halved first
_SHORTEST_LINE = 0.06  # of the diagonal
_SHORTEST_HORIZON = 0.2
_EYE_HEIGHT = np.radians(6)  # from the cameras' horizon
_MOST_SLOPE = np.radians(3)  # a steeper edge is a hill, or runs into the distance
_MOST_LEAN = np.radians(12)  # of a line from the cameras' vertical, for it to be a candidate
_FEWEST_LINES = 3
_SAME_LINE = np.radians(2)  # lines whose planes are this near count as one: a pole that leans may be in many photos
_LEAST_AGREEMENT = 0.4  # share of the candidates that must point at one vertical; branches and rocks reach about 0.2


def levelled(
    motion: Motion, cameras: dict[int, Camera], links: Sequence[Pair], previews: Mapping[int, Preview], workers: Workers
) -> dict[int, Camera]:
    if motion is not Motion.ROTATION:
        return _squared(cameras)
    as_stored = {id: camera.rotation for id, camera in cameras.items()}
    _, down, clues = min(
        (_by_cameras(as_stored, 0, links), _by_cameras(*_upright(as_stored), links)), key=lambda fit: fit[0]
    )
    chosen = list(cameras)[:: -(-len(cameras) // _MOST_PHOTOS)]
    found = workers.map(lambda photo: _line_clues(previews[photo].grey, cameras[photo], down), chosen)
    planes, horizons = map(np.concatenate, zip(*found, strict=True))
    clues = np.vstack([clues, _plausible(horizons, clues, down) / _HORIZON_DOUBT])
    down = _with_lines(_vertical(clues, down, 12), clues, planes)
    right = unit(np.cross(down, np.eye(3)[np.abs(down).argmin()]))
    return {id: camera.in_world(np.array([right, down, np.cross(right, down)])) for id, camera in cameras.items()}


def _upright(rotations: dict[int, Floats]) -> tuple[dict[int, Floats], int]:
    """The rotations once the photos that lie on their side among the others are turned; and how many those are."""
    downs = np.array([rotation[1] for rotation in rotations.values()])
    alike = downs @ downs.T > _ALIKE
    down = unit(downs[alike[alike.sum(1).argmax()]].sum(0))
    sideways = {
        id: np.sign(rotation[0] @ down) for id, rotation in rotations.items() if abs(rotation[0] @ down) > _ALIKE
    }
    turned = {id: np.array([[0, -sign, 0], [sign, 0, 0], [0, 0, 1]]) @ rotations[id] for id, sign in sideways.items()}
    return rotations | turned, len(turned)


def _by_cameras(rotations: dict[int, Floats], turned: int, links: Sequence[Pair]) -> tuple[float, Floats, Floats]:
    """How unlikely it is that the cameras were held so; the vertical; and the clues (n, 3), divided by their doubts."""
    rows = []
    for link in links:
        a, b = rotations[link.a], rotations[link.b]
        step = b[2] - a[2]
        if abs(step @ (a[1] + b[1])) < 0.3 * abs(step @ (a[0] + b[0])):  # a step sideways
            rows.append(step / _ROW_DOUBT)
    rights, downs, aheads = np.swapaxes(list(rotations.values()), 0, 1)
    held = np.vstack([rights / _ROLL_DOUBT, aheads.mean(0) / _PITCH_DOUBT])
    clues = np.vstack([held, *rows])
    down = _vertical(clues, unit(downs.sum(0) + 1e-3 * downs[0]), 30)
    return float(np.log1p((held @ down / 2) ** 2).sum() + _SIDEWAYS_COST * turned), down, clues


def _vertical(clues: Floats, down: Floats, slack: float) -> Floats:
    """The direction most nearly square to the clues, under a Cauchy loss that narrows from `slack` doubts to 2."""
    for scale in np.geomspace(slack, 2, 8):
        weights = 1 / (1 + (clues @ down / scale) ** 2)
        # The faint pull towards the last estimate decides where the clues do not.
        best = np.linalg.eigh((clues.T * weights) @ clues - np.outer(down, down))[1][:, 0]
        down = best * np.copysign(1, best @ down)
    return down


def _line_clues(image: Raster, camera: Camera, down: Floats) -> tuple[Floats, Floats]:
    """Normals (n, 3) of the planes through the camera and each edge that is about upright; and the directions (m, 3)
    of the long edges that are about level at eye height, as a horizon or a far shore is.
    """
    image = reduced(image, 2) if image.pixels.size > _MOST_PIXELS else image
    grey = image.pixels
    diagonal = np.hypot(*grey.shape)
    upright = upright_edges(grey, round(_SHORTEST_LINE * diagonal))
    lying = upright_edges(cv2.transpose(grey), round(_SHORTEST_HORIZON * diagonal))[..., ::-1]
    upright, lying = (unit(camera.world_from_photo(image.to_photo(ends))) for ends in (upright, lying))
    planes, directions = unit(np.cross(upright[:, 0], upright[:, 1])), unit(lying[:, 0] - lying[:, 1])
    is_horizon = (np.abs(lying @ down).max(1, initial=0) < _EYE_HEIGHT) & (np.abs(directions @ down) < _MOST_SLOPE)
    return planes.compress(np.abs(planes @ down) < _MOST_LEAN, axis=0), directions[is_horizon]


def _plausible(horizons: Floats, clues: Floats, down: Floats) -> Floats:
    """Those that slope no more than the cameras leave in doubt. The others are paths, hills and roofs."""
    covariance = np.linalg.inv(clues.T @ clues + np.outer(down, down) / _HORIZON_DOUBT**2)
    doubt = np.sqrt((horizons @ covariance * horizons).sum(1) + _HORIZON_DOUBT**2)
    return horizons.compress(np.abs(horizons @ down) < 2.5 * doubt, axis=0)


def _with_lines(down: Floats, clues: Floats, planes: Floats) -> Floats:
    """The vertical that the lines and the cameras agree on; the cameras' own if the lines do not agree."""
    if len(planes) < _FEWEST_LINES:
        return down
    lines, shares = planes / _LINE_DOUBT, 1 / (np.abs(planes @ planes.T) > np.cos(_SAME_LINE)).sum(1)
    first, second = np.random.default_rng(0).integers(len(planes), size=(2, 300))
    candidates = np.cross(planes[first], planes[second])[first != second]
    candidates = np.vstack([down, unit(candidates + 1e-9 * down)])
    support = np.exp(-((candidates @ lines.T) ** 2) / 2) @ np.sqrt(shares)
    best = candidates[(support - np.log1p((candidates @ clues.T / 2) ** 2).sum(1)).argmax()]
    agreeing = np.abs(lines @ best) < 1.5
    if shares @ agreeing < max(_FEWEST_LINES, _LEAST_AGREEMENT * shares.sum()):
        return down
    return _vertical(np.vstack([clues, lines[agreeing]]), best * np.copysign(1, best @ down), 2)


def _squared(cameras: dict[int, Camera]) -> dict[int, Camera]:
    """A flat subject lies the way of most photos, or else of the first, with its middle at the origin."""
    turns = np.array([camera.rotation[0, 0] + 1j * camera.rotation[1, 0] for camera in cameras.values()])
    usual = turns[(np.outer(turns, turns.conj()).real > _ALIKE).sum(1).argmax()]
    angle = np.angle(usual) + np.median(np.angle((turns / usual) ** 4)) / 4
    middle = np.mean([camera.position for camera in cameras.values()], axis=0) * (1, 1, 0)
    turn = rotation_about(np.array([0, 0, angle]))
    return {id: replace(camera, position=camera.position - middle).in_world(turn) for id, camera in cameras.items()}
