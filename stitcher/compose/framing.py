"""Chooses the projection, where it looks, and the canvas that holds all photos."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from stitcher.compose.crop import best_rectangle, crop_box
from stitcher.compose.overview import Overview, mosaic
from stitcher.compose.rectify import rectified
from stitcher.compose.warped_preview import WarpedPreview
from stitcher.geometry import projection as projections
from stitcher.geometry.camera import Camera
from stitcher.geometry.canvas import Canvas
from stitcher.geometry.projection import Projection
from stitcher.geometry.rotation import rotation_about, unit
from stitcher.image import grid
from stitcher.image.footprint import extent_of, sample_rays
from stitcher.model.alignment import Alignment, Preview
from stitcher.model.options import Options
from stitcher.runtime.arrays import Floats
from stitcher.runtime.errors import StitchError

# Angles up to which a projection looks natural.
_PLANAR_RADIUS = np.radians(52)  # from its axis; there it stretches 2.6 times
_CYLINDRICAL_LATITUDE = np.radians(60)
_STEREOGRAPHIC_RADIUS = np.radians(85)
_STEEP_GAZE = np.radians(50)  # around a pole, longitudes would smear the picture into a strip
_LEVEL_GAZE = np.radians(25)  # a picture whose middle is nearer the horizon keeps its verticals upright
_COLUMN_WIDTH = np.radians(50)  # either side of the meridian, for a sweep to count as vertical
_ONE_AXIS = 0.9  # cosine between each camera's right and the axis of such a sweep
_NARROWEST_GAP = np.radians(3)  # a narrower one lies between the points that stand for the photos
_TALL = 1.6  # times its width; such a sweep is worth bending its verticals for
_SLIVER = 0.1  # of a pixel; one that is covered but for this still belongs to the picture
_GRAZING = 0.1  # a photo's corner may be at most ten times as deep in the view as its camera is from a flat subject
_SKETCH_CELLS = 12_000
_RIVAL_RADIUS = np.radians(62)  # from its axis, up to which a planar picture may stand in for a cylindrical one
_RIVAL_GAIN = 1.15  # times what the usual projection's crop keeps, for another to be chosen
_CUT_WIDTH = np.radians(12)  # of the strip around the cut of a full circle that should hold little to see
_DOWN = np.array([0.0, 1, 0])


@dataclass(frozen=True)
class Aim:
    projection: Projection
    cameras: dict[int, Camera]  # in a world that is turned to put the picture in its middle
    down: Floats | None  # in that world; None for a flat subject

    def turned(self, new_from_old: Floats) -> "Aim":
        cameras = {view: camera.in_world(new_from_old) for view, camera in self.cameras.items()}
        return Aim(self.projection, cameras, None if self.down is None else new_from_old @ self.down)

    @cached_property
    def rays(self) -> Floats:
        return unit(np.concatenate([sample_rays(camera) for camera in self.cameras.values()]))

    @cached_property
    def extent(self) -> Floats:
        return extent_of(self.cameras.values(), self.projection)

    @property
    def is_closed(self) -> bool:
        return self.projection.wraps and bool(np.ptp(self.extent[:, 0]) >= 2 * np.pi)


def aim(alignment: Alignment, previews: Mapping[int, Preview], options: Options, frame: Canvas | None) -> Aim:
    """A project's `frame` keeps its projection, and is turned only as the user asks."""
    motion, cameras = alignment.motion, alignment.cameras
    yaw, pitch, roll = rotation_about(np.radians(np.diag([-options.pitch, -options.yaw, -options.roll])))[[1, 0, 2]]
    asked = roll @ pitch @ yaw
    if motion.is_flat:
        if options.yaw or options.pitch:
            raise StitchError("The photos show a flat subject, which takes only --roll. Or add --mode rotation.")
        if frame:
            return Aim(projections.SUBJECT_PLANE if options.roll else projection_of(frame), cameras, None).turned(asked)
        if any(
            (camera.lens.unproject(camera.lens.outline(1)) @ camera.rotation[:, 2]).min() < _GRAZING
            for camera in cameras.values()
        ):
            raise StitchError("The photos look along the subject, so no flat picture holds them. Try --mode rotation.")
        if alignment.geo:  # north is up
            return Aim(projections.SUBJECT_PLANE, cameras, None)
        return Aim(projections.SUBJECT_PLANE, rectified(motion, cameras, previews), None).turned(asked)
    if frame and not options.turns:
        return Aim(projection_of(frame), cameras, _DOWN)
    if frame:
        found = Aim(projections.BY_NAME[frame.projection.name], cameras, _DOWN)
    else:
        found, gaze = _by_geometry(Aim(projections.SPHERICAL, cameras, _DOWN), options.projection)
        if options.template is None:  # whose runs must all have one canvas
            found = _by_content(found, gaze, previews, options.projection == "auto")
    if options.turns:
        found = found.turned(asked)
        is_auto = options.projection == "auto" and not frame
        if is_auto and found.projection is projections.PLANAR and found.rays[:, 2].min() < np.cos(_RIVAL_RADIUS):
            found = replace(found, projection=projections.SPHERICAL)
        if found.projection.wraps:  # an open picture stays in one piece
            found = found.turned(rotation_about(-_DOWN * _middle(np.arctan2(*found.rays[:, [0, 2]].T), closed=0)))
    if found.projection in (projections.PLANAR, projections.PANINI):
        _check_fits(found.cameras.values(), found.projection)
    return found


