"""A stitched panorama. Its pixels are rendered on demand."""

import os
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stitcher.album import Album
from stitcher.arrays import Pixels
from stitcher.compose.render import render
from stitcher.files.write import check_output, check_size, write_picture
from stitcher.geometry.projection import SPHERICAL
from stitcher.options import DEFAULT_QUALITY
from stitcher.progress import Stopwatch
from stitcher.records.alignment import Alignment, LeftOut
from stitcher.records.composition import Composition
from stitcher.records.photo import Photo, Picture, Sphere
from stitcher.results import describe_alignment
from stitcher.workers import Workers


@dataclass(frozen=True)
class Panorama:
    album: Album
    alignment: Alignment
    composition: Composition
    left_out: list[LeftOut]
    workers: Workers
    stopwatch: Stopwatch

    @property
    def photos(self) -> list[Photo]:
        return [self.album.photos[photo] for photo in self.alignment.cameras]

    @property
    def width(self) -> int:
        return self.composition.canvas.width

    @property
    def height(self) -> int:
        return self.composition.canvas.height

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        quality: int = DEFAULT_QUALITY,
        strip_metadata: bool = False,
        force: bool = False,
    ) -> None:
        """Writes the picture, whole or not at all. The suffix picks the format."""
        path = Path(path)
        check_output(
            path, [photo.name for photo in self.album.photos.values() if isinstance(photo.source, Path)], force
        )
        check_size(path, self.width, self.height)
        with self.stopwatch.stage("render"):
            write_picture(path, self._picture(), self.photos, quality=quality, strip_metadata=strip_metadata)

    def to_array(self, alpha: bool = False) -> Pixels:
        """The picture as (height, width, 3) RGB, or (height, width) if all photos are grey. `alpha` adds a channel."""
        format = self.album.format
        pixels, top = np.empty((self.height, self.width, format.channels + alpha), format.dtype), 0
        with self.stopwatch.stage("render"):
            for strip in self._strips(alpha):
                pixels[top : top + len(strip)] = strip
                top += len(strip)
        return pixels[..., 0] if pixels.shape[2] == 1 else pixels

    def describe(self) -> dict[str, Any]:
        """This panorama's entry in the JSON result."""
        return {
            "width": self.width,
            "height": self.height,
            "projection": self.composition.canvas.projection.name,
            "seam_error": round(self.composition.seam_error, 2),
            "seconds": {stage: round(seconds, 3) for stage, seconds in self.stopwatch.seconds.items()},
            **describe_alignment(self.alignment, self.album.photos),
        }

    def _strips(self, alpha: bool) -> Generator[Pixels, None, None]:
        return render(self.composition, self.album.format, self.album.read, self.workers, alpha)

    def _picture(self) -> Picture:
        composition, canvas = self.composition, self.composition.canvas
        sphere = None
        if canvas.projection.name == SPHERICAL.name:
            height = round(np.pi * canvas.scale)
            sphere = Sphere(
                2 * height, height, round(height - 0.5 - canvas.centre[0]), round((height - 1) / 2 - canvas.centre[1])
            )
        return Picture(
            self.width, self.height, self.album.format, self._strips, composition.has_gaps, composition.scale, sphere
        )
