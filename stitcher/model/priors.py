"""What GPS and a gimbal say about where a photo was taken."""

from collections.abc import Iterable, Sequence

import numpy as np

from stitcher.geometry.rotation import rotation_about
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats

_EARTH_RADIUS = 6_371_000  # metres


def metres(views: Iterable[View]) -> Floats:
    """Places (n, 3) from the centre of the earth; NaN where there is none."""
    latitude, longitude = np.radians([view.place or (np.nan, np.nan) for view in views]).reshape(-1, 2).T
    ring = np.cos(latitude)
    return np.stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)], -1).dot(_EARTH_RADIUS)


def east_south(views: Sequence[View]) -> Floats:
    """Places (n,) as x + iy in metres, as on a map with north up, about the first. All must have one."""
    latitude, longitude = np.radians([view.place or (np.nan, np.nan) for view in views]).T
    east = np.angle(np.exp(1j * (longitude - longitude[0]))) * np.cos(latitude[0])
    return np.asarray(_EARTH_RADIUS * (east - 1j * (latitude - latitude[0])))


def gimbal_rotations(views: Iterable[View]) -> Floats:
    """Each camera_from_world (n, 3, 3), where z is north and y is down; NaN where there is no gimbal."""
    return rotations_of(np.radians([view.gimbal or (np.nan,) * 3 for view in views]))


def rotations_of(angles: Floats) -> Floats:
    """The camera_from_world (n, 3, 3) of cameras turned right, then up, then clockwise by angles (n, 3)."""
    yaw, pitch, roll = rotation_about(angles.T[..., None] * np.eye(3)[[1, 0, 2], None])
    return np.asarray((yaw @ pitch @ roll).mT)
