"""Places photos that have nothing to match, such as pure sky or water: by a gimbal, GPS or the pattern of the shots."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from stitcher.align.evidence import is_regular
from stitcher.align.lenses import kind
from stitcher.align.overlaps import contradicts, is_plain, overlapping
from stitcher.geometry.camera import Camera, Motion
from stitcher.geometry.rotation import best_rotation, rotation_about
from stitcher.model.alignment import Preview
from stitcher.model.graph import ViewGraph
from stitcher.model.priors import east_south, gimbal_rotations, rotations_of
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats, Mask

# How well a prior must predict the photos that matches placed, as a share of a photo's diagonal.
_PATTERN_ERROR, _SENSOR_ERROR = 0.02, 0.08

# The cameras that it expects of the views, if it holds for those that are known.
Prior = Callable[[Sequence[View], Mapping[int, Camera]], list[Camera] | None]


def spares(graph: ViewGraph, group: Sequence[int], previews: Mapping[int, Preview]) -> dict[int, View]:
    """The unlinked photos that a prior might place in a group: plain ones shot along with it, by the same camera."""
    alone = {each[0] for each in graph.groups if len(each) == 1}
    usual, order, found = graph.views[group[len(group) // 2]], sorted(graph.views), {}
    if (
        graph.corners
        or not alone
        or not (usual.gimbal or (usual.place and len(group) > 3) or is_regular(graph.among(group)))
    ):
        return {}
    for photos in (order, order[::-1]):
        members, is_along = set(group), False
        for photo in photos:
            is_along = photo in members or (is_along and photo in alone and kind(graph.views[photo]) == kind(usual))
            if is_along and photo in alone:
                found[photo] = graph.views[photo]
    return {photo: view for photo, view in found.items() if view.gimbal or is_plain(previews[photo])}


def by_position(
    graph: ViewGraph, previews: Mapping[int, Preview], motion: Motion, cameras: Mapping[int, Camera]
) -> dict[int, Camera]:
    """Cameras for those of the other photos that adjoin the picture where they are expected, and do not clash there."""
    views = [view for _, view in sorted(graph.views.items())]
    if len(views) == len(cameras):
        return {}
    priors: list[Prior] = (
        [partial(_by_corners, graph.corners), _by_gps, _by_stage] if motion.is_flat else [_by_gimbal, _by_head]
    )
    found = next(filter(None, (prior(views, cameras) for prior in priors)), [])
    expected = {
        view.id: camera
        for view, camera in zip(views, found, strict=False)
        if np.isfinite(camera.camera_from_world).all()
    }
    expected, placed = expected | dict(cameras), set(cameras)
    keys = [key for key in overlapping(expected, least=0.01) if not placed.issuperset(key)]
    while adjoining := [key for key in keys if len(placed.intersection(key)) == 1]:
        clashing = {photo for key in adjoining if contradicts(previews, expected, key) for photo in key} - placed
        placed |= {photo for key in adjoining for photo in key} - clashing
        keys = [key for key in keys if clashing.isdisjoint(key)]
    return {photo: expected[photo] for photo in placed - cameras.keys()}


def _by_gimbal(views: Sequence[View], cameras: Mapping[int, Camera]) -> list[Camera] | None:
    stated, (known, usual) = gimbal_rotations(views), _known(views, cameras)
    if not np.isfinite(stated[known]).all():
        return None
    fitted = np.array([camera.rotation for camera in cameras.values()])
    expected = stated @ best_rotation(fitted.reshape(-1, 3), stated[known].reshape(-1, 3))
    holds = _holds(np.linalg.norm(expected[known] - fitted, axis=2).max(1), usual, _SENSOR_ERROR)
    return [replace(usual, rotation=rotation) for rotation in expected] if holds else None


def _by_gps(views: Sequence[View], cameras: Mapping[int, Camera]) -> list[Camera] | None:
    """A photo faces as its gimbal says; without one, as the placed photo that was shot nearest in turn."""
    places, (known, usual) = east_south(views), _known(views, cameras)
    if len(cameras) < 3 or not np.isfinite(places[known]).all():
        return None
    fitted = np.array([camera.position[:2] @ (1, 1j) for camera in cameras.values()])
    terms = np.column_stack([places, np.ones(len(views))])
    expected = terms @ np.linalg.lstsq(terms[known], fitted)[0]
    if not _holds(expected[known] - fitted, usual, _SENSOR_ERROR):
        return None
    found, placed = [], [view for view in views if view.id in cameras]
    ids = np.array([view.id for view in placed])
    for view, place in zip(views, expected, strict=True):
        nearest = placed[np.abs(ids - view.id).argmin()]
        turn = np.radians(view.gimbal[0] - nearest.gimbal[0]) if view.gimbal and nearest.gimbal else 0
        camera = cameras[nearest.id]
        rotation = rotation_about(np.array([0, 0, -turn])) @ camera.rotation
        found.append(
            replace(camera, rotation=rotation, position=np.array([place.real, place.imag, camera.position[2]]))
        )
    return found


def _by_corners(
    corners: Mapping[int, complex], views: Sequence[View], cameras: Mapping[int, Camera]
) -> list[Camera] | None:
    """For tiles on a stage that shifts do not fit. Each takes its step from the nearest that matches placed."""
    if not corners:
        return None
    found, ids, places = [], list(cameras), np.array([corners[photo] for photo in cameras])
    for view in views:
        nearest = ids[np.abs(places - corners[view.id]).argmin()]
        camera, step = cameras[nearest], corners[view.id] - corners[nearest]
        move = np.array([step.real, step.imag, 0]) @ camera.rotation / camera.resolution
        found.append(replace(camera, position=camera.position + move * (1, 1, 0)))
    return found


def _by_stage(views: Sequence[View], cameras: Mapping[int, Camera]) -> list[Camera] | None:
    known, usual = _known(views, cameras)
    places = _lattice(np.array([camera.position[:2] for camera in cameras.values()]), known, usual, period=np.inf)
    return None if places is None else [replace(usual, position=np.append(each, usual.position[2])) for each in places]


def _by_head(views: Sequence[View], cameras: Mapping[int, Camera]) -> list[Camera] | None:
    known, usual = _known(views, cameras)
    x, y, z = np.array([camera.rotation[2] for camera in cameras.values()]).T
    angles = _lattice(np.column_stack([np.arctan2(x, z), -np.arcsin(y)]), known, usual, period=2 * np.pi)
    if angles is None:
        return None
    roll = np.arctan2(usual.rotation[0, 1], usual.rotation[1, 1])
    return [replace(usual, rotation=each) for each in rotations_of(np.insert(angles, 2, roll, axis=1))]


def _lattice(poses: Floats, known: Mask, usual: Camera, period: float) -> Floats | None:
    """All poses (n, 2), if the `known` ones are most of a grid that was shot in rows, one way or to and fro."""

    def wrapped(values: Floats) -> Floats:
        return values if period == np.inf else (values + period / 2) % period - period / 2

    count, row_of = len(known), np.cumsum(known) - 1
    for columns in (each for each in range(count, 1, -1) if count % each == 0 and 2 * len(poses) > count):
        raster = np.arange(count).reshape(-1, columns)
        snake = np.where(np.arange(len(raster))[:, None] % 2, raster[:, ::-1], raster)
        for shots in (raster, snake):
            expected = np.zeros((count, 2))
            for axis, lines in enumerate((shots, shots.T)):
                before, after = lines[:-1][both := known[lines[:-1]] & known[lines[1:]]], lines[1:][both]
                step = (
                    np.median(wrapped(poses[row_of[after]] - poses[row_of[before]]), axis=0) if both.any() else np.nan
                )
                expected[shots] += np.indices(shots.shape)[axis, ..., None] * (step if len(lines) > 1 else 0)
            expected += poses[0] - expected[known][0]
            expected += np.median(wrapped(poses - expected[known]), axis=0)
            if len(poses) > 3 and _holds(
                np.linalg.norm(wrapped(poses - expected[known]), axis=1), usual, _PATTERN_ERROR
            ):
                return expected
    return None


def _known(views: Sequence[View], cameras: Mapping[int, Camera]) -> tuple[Mask, Camera]:
    """Which of the views have a camera; and a typical one."""
    return np.array([view.id in cameras for view in views]), list(cameras.values())[len(cameras) // 2]


def _holds(errors: Floats, usual: Camera, limit: float) -> bool:
    """For errors in radians, or in distances to a flat subject."""
    return bool(np.percentile(np.abs(errors), 85) * usual.resolution < limit * usual.lens.diagonal)
