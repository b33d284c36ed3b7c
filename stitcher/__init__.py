"""A fast panorama stitcher with no options to learn."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stitcher.api.panorama import Panorama
    from stitcher.api.pipeline import stitch
    from stitcher.batch.api import stitch_batch
    from stitcher.geometry.homography import find_homography
    from stitcher.runtime.errors import StitchError

__version__ = "0.3.0"
__all__ = ["Panorama", "StitchError", "find_homography", "stitch", "stitch_batch"]

_HOMES = {
    "Panorama": "api.panorama",
    "StitchError": "runtime.errors",
    "find_homography": "geometry.homography",
    "stitch": "api.pipeline",
    "stitch_batch": "batch.api",
}


def __getattr__(name: str) -> object:
    """Imports on first use, so that `stitch --help` need not wait for numpy and OpenCV."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
