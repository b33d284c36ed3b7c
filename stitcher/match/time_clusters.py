"""Sittings: photos taken at about one time and place, which are compared with each other first."""

from collections.abc import Iterable

import numpy as np

from stitcher.model.view import View

_PAUSE = 120  # seconds between two frames of one panorama: enough to move a tripod's head and wait for a passer-by
_STEP = 200  # metres between them: a drone's stride, or a poor GPS fix
_EARTH_RADIUS = 6_371_000  # metres


def time_clusters(photos: Iterable[View]) -> list[list[int]]:
    """DBSCAN (Ester et al., 1996). Two photos make a panorama, so any photo with a neighbour is a core point.

    Photos without a time, or without a neighbour, are in no sitting. An unknown place is near every other.
    """
    dated = sorted((photo for photo in photos if photo.taken is not None), key=lambda photo: photo.taken or 0)
    times = np.array([photo.taken for photo in dated], float)
    latitude, longitude = np.radians([photo.place or (np.nan, np.nan) for photo in dated]).reshape(-1, 2).T
    places = _EARTH_RADIUS * np.stack(
        [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)], -1
    )
    firsts, ends = np.searchsorted(times, times - _PAUSE), np.searchsorted(times, times + _PAUSE, "right")
    free, found = np.ones(len(dated), bool), []
    for start in range(len(dated)):
        cluster, free[start] = [start] if free[start] else [], False
        for core in cluster:
            near = firsts[core] + np.flatnonzero(free[firsts[core] : ends[core]])
            near = near[~(np.linalg.norm(places[near] - places[core], axis=1) > _STEP)]
            free[near] = False
            cluster += near.tolist()
        if len(cluster) > 1:
            found.append(sorted(dated[index].id for index in cluster))
    return found
