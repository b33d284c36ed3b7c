"""Everything that was decided about a panorama's picture. The renderer needs nothing else but the photos."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from stitcher.geometry.box import Box
from stitcher.geometry.camera import Camera
from stitcher.geometry.canvas import Canvas
from stitcher.image.raster import Raster
from stitcher.image.tone import Tone, factor_at
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats, Integers, Mask, Pixels


@dataclass(frozen=True)
class Exposure:
    """Gains that make a photo agree with the others. `image.tone` says how a gain acts on stored values."""

    gains: Floats  # (channels,): exposure and white balance
    shading: Floats  # coefficients of the log gain that undoes vignetting: see `compose.exposure.shading_terms`
    shoulder: float  # of the camera's tone curve
    level: float  # the photo's mean value, as a share of white

    def factors(self, gains: Floats) -> Floats:
        """What gains multiply the photo's mean value by."""
        return factor_at(self.level, gains, self.shoulder)


@dataclass(frozen=True)
class TouchUp:
    """Fields that close what the exposure leaves of a step in colour at the seams."""

    gain: Raster  # see `image.tone.PEDESTAL`
    lift: Raster  # shares of white that are added to black, in all channels


@dataclass(frozen=True, kw_only=True)
class Layer:
    """One photo's part in the picture. Its smooth fields are rasters over the photo, so they need no wrap or pole."""

    view: View
    camera: Camera  # in the canvas's world
    cells: Box  # of the small canvas; may run past its edges, and is empty if the photo does not show
    weight: Pixels  # uint8 on `cells`: the photo's blending weight, 0 along their border
    fringe: Mask  # on `cells`: the photo has weight, but may not cover the whole cell
    exposure: Exposure
    gain: Raster  # the exposure after gain compression, as a field of gains
    tone: Tone
    touch_up: TouchUp | None
    displacement: Raster | None  # photo pixels, added to where the camera puts a point


@dataclass(frozen=True)
class Patch:
    """A piece of a photo that is shown again in a gap."""

    layer: Layer  # with the cells and the weight of the place where it is shown
    shift: tuple[float, float]  # from there to where the piece belongs, in the projection's plane


@dataclass(frozen=True)
class Grain:
    """A piece of plain sky, whose noise the made-up sky gets."""

    view: View
    box: Box
    resolution: float  # of its camera


@dataclass(frozen=True)
class Fill:
    """What is drawn where no photo is."""

    canvas: Canvas  # a coarse grid for the fields below
    colour: Floats  # (rows, columns, channels), in levels of 255
    feather: Floats  # the fill's share of the pixels that a photo does cover, along the rim of a gap
    grain: Grain | None
    texture: Floats | None = None  # the patches' share of the fill; the rest is `colour`
    patches: tuple[Patch, ...] = ()
    left_open: Floats | None = None  # above 0 on the gaps that are not filled


@dataclass(frozen=True, kw_only=True)
class Plan:
    canvas: Canvas  # the picture's pixels
    small: Canvas  # a coarse grid on the same plane, whose pixels are called cells; it holds all photos whole
    owners: Integers  # on `small`: the id of each cell's photo, or -1
    layers: tuple[Layer, ...]
    fill: Fill | None = None
    filled: float = 0  # the share of the picture that is made up
    has_gaps: bool  # some pixels of the picture may be covered by no photo, and are not filled
    scale: float  # canvas pixels per photo pixel
    seam_error: float  # grey levels by which the photos still differ along their seams
    tiles: Mapping[int, Box] = field(default_factory=dict)  # of an exact mosaic: full-size pixels from the origin
    roundings: Mapping[int, Floats] = field(default_factory=dict)  # from there to where it truly lies, in pixels

    @property
    def is_exact(self) -> bool:
        return bool(self.tiles) and self.scale == 1 and not self.fill
