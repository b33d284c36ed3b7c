"""What a microscope's software says in a TIFF: OME-XML, ImageJ's description, and Micro-Manager's tag."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any

from tifffile import TiffFile, TiffPage

from stitcher.io.exif import UnsupportedError
from stitcher.model.view import Acquisition
from stitcher.runtime import lazy

if TYPE_CHECKING:
    from xml.etree import ElementTree
else:
    ElementTree = lazy.module("xml.etree.ElementTree")

_MICROMETRES = {"pm": 1e-6, "Å": 1e-4, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6, "in": 25_400, "inch": 25_400}
_MICROMETRES |= dict.fromkeys(("µm", "μm", "um", "\\u00B5m", "micron", "microns"), 1)


def described(file: TiffFile, page: TiffPage, count: int) -> tuple[Acquisition | None, Sequence[int]]:
    """What is stated, if anything; and the order of the file's `count` planes by time, then z, then channel."""
    found, order = None, list(range(count))
    if file.is_imagej:
        found = _imagej(file.imagej_metadata or {}, page, count)
    if file.is_ome:
        with suppress(ElementTree.ParseError):  # the pixels are good without it
            found, order = _ome(ElementTree.fromstring(file.ome_metadata or ""), file.filename, count) or (found, order)
    if isinstance(stated := page.tags.valueof("MicroManagerMetadata"), dict):
        found = found or Acquisition()
        found = replace(
            found,
            pixel_size=found.pixel_size or _size([stated.get("PixelSizeUm")] * 2, ["µm"] * 2),
            stage=found.stage or _pair([stated.get("XPositionUm"), stated.get("YPositionUm")]),
        )
    return found, order


def _imagej(stated: Mapping[str, Any], page: TiffPage, count: int) -> Acquisition:
    """Its resolution tags count in the unit of its description."""
    channels, depths, times = (stated.get(name, 1) for name in ("channels", "slices", "frames"))
    if channels * depths * times != count:
        depths = times = 1
    ratios = [page.tags.valueof(f"{axis}Resolution", (0, 0))[:2] for axis in "XY"]
    unit = str(stated.get("unit"))
    return Acquisition(
        depths=depths,
        times=times,
        pixel_size=_size([units / pixels if pixels else 0 for pixels, units in ratios], [unit] * 2),
        z_step=_length(stated.get("spacing"), unit),
    )


def _ome(root: "ElementTree.Element", name: str, count: int) -> tuple[Acquisition, list[int]] | None:
    """The XML of one file may describe those of all tiles and channels."""

    def is_own(block: "ElementTree.Element") -> bool:
        link = block.find("{*}UUID")
        return link is None or link.get("FileName") == name or (link.text or "").strip() == root.get("UUID")

    images = root.findall("{*}Image/{*}Pixels")
    own = [each for each in images if any(map(is_own, each.iterfind("{*}TiffData")))]
    if len(own) > 1 and count > 1:
        raise UnsupportedError(f"holds {len(own)} images (series). Save each tile in a file of its own.")
    if not own and len(images) != 1:
        return Acquisition(), list(range(count))
    pixels = (own or images)[0]
    channels = pixels.findall("{*}Channel")
    places = _places(pixels, list(filter(is_own, pixels.iterfind("{*}TiffData"))), count, len(channels))
    times, depths, used = (sorted({place[axis] for place in places.values()}) for axis in range(3))
    if sorted(places) != list(range(count)) or sorted(places.values()) != list(product(times, depths, used)):
        places, times, depths, used = {k: (0, 0, k) for k in range(count)}, [0], [0], list(range(count))
    # The schemas before 2010 keep a position in an element of its own.
    spots = [each.attrib for path in ("{*}Plane", "{*}Plane/{*}StagePosition") for each in pixels.iterfind(path)]
    spot = next((each for each in spots if "PositionX" in each), {})
    found = Acquisition(
        names=tuple(channels[k].get("Name", "") if k < len(channels) else "" for k in used),
        depths=len(depths),
        times=len(times),
        pixel_size=_size(
            [pixels.get(f"PhysicalSize{axis}") for axis in "XY"],
            [pixels.get(f"PhysicalSize{axis}Unit", "µm") for axis in "XY"],
        ),
        z_step=_length(pixels.get("PhysicalSizeZ"), pixels.get("PhysicalSizeZUnit", "µm")),
        stage=_pair([spot.get("PositionX"), spot.get("PositionY")]),
    )
    return found, sorted(places, key=places.__getitem__)


def _places(
    pixels: "ElementTree.Element", blocks: Sequence["ElementTree.Element"], count: int, channels: int
) -> dict[int, tuple[int, ...]]:
    """The time, z and channel of each page."""
    sizes = {axis: int(pixels.get(f"Size{axis}", 1)) for axis in "TZC"}
    sizes["C"] = channels or sizes["C"]  # SizeC counts an RGB channel three times
    fastest_first, places = pixels.get("DimensionOrder", "XYCZT")[2:], {}
    for block in blocks:
        place = {axis: int(block.get(f"First{axis}", 0)) for axis in "TZC"}
        first, length = int(block.get("IFD", 0)), int(block.get("PlaneCount", 1 if "IFD" in block.attrib else count))
        for page in range(first, min(first + length, count)):
            places[page] = tuple(place.values())
            for axis in fastest_first:
                place[axis] = (place[axis] + 1) % max(sizes[axis], 1)
                if place[axis]:
                    break
    return places


def _pair(values: Sequence[Any]) -> tuple[float, float] | None:
    with suppress(TypeError, ValueError):
        x, y = map(float, values)
        return (x, y) if math.isfinite(x + y) else None
    return None


def _length(value: Any, unit: str) -> float | None:
    """In micrometres."""
    length = (_pair([value, value]) or (0,))[0] * _MICROMETRES.get(unit, 0)
    return length if length > 0 else None


def _size(values: Sequence[Any], units: Sequence[str]) -> tuple[float, float] | None:
    x, y = map(_length, values, units)
    return (x, y or x) if x else None
