"""Photos, and the pixels that are read from them or written for them."""

import math
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from stitcher.geometry.box import Box
from stitcher.image.raster import Raster
from stitcher.runtime import lazy
from stitcher.runtime.arrays import Floats, Pixels

if TYPE_CHECKING:
    import cv2
else:
    cv2 = lazy.module("cv2")

# By EXIF orientation: stored pixels are made upright by transposing them, then mirroring x, then mirroring y.
ORIENTATIONS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
_PHOTO_KINDS = ("raw", "heic", "avif")


class Source(Protocol):
    """Gives a view's pixels as they are stored, with their own channels and type of sample. It can be pickled."""

    def read(self, box: Box | None = None, shrink: int = 1) -> Raster:
        """The means of the cells of `shrink` × `shrink` pixels that `box` touches, in a grid from the first pixel.

        `shrink` is a power of two. Only a read without a box sees all the damage that a file may have.
        """


@dataclass(frozen=True, kw_only=True)
class Acquisition:
    """What an instrument states about a tile."""

    names: tuple[str, ...] = ()  # of the channels; empty strings where they have none
    depths: int = 1  # z-planes
    times: int = 1
    pixel_size: tuple[float, float] | None = None  # micrometres along x and y
    z_step: float | None = None  # micrometres
    stage: tuple[float, float] | None = None  # in any unit, and along any two axes


@dataclass(frozen=True)
class Stage:
    """Roughly where a tile lies, in any unit and along any two axes."""

    places: tuple[tuple[float, float], ...]  # one for each way in which the tiles may have been laid out
    option: str = ""  # that stated it, if the files did not
    is_guess: bool = False  # nothing did: these are all the grids that so many tiles could fill

    @property
    def is_in_pixels(self) -> bool:
        return self.option == "--positions"


@dataclass(frozen=True)
class View:
    """A source, with what is known of its lens and pose. Pixels are read when a stage needs them."""

    id: int  # unique in its job; `io.header.ranked` makes it independent of the order of the inputs
    name: str  # as the user gave it
    source: Source = field(repr=False, compare=False)
    width: int  # upright
    height: int
    _: KW_ONLY
    index: int = 0  # its position as the user gave it

    camera: str = ""  # equal for photos that EXIF says were taken with one camera, lens and zoom
    focal_hint: float | None = None  # EXIF's focal length in pixels; may be wrong
    taken: float | None = None  # seconds, by the camera's clock
    place: tuple[float, float] | None = None  # latitude and longitude in degrees
    altitude: float | None = None  # metres above sea level
    gimbal: tuple[float, float, float] | None = None  # degrees: yaw clockwise from north, pitch (-90 is down), roll

    channels: int = 3  # not counting alpha
    dtype: str = "uint8"  # of the source's samples
    bits: int = 8  # of each sample, as its header states: 12 for a packed TIFF that is read as uint16
    profile: bytes | None = field(default=None, repr=False)  # ICC, of the grey or RGB pixels
    has_coarse_colour: bool = False  # its colour is stored at a lower resolution than its brightness
    hidden: tuple[Floats, ...] = field(default=(), repr=False, compare=False)  # polygons that are read as transparent

    parts: tuple["View", ...] = field(default=(), repr=False, compare=False)  # the inputs that it was made from, if any
    path: Path | None = None  # absolute; None unless the source is a file
    kind: str = ""  # the file's format: see `io.exif.Header`
    orientation: int = 1  # EXIF's: how the stored pixels were turned to make them upright
    resolution: float | None = None  # pixels per millimetre of the print or scan
    tags: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)  # EXIF, by name

    acquisition: Acquisition | None = None
    stage: Stage | None = None
    # Several planes, by time, then z, then channel. `channels` and `dtype` are each one's; `source` is the brightest.
    stack: tuple[Source, ...] = field(default=(), repr=False, compare=False)

    @property
    def planes(self) -> tuple[Source, ...]:
        return self.stack or (self.source,)

    @property
    def stored_dtype(self) -> str:
        """Doubles are read as floats, except for an exact mosaic."""
        return "float64" if self.bits == 64 else self.dtype

    @property
    def has_own_planes(self) -> bool:
        """Whether no `PixelFormat` of a job holds its values, so that each plane is rendered as it is."""
        return bool(self.stack) or self.dtype not in ("uint8", "uint16")

    @property
    def is_measured(self) -> bool:
        """Whether an instrument made it, so that its values mean something."""
        is_deep_grey = self.channels == 1 and self.dtype != "uint8"
        return bool(self.acquisition) or (is_deep_grey and not self.focal_hint and self.kind not in _PHOTO_KINDS)

    @property
    def may_be_screenshot(self) -> bool:
        """Whether it is lossless and of 8 bits, and states no camera or instrument."""
        is_lossless = self.kind not in ("jpeg", "video", "bracket", *_PHOTO_KINDS)
        return is_lossless and self.dtype == "uint8" and not (self.camera or self.focal_hint or self.acquisition)

    @property
    def printed_pixel_size(self) -> tuple[float, float] | None:
        """Micrometres, by a scan's resolution. A camera's or a screen's measures nothing."""
        if not self.resolution or self.focal_hint or round(self.resolution * 25.4) in (72, 96):
            return None
        return (1000 / self.resolution,) * 2

    @property
    def box(self) -> Box:
        return Box(0, 0, self.width, self.height)

    @property
    def inputs(self) -> tuple["View", ...]:
        """The files or arrays, as the user gave them, that its pixels come from."""
        return self.parts or (self,)

    @property
    def diagonal(self) -> float:
        return math.hypot(self.width, self.height)

    def read(self, box: Box | None = None, shrink: int = 1) -> Raster:
        """As `Source.read`, but upright."""
        if self.orientation == 1:
            return self.source.read(box, shrink)
        transposed, mirror_x, mirror_y = ORIENTATIONS[self.orientation]

        def upright(pixels: Pixels) -> Pixels:
            pixels = cv2.transpose(pixels) if transposed else pixels
            return cv2.flip(pixels, -1 if mirror_x and mirror_y else int(mirror_x)) if mirror_x or mirror_y else pixels

        area = self._mirrored((box or self.box) & self.box)
        stored = self.source.read(
            box and (Box(area.top, area.left, area.bottom, area.right) if transposed else area), shrink
        )
        covered, centre = self._mirrored(area.reduced(shrink).enlarged(shrink)), (shrink - 1) / 2
        opaque = None if stored.opaque is None else upright(stored.opaque.view(np.uint8)) > 0
        return Raster(upright(stored.pixels), shrink, (covered.left + centre, covered.top + centre), opaque)

    def _mirrored(self, box: Box) -> Box:
        _, mirror_x, mirror_y = ORIENTATIONS[self.orientation]
        left, right = (self.width - box.right, self.width - box.left) if mirror_x else (box.left, box.right)
        top, bottom = (self.height - box.bottom, self.height - box.top) if mirror_y else (box.top, box.bottom)
        return Box(left, top, right, bottom)


