"""Measures a panorama of generated views against their truth."""

import numpy as np

import stitcher
from stitcher.geometry.rotation import best_rotation, unit


def stitched(views, **options):
    return stitcher.stitch([view.pixels for view in views], **options)


def _probes(view):
    return np.mgrid[0.05:0.95:7j, 0.05:0.95:7j].reshape(2, -1).T * view.size


def _found_and_true(panorama, views):
    cameras = {layer.view.index: layer.camera for layer in panorama.plan.layers}
    found = np.concatenate([camera.world_from_photo(_probes(views[id])) for id, camera in cameras.items()])
    return found, np.concatenate([views[id].to_world(_probes(views[id])) for id in cameras])


def true_from_found(panorama, views):
    """The turn between the panorama's world and the true one."""
    found, true = _found_and_true(panorama, views)
    return best_rotation(unit(found), true)


def shape_px(panorama, views):
    """The 90th percentile of the distance from the true geometry, after the best turn or similarity."""
    found, true = _found_and_true(panorama, views)
    if panorama.describe()["mode"] == "rotation":
        errors = np.linalg.norm(unit(found) @ true_from_found(panorama, views).T - true, axis=1) * views[0].focal
    else:
        here, there = (points[:, :2] / points[:, 2:] @ (1, 1j) for points in (found, true))
        errors = np.abs(np.polyval(np.polyfit(here, there, 1), here) - there)
    return np.percentile(errors, 90)


def tilt_degrees(panorama, views):
    return np.degrees(np.arccos(min(1, true_from_found(panorama, views)[1, 1])))


def true_picture(panorama, views, world):
    """What the panorama of a turning camera should show."""
    canvas = panorama.plan.canvas
    rays = canvas.world_from_canvas(np.arange(canvas.width)[None], np.arange(canvas.height)[:, None])
    return world.colours(unit(rays) @ true_from_found(panorama, views).T)
