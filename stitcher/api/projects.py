"""What becomes of a Hugin project under the user's options."""

import math
from collections.abc import Sequence

import numpy as np

from stitcher.compose.framing import canvas_of_at_most, projection_of
from stitcher.geometry.canvas import Canvas
from stitcher.hugin.read import Project
from stitcher.image.footprint import extent_of
from stitcher.model.options import Options
from stitcher.model.plan import Plan
from stitcher.render.tiles import single_layer
from stitcher.runtime.errors import StitchError

_FIXED_BY_PROJECT = ("mode", "lens", "fov")
_EMPTIEST = 200  # canvas area per photo area; planning takes memory in proportion


def frame_of(project: Project, options: Options, name: str) -> Canvas | None:
    """The project's own canvas; None if another projection was asked for, which needs a new one."""
    frame = project.canvas if options.crop is False else project.canvas.cropped(project.crop)
    if options.projection not in ("auto", frame.projection.name) and not project.alignment.motion.is_flat:
        return None
    _check_spread(project, frame, name)
    if frame.box.area <= (options.max_megapixels or math.inf) * 1e6:
        return frame
    return canvas_of_at_most(options.max_megapixels, frame.corners(frame.box), frame.projection, frame.scale)


def unused(project: Project, options: Options, name: str) -> Sequence[str]:
    """A note on the options that the project overrules."""
    names = [key for key in _FIXED_BY_PROJECT if getattr(options, key) != getattr(Options, key)]
    if project.alignment.motion.is_flat and options.projection not in ("auto", "planar"):
        names.append("projection")
    return [f"{name} sets the geometry, so these options have no effect: {', '.join(names)}."] if names else []


def check_shown(plan: Plan, name: str) -> None:
    if not any(single_layer(layer, plan) for layer in plan.layers):
        raise StitchError(f"No photo of {name} lies within its canvas and crop. Fit the panorama in Hugin's preview.")


def _check_spread(project: Project, frame: Canvas, name: str) -> None:
    cameras = project.alignment.cameras.values()
    low, high = extent_of(cameras, projection_of(frame))
    area = np.prod(high - low) * np.median([camera.resolution for camera in cameras]) ** 2
    if area > _EMPTIEST * sum(photo.box.area for photo in project.views):
        raise StitchError(
            f"{name} spreads its photos over more than {_EMPTIEST:,} times their area. "
            "In Hugin, check their fields of view and positions, or narrow the panorama's."
        )
