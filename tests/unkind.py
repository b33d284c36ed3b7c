"""Photos that break the product's own models: true depth and occlusion, a tone curve, blur, and an odd lens.

Lengths are in metres, with y down and the eye at the origin.
"""

import cv2
import numpy as np

from tests.scenes import SIZE, View, flat_world, rotation, sphere_world

EYE_HEIGHT = 1.6
ARM = 0.35  # from the axis of the body, about which people turn, to the lens


def _rays(focal, size):
    """Fitzgibbon's division model about a point off the centre, on a sensor whose pixels are not quite square."""
    x, y = np.meshgrid(*(np.arange(side, dtype=np.float32) - (side - 1) / 2 for side in size))
    x, y = x * 1.002 - 3, y + 2
    shrink = 1 - 0.04 * (x * x + y * y) * 4 / (size[0] ** 2 + size[1] ** 2)
    return np.dstack([x / shrink + 3, y / shrink - 2, np.full_like(x, focal)])


def _surface(seed, u, v, pixels_per_metre):
    return flat_world(seed).colours(np.dstack([u * pixels_per_metre, v * pixels_per_metre, np.ones_like(u)]))


def shoot(yaw, pitch=0.0, roll=0.0, *, at=None, boards=(), fov=60.0, blur=0.0, gain=1.0, seed=0):
    """A far town, which the truth is of; the ground; and upright `boards` (bearing, distance, half width, top)."""
    turn, focal = rotation(yaw, pitch, roll), SIZE[0] / 2 / np.tan(np.radians(fov) / 2)
    eye, rays = ARM * turn[2] if at is None else np.array(at, float), _rays(focal, SIZE) @ turn
    pixels = sphere_world(sky=True, buildings=True).colours(rays)
    depth = np.where(rays[..., 1] > 0.12 * focal, (EYE_HEIGHT - eye[1]) / np.maximum(rays[..., 1], 1e-6), np.inf)
    x, _, z = np.moveaxis(eye + rays * np.minimum(depth, 1)[..., None], -1, 0)
    pixels = np.where(np.isfinite(depth)[..., None], _surface(1, x, z, 45), pixels)
    for k, (bearing, distance, half_width, top) in enumerate(boards):
        across, _, normal = rotation(bearing)
        reach = (distance - eye @ normal) / np.maximum(rays @ normal, 1e-3)
        hit = eye + rays * reach[..., None]
        shown = (reach < depth) & (np.abs(hit @ across) < half_width) & (hit[..., 1] > top)
        pixels[shown] = _surface(2 + k % 2, hit @ across, hit[..., 1], 400 / distance)[shown]
        depth = np.where(shown, reach, depth)
    light = gain * (pixels / np.float32(255)) ** 2.2
    light = cv2.GaussianBlur(light, None, blur) if blur else light
    levels = 255 * (1.35 * light / (light + 0.35)).clip(0, 1) ** 0.75  # a shoulder, as a camera's curve has
    levels += np.random.default_rng(seed).normal(0, 1.5, levels.shape)
    return View(levels.round().clip(0, 255).astype(np.uint8), turn, focal, 0)


def hand_held(yaws, seed=0, **scene):
    rng = np.random.default_rng(seed)
    poses = rng.normal([(yaw, -2, 0) for yaw in yaws], (2, 1, 0.7))
    return [shoot(*pose, gain=rng.uniform(0.7, 1.4), seed=k, **scene) for k, pose in enumerate(poses)]