def _by_geometry(level: Aim, name: str) -> tuple[Aim, Floats]:
    """The aim; and the turn that would make it face the picture's middle."""
    rights, rays = np.array([camera.rotation[0] for camera in level.cameras.values()]), level.rays
    right = np.linalg.svd(rights, full_matrices=False)[2][0]
    is_column = np.abs(rays @ right).max() < np.sin(_COLUMN_WIDTH) and np.abs(rights @ right).min() > _ONE_AXIS
    if is_column:  # past the zenith, longitudes say nothing about which way the sweep faces
        yaw = -np.arctan2(*(right * np.sign(right @ (rights.sum(0) + 1e-3 * rights[0])))[[2, 0]])
    else:
        yaw = _middle(np.arctan2(rays[:, 0], rays[:, 2]))
    new_from_old = rotation_about(-_DOWN * yaw)
    rays = rays @ new_from_old.T
    pitch = _middle(np.arctan2(rays[:, 1], rays[:, 2]))
    gaze = rotation_about(np.array([pitch, 0, 0]))
    if not is_column and rays[:, 2].min() < -np.cos(_LEVEL_GAZE) and (rays @ gaze[2]).min() < 0:
        pitch, gaze = 0, np.eye(3)  # a ring or a sphere has no middle
    is_level = abs(pitch) < _LEVEL_GAZE
    projection = projections.BY_NAME.get(name) or _best_projection(rays, rays @ gaze.T, pitch, is_column)
    faces_picture = projection in (projections.PLANAR, projections.PANINI, projections.STEREOGRAPHIC) and not is_level
    if faces_picture or projection is projections.TRANSVERSE_MERCATOR:
        new_from_old, gaze = gaze @ new_from_old, np.eye(3)
    found = replace(level, projection=projection).turned(new_from_old)
    if name == "auto" and found.is_closed:  # 360° viewers take no other
        found = replace(found, projection=projections.SPHERICAL)
    return found, gaze


def _by_content(found: Aim, gaze: Floats, previews: Mapping[int, Preview], is_auto: bool) -> Aim:
    """Cuts a full circle where there is least to see. Another picture may take a projection whose crop loses less."""
    if found.is_closed:
        sketch = _sketch(found, previews)
        columns = np.tile(sketch.worth.sum(0) / np.maximum(sketch.solid.sum(0), 1), 3)[None]
        costs = np.split(cv2.GaussianBlur(columns, (0, 0), _CUT_WIDTH / 2 * sketch.canvas.scale)[0], 3)[1]
        return found.turned(rotation_about(-_DOWN * (costs.argmin() + 0.5) / sketch.canvas.scale))
    if not (is_auto and found.projection.wraps):
        return found
    planar = replace(found, projection=projections.PLANAR)
    rivals = [each for each in (planar, planar.turned(gaze)) if each.rays[:, 2].min() > np.cos(_RIVAL_RADIUS)]
    if abs(gaze[1, 2]) > np.sin(_LEVEL_GAZE) / 2 and np.ptp(found.extent[:, 0]) < np.pi:
        rivals.append(found.turned(gaze))
    if not rivals:
        return found
    sketch = _sketch(found, previews)
    least = _RIVAL_GAIN * sketch.worth[crop_box(sketch, fills=True).slices].sum()
    first = next(iter(found.cameras))
    for rival in rivals if least < sketch.worth.sum() else ():
        if (kept := _kept(sketch, rival, rival.cameras[first].rotation.T @ found.cameras[first].rotation)) > least:
            found, least = rival, _RIVAL_GAIN * kept
    return found


def _sketch(found: Aim, previews: Mapping[int, Preview]) -> Overview:
    canvas = canvas_of_at_most(_SKETCH_CELLS / 1e6, found.extent, found.projection, math.inf)
    photos = (WarpedPreview.of(previews[view], camera, canvas) for view, camera in found.cameras.items())
    return Overview.of(canvas, *mosaic(photos, canvas), found.down, canvas.corners(canvas.box))


