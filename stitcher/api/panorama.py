"""A stitched panorama. Its pixels are rendered on demand."""

import os
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from stitcher.api import mapping
from stitcher.api.cache import ImageCache
from stitcher.api.results import describe_geometry, layers_as_given
from stitcher.geometry.box import Box
from stitcher.io.encoders import EXR, TIFF, encoder_for
from stitcher.io.inputs import identity
from stitcher.io.positions import write_positions
from stitcher.io.write import (
    check_map_output,
    check_output,
    check_positions_output,
    check_project_output,
    check_size,
    is_ome,
    write_light,
    write_map,
    write_picture,
    write_planes,
)
from stitcher.model.alignment import Alignment, LeftOut
from stitcher.model.options import DEFAULT_QUALITY, QUALITIES, check_whole
from stitcher.model.plan import Layer, Plan
from stitcher.model.view import Picture, View, inputs_of
from stitcher.render.tiles import as_array, render, single_layer
from stitcher.runtime import lazy
from stitcher.runtime.arrays import Floats, Pixels
from stitcher.runtime.errors import StitchError
from stitcher.runtime.progress import Stopwatch
from stitcher.runtime.workers import Workers

if TYPE_CHECKING:
    from stitcher.api import brackets, light, planes, projects
    from stitcher.io import layers as layer_files
else:
    projects, layer_files = lazy.module("stitcher.api.projects"), lazy.module("stitcher.io.layers")
    brackets, light = lazy.module("stitcher.api.brackets"), lazy.module("stitcher.api.light")
    planes = lazy.module("stitcher.api.planes")


