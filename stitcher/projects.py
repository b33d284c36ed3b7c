"""What becomes of a Hugin project under the user's options."""

import math
from collections.abc import Sequence

import numpy as np

from stitcher.compose.alone import alone
from stitcher.compose.framing import canvas_of_at_most, extent_of, reaching
from stitcher.errors import StitchError
from stitcher.files.pto.read import Project
from stitcher.geometry.canvas import Canvas
from stitcher.options import Options
from stitcher.records.composition import Composition

_FIXED_BY_PROJECT = ("mode", "lens", "fov")
_EMPTIEST = 200  # canvas area per photo area; planning takes memory in proportion


def view_of(project: Project, options: Options, name: str) -> Canvas | None:
    """The project's own canvas; None if another projection was asked for, which needs a new one."""
    view = project.canvas if options.crop is False else project.canvas.cropped(project.crop)
    if options.projection not in ("auto", view.projection.name) and not project.alignment.motion.is_flat:
        return None
    _check_spread(project, view, name)
    if view.box.area <= (options.max_megapixels or math.inf) * 1e6:
        return view
    return canvas_of_at_most(options.max_megapixels, view.corners(view.box), view.projection, view.scale)


def unused(project: Project, options: Options, name: str) -> Sequence[str]:
    """A note on the options that the project overrules."""
    names = [key for key in _FIXED_BY_PROJECT if getattr(options, key) != getattr(Options, key)]
    if project.alignment.motion.is_flat and options.projection not in ("auto", "planar"):
        names.append("projection")
    return [f"{name} sets the geometry, so these options have no effect: {', '.join(names)}."] if names else []


def check_shown(composition: Composition, name: str) -> None:
    if not any(alone(layer, composition) for layer in composition.layers):
        raise StitchError(f"No photo of {name} lies within its canvas and crop. Fit the panorama in Hugin's preview.")


def _check_spread(project: Project, view: Canvas, name: str) -> None:
    cameras = project.alignment.cameras.values()
    low, high = extent_of(cameras, reaching(view))
    area = np.prod(high - low) * np.median([camera.resolution for camera in cameras]) ** 2
    if area > _EMPTIEST * sum(photo.box.area for photo in project.photos):
        raise StitchError(
            f"{name} spreads its photos over more than {_EMPTIEST:,} times their area. "
            "In Hugin, check their fields of view and positions, or narrow the panorama's."
        )