def inputs_of(views: Iterable[View]) -> list[View]:
    """Each once, in the order given."""
    return sorted(dict.fromkeys(each for view in views for each in view.inputs), key=lambda each: each.index)


@dataclass(frozen=True)
class PixelFormat:
    """The form into which all photos of one panorama are read, and in which it is rendered."""

    channels: int = 3  # 1 or 3
    bits: int = 8  # 8 or 16
    profile: bytes | None = field(default=None, repr=False)  # ICC
    spare_bits: int = 0  # top bits that no 16-bit photo uses (4 for 12-bit data); reading scales up to the full range
    dropped_bits: int = 0  # by which 16-bit output is scaled back: those by which every photo was scaled up
    window: tuple[float, float] = (0, 1)  # of signed, 32-bit and float samples: the value of black, and the gain
    sample: str = ""  # numpy's name for the type of a plane that is rendered with its own values

    @property
    def bytes_per_pixel(self) -> int:
        return self.channels * self.bits // 8

    @property
    def dtype(self) -> type[np.generic]:
        return np.dtype(self.sample or f"uint{self.bits}").type

    def at_own_scale(self, pixels: Pixels) -> Pixels:
        """Rendered pixels (rows, width, channels), scaled back in place. Alpha stays as it is."""
        if self.dropped_bits:
            pixels[..., : self.channels] >>= self.dropped_bits
        return pixels


@dataclass(frozen=True)
class Sphere:
    """Where an equirectangular picture lies in the picture of the whole sphere, in pixels."""

    full_width: int
    full_height: int
    left: int
    top: int


@dataclass(frozen=True)
class Picture:
    """An image whose pixels are made as a writer pulls them."""

    width: int
    height: int
    format: PixelFormat
    # Called once. Yields C-contiguous (rows, width, channels) strips from the top down, with a last channel of
    # alpha if asked for it. Closing the generator stops the work.
    strips: Callable[[bool], Generator[Pixels, None, None]]
    has_gaps: bool = False  # some pixels may be covered by no photo; those are black and transparent
    scale: float = 1  # its pixels per photo pixel
    sphere: Sphere | None = None