@dataclass(frozen=True)
class Panorama:
    cache: ImageCache
    alignment: Alignment
    plan: Plan
    omitted: list[LeftOut]  # with the ids of `cache` and `alignment`, which `left_out` hides
    workers: Workers
    stopwatch: Stopwatch
    other_inputs: list[Path] = field(default_factory=list)  # a project or a mask: like a photo, never overwritten
    notes: list[str] = field(default_factory=list)  # what was asked for or expected, and not done

    @property
    def photos(self) -> list[View]:
        """In the order given. To users, a photo's `id` is its index in that order."""
        return [_as_given(photo) for photo in inputs_of(layer.view for layer in self.plan.layers)]

    @property
    def left_out(self) -> list[LeftOut]:
        omitted = (replace(each, photo=_as_given(each.photo)) for each in self.omitted)
        return sorted(omitted, key=lambda each: each.photo.id)

    @property
    def width(self) -> int:
        return self.plan.canvas.width

    @property
    def height(self) -> int:
        return self.plan.canvas.height

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        quality: int = DEFAULT_QUALITY,
        strip_metadata: bool = False,
        force: bool = False,
    ) -> list[str]:
        """Writes the picture, whole or not at all. The suffix picks the format. Gives notes on it."""
        path = Path(path)
        check_whole("quality", quality, *QUALITIES)
        check_output(path, self._inputs(), force)
        write = partial(write_picture, path, quality=quality, strip_metadata=strip_metadata, workers=self.workers)
        views, encoder = self._views, encoder_for(path)
        has_pixel_size = all(view.acquisition and view.acquisition.pixel_size for view in views)
        with self.stopwatch.stage("render"):
            if geo := self.alignment.geo:
                check_map_output(path, strip_metadata)
                write_map(path, self._planes()[0], geo, self.plan.canvas, self.workers)
            elif encoder is EXR:
                self._save_light(path)
            elif encoder is TIFF and (self._has_own_planes or has_pixel_size or is_ome(path)):
                stated = planes.acquisition_of(self.plan)
                write_planes(path, self._planes(), stated, strip_metadata=strip_metadata, workers=self.workers)
            elif self._needs_composite(encoder.has_16_bits):
                write(planes.composite(self.plan, self.workers), views)
                return [planes.composite_note(self.plan, encoder.name)]
            else:
                write(self._render(self.plan, self.plan.canvas.box), views)
        return []

    def save_project(self, path: str | os.PathLike[str], force: bool = False) -> None:
        """Writes a Hugin project, which can serve as a template too."""
        check_project_output(Path(path), self._inputs(), force)
        if any(view.stack and view.parts for view in self._views):
            raise StitchError("A Hugin project cannot hold tiles whose channels are files. Use --save-positions.")
        parts = brackets.unstacked(self.alignment, self.plan) if self._is_bracketed else (self.alignment, self.plan)
        projects.write_project(Path(path), *parts)

    def save_positions(self, path: str | os.PathLike[str], force: bool = False) -> None:
        """Writes where each tile's first pixel lies in the full-size picture, as Fiji's TileConfiguration.txt."""
        check_positions_output(Path(path), self._inputs(), force)
        if not self.alignment.motion.is_flat:
            raise StitchError("The photos are from a turning camera, and have no positions. Use --project.")
        corners = []
        for layer in layers_as_given(self.plan):
            middle = (np.array([layer.camera.lens.size]) - 1) / 2
            corner = (mapping.canvas_from_photo(middle, layer, self.plan.canvas) + 0.5) / self.plan.scale - 0.5 - middle
            corners.append((layer.view, corner[0] + self.plan.roundings.get(layer.view.id, 0)))
        write_positions(Path(path), corners)

    def save_layers(self, folder: str | os.PathLike[str], force: bool = False) -> list[Path]:
        """Writes each photo that shows, warped, as a TIFF with alpha and a position. Gives their paths."""
        layer_files.check_layers_output(Path(folder), self._inputs(), force)
        if any(view.stack for view in self._views):
            raise StitchError("Layers cannot hold tiles of several planes. Use --save-positions.")
        parts = (single_layer(layer, self.plan) for layer in layers_as_given(self.plan))
        layers = ((k, part[0], self._render(part[1], part[0])) for k, part in enumerate(parts) if part)
        with self.stopwatch.stage("layers"):
            return layer_files.write_layers(Path(folder), layers, self.plan.canvas.box, self.workers)

    def panorama_from_photo(self, points: ArrayLike, photo: int | str | os.PathLike[str]) -> Floats:
        """Where points (..., 2) of an upright photo lie in the panorama. `photo` is its path, or its index as given."""
        return mapping.canvas_from_photo(_points(points), self._layer(photo), self.plan.canvas)

    def photo_from_panorama(self, points: ArrayLike, photo: int | str | os.PathLike[str]) -> Floats:
        """The reverse. Points may land outside the photo; those behind its camera are NaN."""
        return mapping.photo_from_canvas(_points(points), self._layer(photo), self.plan.canvas)

    def to_array(self, alpha: bool = False) -> Pixels:
        """The picture as (height, width, 3) RGB, or (height, width) if all photos are grey. `alpha` adds a channel.

        Tiles of several planes give (height, width, planes): by time, then z, then channel.
        """
        with self.stopwatch.stage("render"):
            pictures = self._planes()
            arrays = [as_array(picture, alpha and picture is pictures[-1]) for picture in pictures]
            return arrays[0] if len(arrays) == 1 else np.dstack(arrays)

    def describe(self) -> dict[str, Any]:
        """This panorama's entry in the JSON result."""
        return {
            "width": self.width,
            "height": self.height,
            "projection": self.plan.canvas.projection.name,
            "exact": self.plan.is_exact,
            "filled": round(self.plan.filled, 4),
            "seam_error": round(self.plan.seam_error, 2),
            "notes": self.notes,
            "seconds": {stage: round(seconds, 3) for stage, seconds in self.stopwatch.seconds.items()},
            **describe_geometry(self.alignment, self.plan),
        }

    @property
    def _is_bracketed(self) -> bool:
        return any(view.kind == "bracket" for view in self._views)

    def _save_light(self, path: Path) -> None:
        if any(view.is_measured or view.dtype not in ("uint8", "uint16") for view in self._views):
            raise StitchError(f"{path} would change an instrument's values. Write a .tif, which keeps them.")
        check_size(path, self.width, self.height)
        if self._is_bracketed:
            write_light(path, *light.unmapped(self.alignment, self.plan, self.cache.photos, self.workers))
        else:
            write_light(path, self._render(self.plan, self.plan.canvas.box))

    def _inputs(self) -> list[str]:
        files = [photo.path for photo in inputs_of(self.cache.photos.values()) if photo.path]
        return [str(path) for path in (*files, *self.other_inputs)]

    def _layer(self, photo: int | str | os.PathLike[str]) -> Layer:
        for layer in self.plan.layers:
            # A stack has the geometry and the name of its middle exposure.
            for view in (each for each in layer.view.inputs if each.name == layer.view.name):
                if isinstance(photo, str | os.PathLike):
                    if view.path and (photo == view.name or identity(Path(photo)) == identity(view.path)):
                        return layer
                elif photo == view.index:
                    return layer
        raise StitchError(f"Photo {photo} is not in the panorama. Give the path or the index of one that is.")

    @property
    def _views(self) -> list[View]:
        return [layer.view for layer in self.plan.layers]

    @property
    def _has_own_planes(self) -> bool:
        return all(view.has_own_planes for view in self._views)

    def _needs_composite(self, has_16_bits: bool) -> bool:
        is_too_deep = self._has_own_planes or (self.cache.format.bits > 8 and not has_16_bits)
        return is_too_deep and all(view.is_measured for view in self._views)

    def _planes(self) -> list[Picture]:
        if self._has_own_planes:
            return planes.plane_pictures(self.plan, self.workers)
        return [self._render(self.plan, self.plan.canvas.box)]

    def _render(self, plan: Plan, box: Box) -> Picture:
        return render(plan, box, self.cache.format, self.cache.read, self.workers)


def _as_given(view: View) -> View:
    return replace(view, id=view.index)


def _points(points: ArrayLike) -> Floats:
    array = np.asarray(points, float)
    if array.shape[-1:] != (2,):
        raise ValueError(f"points must have shape (..., 2), not {array.shape}")
    return array
