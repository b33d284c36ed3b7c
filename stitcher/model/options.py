"""What a user may choose, and the one place where each default is written."""

import math
import re
from dataclasses import dataclass
from numbers import Integral

MODES = ("auto", "rotation", "flat")
DETECTORS = ("sift", "orb")
LENSES = ("auto", "rectilinear", "fisheye")
PROJECTIONS = (
    "auto",
    "planar",
    "cylindrical",
    "spherical",
    "mercator",
    "transverse-mercator",
    "panini",
    "stereographic",
    "little-planet",
)
FORMATS = ("jpg", "png", "tif", "webp", "avif", "dzi", "exr")  # of a batch's panoramas; the first is the default
QUALITIES = (1, 100)  # the lowest and the highest
DEFAULT_OUTPUT = "panorama.jpg"
DEFAULT_QUALITY = 92
_WIDEST_RECTILINEAR = 179  # degrees
_MOST_WHOLE = 2**31 - 1  # what OpenCV takes


@dataclass(frozen=True)
class Options:
    mode: str = "auto"
    projection: str = "auto"
    crop: bool | None = None  # None: unless the subject is flat, or every gap is filled
    fill: bool | None = None  # None: only plain sky and pinholes, and only for a crop
    exact: bool | None = None  # None: for instrument data, and for screenshots whose overlaps are identical
    yaw: float = 0.0  # degrees by which the view turns right,
    pitch: float = 0.0  # then up,
    roll: float = 0.0  # then clockwise
    max_megapixels: float | None = None
    detector: str = "sift"
    ratio: float = 0.8  # Lowe's value: keeps 95% of true matches and drops 90% of false ones
    local_warp: bool = True
    jobs: int | None = None  # None: the cores that this process may use
    seed: int = 0
    progress: bool = False
    template: str | None = None  # a Hugin project whose cameras and canvas are taken as they are
    mask: str | None = None  # a picture that is black or transparent where every photo is to be ignored
    lens: str = "auto"
    fov: float | None = None  # degrees across the width of an upright photo
    grid: str | None = None  # COLUMNSxROWS, of the tiles in natural order
    positions: str | None = None  # a file of rough positions, as Fiji's TileConfiguration.txt
    geo: bool = False  # a north-up map, from the photos' GPS

    @property
    def columns_and_rows(self) -> tuple[int, int] | None:
        match = re.fullmatch(r"([1-9][0-9]{0,8})[xX×]([1-9][0-9]{0,8})", str(self.grid))
        return (int(match[1]), int(match[2])) if match else None

    @property
    def is_fisheye(self) -> bool:
        """Whether the user says so, by the lens or by an angle that no other has."""
        return self.lens == "fisheye" or (self.lens == "auto" and (self.fov or 0) > _WIDEST_RECTILINEAR)

    @property
    def may_be_fisheye(self) -> bool:
        return self.lens != "rectilinear" and self.mode != "flat" and not (self.exact or self.geo)

    @property
    def may_be_flat(self) -> bool:
        return self.mode != "rotation" and self.projection in ("auto", "planar") and not self.is_fisheye

    @property
    def turns(self) -> bool:
        return any((self.yaw, self.pitch, self.roll))

    @property
    def resamples(self) -> str:
        """The first option that asks for more than whole-pixel shifts, if any does."""
        asked = {name: getattr(self, name) for name in ("yaw", "pitch", "roll", "fill", "template", "geo")}
        asked |= {"mode": self.mode == "rotation", "projection": self.projection not in ("auto", "planar")}
        return next((name for name, value in asked.items() if value), "lens" if self.is_fisheye else "")

    @property
    def may_be_exact(self) -> bool:
        return self.exact is not False and not self.resamples

    def __post_init__(self) -> None:
        for name, choices in {"mode": MODES, "projection": PROJECTIONS, "detector": DETECTORS, "lens": LENSES}.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}")
        if not 0 < self.ratio <= 1:
            raise ValueError(f"ratio must be above 0 and at most 1, not {self.ratio}")
        if self.max_megapixels is not None and not self.max_megapixels > 0:
            raise ValueError(f"max_megapixels must be above 0, not {self.max_megapixels}")
        for name in ("yaw", "pitch", "roll"):
            if not math.isfinite(angle := getattr(self, name)):
                raise ValueError(f"{name} must be a number of degrees, not {angle}")
            if angle and name != "roll" and self.mode == "flat":
                raise ValueError(f"{name} is for a turning camera; a flat subject takes only a roll")
        if self.exact and (other := self.resamples or ("max_megapixels" if self.max_megapixels else "")):
            raise ValueError(f"exact copies each pixel as it is; leave the {other.replace('_', ' ')} out")
        if self.geo:
            others = [name for name in ("yaw", "pitch", "roll", "template", "grid", "positions") if getattr(self, name)]
            if others or not self.may_be_flat:
                other = others[0] if others else "mode, projection or lens"
                raise ValueError(f"geo makes a flat map with north up, from GPS; leave the {other} out")
        if self.grid is not None and not self.columns_and_rows:
            raise ValueError(f"grid must be columns and rows, as in 5x4, not {self.grid!r}")
        for name in (name for name in ("grid", "positions") if getattr(self, name) is not None):
            if not self.may_be_flat or self.template is not None:
                raise ValueError(f"{name} is for matching flat tiles; leave out the mode, projection, lens or template")
            if name == "grid" and self.positions is not None:
                raise ValueError("grid and positions both say where the tiles lie; leave one out")
        if self.jobs is not None:
            check_whole("jobs", self.jobs, 1, _MOST_WHOLE)
        check_whole("seed", self.seed, 0, _MOST_WHOLE)
        if self.mode == "flat" and self.is_fisheye:
            raise ValueError("a fisheye lens is for a turning camera; leave the mode out")
        if self.mode == "flat" and self.projection not in ("auto", "planar"):
            raise ValueError(f"a flat subject has no {self.projection} projection; leave the projection out")
        if self.fov is not None and not 0 < self.fov <= (
            widest := _WIDEST_RECTILINEAR if self.lens == "rectilinear" else 360
        ):
            raise ValueError(f"fov must be above 0 and at most {widest} with lens {self.lens}, not {self.fov}")


def check_whole(name: str, value: object, lowest: int, highest: int) -> None:
    if not (isinstance(value, Integral) and lowest <= int(value) <= highest):
        raise ValueError(f"{name} must be a whole number from {lowest} to {highest}, not {value}")


MAX_VIDEO_FRAMES = 36_000  # ten minutes at 60 a second
MAX_PHOTO_PIXELS = 1_000_000_000  # over twice a 400 MP pixel-shift frame; 6 GB at 16 bits
MAX_PHOTOS = 10_000  # a 100-gigapixel panorama takes a few thousand
MAX_CANVAS_PIXELS = 100_000_000_000
MAX_CANVAS_SIDE = 2_000_000  # pixels; one strip of such a canvas takes gigabytes
MAX_POSITIONS_BYTES = 20_000_000  # two thousand for each of that many tiles
MAX_PROJECT_BYTES = 200_000_000  # that many photos with all their control points take a quarter of it
