"""What a file's header says: how the pixels are stored, and from its EXIF the camera, the moment and the place."""

import math
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from stitcher.io import vips
from stitcher.model.view import Acquisition

MILLIMETRES_PER_INCH = 25.4

_FULL_FRAME_DIAGONAL = math.hypot(36, 24)  # millimetres
MILLIMETRES_PER_UNIT = {2: MILLIMETRES_PER_INCH, 3: 10.0, 4: 1.0, 5: 0.001}  # by FocalPlaneResolutionUnit
_CAMERA_TAGS = ("Make", "Model", "LensModel", "FocalLength", "FocalLengthIn35mmFilm", "DigitalZoomRatio")
_FIELD = re.compile(r"exif-ifd[0234]-(\w+)")  # of any directory but 1, which is the thumbnail's
_LONGEST_PHONE_LENS = 35  # millimetres, full-frame equivalent, of a phone's main camera


class UnsupportedError(Exception):
    """The file is sound, but cannot be stitched. The text follows its name in a sentence."""


class Plane(NamedTuple):
    """Where a TIFF keeps one grey or RGB picture."""

    offset: int  # of its page
    skipped: int = 0  # pictures between the page's and this one, which ImageJ and MetaMorph give no page
    band: int | None = None  # the one that is taken, as it is stored


@dataclass(frozen=True)
class Header:
    kind: str  # jpeg, png, tiff, webp, avif, heic, bmp, gif, jp2, pnm or raw, by the file's content
    width: int  # as stored
    height: int
    channels: int  # not counting alpha
    dtype: str  # as decoded
    _: KW_ONLY
    bits: int = 0  # 0 if the samples fill their type
    orientation: int = 1
    profile: bytes | None = field(default=None, repr=False)
    has_coarse_colour: bool = False
    resolution: float | None = None
    tags: Mapping[str, str] = field(default_factory=dict, repr=False)
    xmp: bytes = field(default=b"", repr=False)
    acquisition: Acquisition | None = None
    planes: tuple[Plane, ...] = field(default=(), repr=False)  # of a TIFF, by time, then z, then channel


def tags_of(image: vips.Image) -> dict[str, str]:
    """The image's EXIF by tag name. Numbers are written as in "35" or "51/1 30/1 2629/100"."""
    matches = filter(None, map(_FIELD.fullmatch, image.get_fields()))
    return {match[1]: _value(image.get(match[0])) for match in matches if match[1] != "MakerNote"}


def parsed(exif: bytes | None) -> dict[str, str]:
    image = vips.Image.black(1, 1).copy()
    if exif:
        image.set_type(vips.BLOB, "exif-data", exif)
    return tags_of(image)


def _value(field: str) -> str:
    """libvips writes "value (value for display, type, size)", and text may hold brackets of its own."""
    text = re.match(r"(.*) \(\1.*, ASCII, ", field, re.DOTALL)
    return (text[1] if text else field.partition(" (")[0]).strip()


def numbers(tags: Mapping[str, str], name: str) -> list[float]:
    """Empty if the tag is absent or undefined."""
    fractions = [re.fullmatch(r"(-?\d+)(?:/([1-9]\d*))?", word) for word in tags.get(name, "").split()]
    return [int(each[1]) / int(each[2] or 1) for each in fractions if each] if all(fractions) else []


def _number(tags: Mapping[str, str], name: str) -> float:
    return next(iter(numbers(tags, name)), 0.0)


def camera(tags: Mapping[str, str]) -> str:
    return ", ".join(tags[name] for name in _CAMERA_TAGS if tags.get(name))


def exposure_stops(tags: Mapping[str, str]) -> float | None:
    """log2 of how bright the settings make a photo, up to a constant. A manual lens states no aperture."""
    seconds, speed, aperture = (_number(tags, name) for name in ("ExposureTime", "ISOSpeedRatings", "FNumber"))
    return math.log2(seconds * max(speed, 1) / (aperture or 1) ** 2) if seconds > 0 else None


def focal_hint(tags: Mapping[str, str], width: int, height: int) -> float | None:
    """The focal length in pixels of a photo that now has this size."""
    if (equivalent := _number(tags, "FocalLengthIn35mmFilm")) > 0:
        # Apple counts digital zoom into the equivalent. Others may not, and have not if it is still a wide lens's.
        if tags.get("Make") != "Apple" and equivalent <= _LONGEST_PHONE_LENS:
            equivalent *= max(1, _number(tags, "DigitalZoomRatio"))
        return equivalent * math.hypot(width, height) / _FULL_FRAME_DIAGONAL
    unit = MILLIMETRES_PER_UNIT.get(int(_number(tags, "FocalPlaneResolutionUnit")), MILLIMETRES_PER_INCH)
    focal = _number(tags, "FocalLength") * _number(tags, "FocalPlaneXResolution") / unit
    # The resolution is that of the photo as taken, whose size a downsized copy often still states.
    side = max(width, height)
    side_as_taken = max(_number(tags, "PixelXDimension"), _number(tags, "PixelYDimension")) or side
    return focal * side / side_as_taken if focal > 0 else None


def taken(tags: Mapping[str, str]) -> float | None:
    try:
        year, month, day, hour, minute, second = map(int, re.findall(r"\d+", tags.get("DateTimeOriginal", ""))[:6])
        moment = datetime(year, month, day, hour, minute, second, tzinfo=UTC)
        return moment.timestamp() + float("0." + tags.get("SubSecTimeOriginal", ""))
    except (ValueError, OverflowError):  # a camera whose clock was never set writes blanks or zeros
        return None


def place(tags: Mapping[str, str]) -> tuple[float, float] | None:
    latitude, longitude = degrees(tags, "GPSLatitude"), degrees(tags, "GPSLongitude")
    if latitude is None or longitude is None or latitude == longitude == 0:  # a receiver with no fix writes zeros
        return None
    return latitude, longitude


def altitude(tags: Mapping[str, str]) -> float | None:
    metres = numbers(tags, "GPSAltitude")
    sign = -1 if tags.get("GPSAltitudeRef") in ("1", "Sea level reference") else 1  # libexif's words for below it
    return sign * metres[0] if metres else None


def gimbal(xmp: bytes) -> tuple[float, float, float] | None:
    """Yaw, pitch and roll from DJI's XMP, where they may be attributes or elements."""
    angles = dict(re.findall(rb"drone-dji:Gimbal(Yaw|Pitch|Roll)Degree(?:=[\"']|>)([-+]?\d+\.?\d*)", xmp))
    return (float(angles[b"Yaw"]), float(angles[b"Pitch"]), float(angles[b"Roll"])) if len(angles) == 3 else None


def degrees(tags: Mapping[str, str], name: str) -> float | None:
    """GPSLatitude or GPSLongitude, negative to the south and west."""
    parts = numbers(tags, name)
    sign = -1 if tags.get(name + "Ref") in ("S", "W") else 1
    return sign * sum(part / 60**index for index, part in enumerate(parts)) if parts else None
