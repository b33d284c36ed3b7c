"""What GPS and a gimbal say about where a photo was taken."""

from collections.abc import Iterable

import numpy as np

from stitcher.model.view import View
from stitcher.runtime.arrays import Floats

_EARTH_RADIUS = 6_371_000  # metres


def metres(views: Iterable[View]) -> Floats:
    """Places (n, 3) from the centre of the earth; NaN where there is none."""
    latitude, longitude = np.radians([view.place or (np.nan, np.nan) for view in views]).reshape(-1, 2).T
    ring = np.cos(latitude)
    return np.stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)], -1).dot(_EARTH_RADIUS)