def _kept(sketch: Overview, rival: Aim, rival_from_sketch: Floats) -> float:
    """How much of the sketch's worth the best crop keeps under another aim."""
    canvas = canvas_of_at_most(_SKETCH_CELLS / 1e6, rival.extent, rival.projection, math.inf)
    rays = canvas.world_from_canvas(*grid.cell_centres(canvas.box))
    points = sketch.canvas.canvas_from_world(rays @ rival_from_sketch).astype(np.float32)
    usable = sketch.solid | sketch.open_sky | sketch.pinholes
    allowed = cv2.remap(usable.view(np.uint8), points, None, cv2.INTER_NEAREST) > 0
    steps = np.stack([np.gradient(points, axis=axis) for axis in (0, 1)])
    areas = np.abs(steps[0, ..., 0] * steps[1, ..., 1] - steps[0, ..., 1] * steps[1, ..., 0])
    worth = grid.sample(sketch.worth, points) * areas
    return float(worth[best_rectangle(allowed, worth).slices].sum())


def _check_fits(cameras: Iterable[Camera], projection: Projection) -> None:
    """The other projections lose at most a cap around a pole. These would drop whole photos, or be enormous."""
    if (np.abs(extent_of(cameras, projection)) >= projection.reach).any():
        raise StitchError(f"The photos span too wide a view for a {projection.name} projection. Use spherical or auto.")


def _best_projection(level_rays: Floats, faced_rays: Floats, pitch: float, is_column: bool) -> Projection:
    if (level_rays if abs(pitch) < _LEVEL_GAZE else faced_rays)[:, 2].min() > np.cos(_PLANAR_RADIUS):
        return projections.PLANAR
    if np.abs(level_rays[:, 1]).max() < np.sin(_CYLINDRICAL_LATITUDE):
        return projections.CYLINDRICAL
    width, height = np.ptp(projections.TRANSVERSE_MERCATOR.plane_from_world(faced_rays), axis=0)
    if is_column and height > _TALL * width:
        return projections.TRANSVERSE_MERCATOR
    faces_pole = abs(pitch) > _STEEP_GAZE and faced_rays[:, 2].min() > np.cos(_STEREOGRAPHIC_RADIUS)
    return projections.STEREOGRAPHIC if faces_pole else projections.SPHERICAL


def _middle(angles: Floats, closed: float | None = None) -> float:
    """The angle opposite the widest gap between these. If they close the circle: `closed`, or the first."""
    ordered = np.sort(angles)
    gaps = np.diff(ordered, append=ordered[0] + 2 * np.pi)
    if gaps.max() < _NARROWEST_GAP:
        return float(angles[0] if closed is None else closed)
    return float((ordered[gaps.argmax()] + gaps.max() / 2) % (2 * np.pi) - np.pi)


def projection_of(frame: Canvas) -> Projection:
    """A given canvas's projection, with its reach set to the canvas's edges."""
    x, y = np.abs(frame.corners(frame.box)).max(0).tolist()
    return replace(frame.projection, reach=(np.pi if frame.projection.wraps else x, y))


def within_limit(frame: Canvas, megapixels: float | None) -> Canvas:
    if frame.box.area <= (megapixels or math.inf) * 1e6:
        return frame
    return canvas_of_at_most(megapixels, frame.corners(frame.box), frame.projection, frame.scale)


def canvas_of_at_most(megapixels: float | None, corners: Floats, projection: Projection, scale: float) -> Canvas:
    """Like `canvas_within`, at a lower scale if need be."""
    width, height = corners[1] - corners[0]
    area = (min(width, 2 * np.pi) if projection.wraps else width) * height
    return canvas_within(corners, projection, min(scale, math.sqrt((megapixels or math.inf) * 1e6 / area)))


def canvas_within(corners: Floats, projection: Projection, scale: float) -> Canvas:
    """The canvas that fills a rectangle of the plane. For a full circle, the scale is rounded to fit whole pixels."""
    if projection.wraps and corners[1, 0] - corners[0, 0] > 2 * np.pi - 1e-9:
        scale = max(1, math.floor(np.pi * scale / 2)) * 2 / np.pi
        corners = np.column_stack([(-np.pi, np.pi), corners[:, 1]])
    # The plane's origin lies on a corner of a pixel, as in Hugin and GPano, which can state no other.
    (left, top), (right, bottom) = np.ceil(corners[0] * scale - _SLIVER), np.floor(corners[1] * scale + _SLIVER)
    centre = (float(-left - 0.5), float(-top - 0.5))
    return Canvas(projection, scale, centre, max(1, int(right - left)), max(1, int(bottom - top)))
