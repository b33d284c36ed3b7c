"""What is known about how photos fit together."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from stitcher.geometry.camera import Camera, Motion
from stitcher.image.raster import Raster
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats, Mask

if TYPE_CHECKING:
    from stitcher.model.geo import Georeference

Key = tuple[int, int]  # the ids of two photos, the lower first
Guess = Callable[[Floats], Floats]  # takes points (..., 2) of photo a to about where they are in photo b

_PLAIN = 0.5  # share of a screenshot's pixels that equal the next; noise leaves a photo fewer


@dataclass(frozen=True)
class Preview:
    """The reduced pixels from which everything about a photo is decided."""

    view: View
    grey: Raster  # for finding and tracking points
    colour: Raster  # smaller still, for exposure and seams

    @property
    def is_screenshot(self) -> bool:
        """Or another lossless picture without noise."""
        if not self.view.may_be_screenshot:
            return False
        rows = self.grey.pixels[::8]
        return bool(np.count_nonzero(rows[:, 1:] == rows[:, :-1]) > _PLAIN * rows.size)


@dataclass(frozen=True)
class Matches:
    """Points (n, 2) of two photos that are thought to show the same things."""

    in_a: Floats = field(default_factory=lambda: np.zeros((0, 2)))
    in_b: Floats = field(default_factory=lambda: np.zeros((0, 2)))

    def __len__(self) -> int:
        return len(self.in_a)

    def __getitem__(self, which: Mask | slice) -> "Matches":
        return Matches(self.in_a[which], self.in_b[which])

    def spread(self, count: int) -> "Matches":
        """Exactly `count` of them, taken evenly; some twice if there are too few."""
        return self[np.arange(count) * len(self) // count]


class Rejection:
    """Why a pair is not used."""

    FEW_AGREE = "too few matches agree"
    DISTORTED = "the matches imply an impossible distortion"
    DIFFER = "the photos differ where they should overlap"
    AMBIGUOUS = "a pattern repeats, and several positions fit equally well"
    PARTIAL = "only a part of the overlap agrees, as a poster in two scenes would"
    DISAGREES = "it disagrees with the other pairs"


@dataclass(frozen=True)
class Pair:
    """Two photos that were compared, with a < b."""

    a: int
    b: int
    _: KW_ONLY
    found_by: str = "features"  # or "cameras", or "correlation"
    matches: Matches = field(default_factory=Matches)  # of features; of tracked patches if found another way
    inliers: Mask = field(default_factory=lambda: np.zeros(0, bool))  # which of the matches
    points: Matches = field(default_factory=Matches)  # even and sub-pixel: what the cameras are fitted to
    agreement: float = 0  # share of the overlap's patches that were found again
    coverage: float = 1  # share of the overlap's textured area that those span
    b_from_a: Floats = field(default_factory=lambda: np.eye(3))
    cross_check_px: float | None = None  # None if cv2.findHomography found no fit
    dispute: str = ""  # how a disagreement with cv2.findHomography was settled
    rejection: str = ""  # why the pair is not used; empty if it is

    @property
    def key(self) -> Key:
        return self.a, self.b


@dataclass(frozen=True)
class Alignment:
    motion: Motion
    cameras: dict[int, Camera]
    pairs: list[Pair]  # among these photos, the rejected ones included
    by_position: frozenset[int] = frozenset()  # the photos that only a gimbal, GPS or the shooting pattern placed
    doubts: tuple[str, ...] = ()  # what may be wrong, each with its remedy
    geo: "Georeference | None" = None  # of a map

    @property
    def links(self) -> list[Pair]:
        return [pair for pair in self.pairs if not pair.rejection]

    def corner(self, photo: int) -> Floats:
        """Where the first pixel of a tile lies on a flat subject, in pixels, if the tile is taken to be unturned."""
        camera = self.cameras[photo]
        middle = (np.array(camera.lens.size) - 1) / 2
        point = camera.world_from_photo(middle[None])[0]
        return np.asarray(point[:2] / point[2] * next(iter(self.cameras.values())).resolution - middle)

    def errors(self, pair: Pair) -> Floats:
        """How far, in pixels of photo b, the cameras put each of the pair's points from where it was seen."""
        expected = self.cameras[pair.b].photo_from_world(self.cameras[pair.a].world_from_photo(pair.points.in_a))
        errors: Floats = np.linalg.norm(expected - pair.points.in_b, axis=1)
        return errors


@dataclass(frozen=True)
class LeftOut:
    photo: View
    reason: str
