"""The cameras of a 360° camera's two lenses, in a world that is upright and level."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from stitcher.align.bundle import FOCAL, SHIFT_X, SHIFT_Y, Bundle, BundleState
from stitcher.align.fit import Fit
from stitcher.align.lenses import LensKit
from stitcher.align.level import line_clues, with_lines
from stitcher.geometry.camera import Camera, Motion
from stitcher.geometry.lens import Lens
from stitcher.geometry.rotation import rotation_about, unit
from stitcher.image import grid
from stitcher.image.lines import straight_lines
from stitcher.image.raster import Raster
from stitcher.model.alignment import Pair, Preview
from stitcher.runtime.arrays import Floats, Pixels

_TILT_SIGMA = np.radians(5)  # nobody aims a 360° camera, so it leans more than others do
_SHIFT_GAIN = 0.8  # of the error, for an axis to leave the centre of its image circle
_FACE = Lens(400, 400, 200)  # a side of a cube about the camera, in which straight edges are straight
# Correlations with height, of brightness and of plainness, add up to this much before they overrule the usual side.
_USUAL_SIDE = 0.5
_SIDES = np.array([[0.0, 1, 0], [1, 0, 0], [0, -1, 0], [-1, 0, 0]])  # of the front picture, that may be down


def rig_cameras(
    previews: Sequence[Preview], lenses: Sequence[Lens], b_from_a: Floats, pair: Pair | None, lies_sideways: bool
) -> dict[int, Camera]:
    """The ring cannot tell one lens's angle from the other's, nor a shift from a tilt: the first values hold those."""
    views = [preview.view for preview in previews]
    state = BundleState(np.array([np.eye(3), b_from_a]), np.zeros((2, 3)), tuple(lenses))
    if pair:
        kit = LensKit(views, [0, 1], list(lenses), [True, True])
        bundle = Bundle.of(Motion.ROTATION, kit, [pair], len(pair.points))
        centred = Fit(kit, [pair], bundle, state, (FOCAL,)).settled()
        shifted = replace(centred, lens_terms=(FOCAL, SHIFT_X, SHIFT_Y)).settled(centred.bundle.noise)
        state = (shifted if shifted.error < _SHIFT_GAIN * centred.error else centred).state
        zoom = 2 / sum(first.focal / fitted.focal for first, fitted in zip(lenses, state.lenses, strict=True))
        alike = [fitted._replace(focal=zoom * first.focal) for first, fitted in zip(lenses, state.lenses, strict=True)]
        state = replace(state, lenses=tuple(alike))
    cameras = list(map(Camera, state.lenses, state.rotations))
    down = _levelled(previews, cameras, _lower_side(previews, cameras, int(lies_sideways)))
    return {view.id: camera.in_world(_upright(down)) for view, camera in zip(views, cameras, strict=True)}


def _upright(down: Floats) -> Floats:
    """New axes from old; ahead stays ahead."""
    right = unit(np.cross(down, (0, 0, 1)))
    return np.array([right, down, np.cross(right, down)])


def _seen(previews: Sequence[Preview], cameras: Sequence[Camera], rays: Floats) -> Pixels:
    """Grey levels along rays (m, n, 3)."""
    front, back = (
        grid.sample(preview.grey.pixels, preview.grey.from_photo(camera.photo_from_world(rays)))
        for preview, camera in zip(previews, cameras, strict=True)
    )
    return np.where(rays @ cameras[0].rotation[2] > 0, front, back)


def _lower_side(previews: Sequence[Preview], cameras: Sequence[Camera], usual: int) -> Floats:
    """A sensor may lie on any side. The sky or the ceiling is brighter and plainer than the ground."""
    rays = Lens(256, 256, 256 / np.pi, fisheye=True).unproject(np.mgrid[:256, :256].T.astype(float))
    rays, inside = np.vstack([rays, rays * (1, 1, -1)]), np.vstack([rays[..., 2] > 0.1] * 2)
    levels = np.log(_seen(previews, cameras, rays).astype(np.float32) + 16)
    detail = np.log(cv2.blur(np.abs(cv2.Laplacian(levels, -1)), (5, 5)) + 0.02)
    heights = -rays[inside] @ _SIDES.T
    clues = [(each[inside] - each[inside].mean()) / (each[inside].std() + 1e-3) for each in (levels, -detail)]
    scores = np.sum(clues, 0) @ heights / len(heights) / heights.std()
    return np.asarray(_SIDES[(scores + _USUAL_SIDE * (np.arange(4) == usual)).argmax()])


def _levelled(previews: Sequence[Preview], cameras: Sequence[Camera], down: Floats) -> Floats:
    """By the upright edges all around."""
    rays, planes = _FACE.unproject(np.mgrid[: _FACE.width, : _FACE.height].T.astype(float)), []
    for yaw in np.radians(range(0, 360, 60)):
        face = Camera(_FACE, rotation_about(np.array([0, yaw, 0])) @ _upright(down))
        lines = straight_lines(Raster(_seen(previews, cameras, rays @ face.rotation)))
        planes.append(line_clues(lines, face, down)[0])
    return with_lines(down, _upright(down)[::2] / _TILT_SIGMA, np.concatenate(planes))
