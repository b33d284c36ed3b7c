"""Decodes a whole JPEG, and tells a damaged one from one that is merely untidy.

libjpeg only warns of either, and paints over what it cannot decode. libvips stops at the last row, before the warning
that coded bytes were left over, which is often the only sign of a bad sector. simplejpeg reads on to the end.
"""

import re
from pathlib import Path

import simplejpeg  # type: ignore[import-untyped, unused-ignore]

from stitcher.runtime.arrays import Pixels

LARGEST_SHRINK = 8
_STRAY_BYTES = re.compile(r"(\d+) extraneous bytes before marker 0x(\w\w)")
_FEW_STRAY_BYTES = 32  # some cameras pad to a word or two; damage leaves far more, or too little to see
_HARMLESS = re.compile("Invalid SOS parameters|unknown JFIF revision|Unknown Adobe color|subsampling")


def decode_checked(path: Path, shrink: int) -> Pixels | None:
    """Grey or RGB, reduced by 1, 2, 4 or 8, with sizes rounded up. Raises ValueError for a damaged file.

    None for one that only libvips reads: CMYK, a rare sampling, or any that draws a harmless warning.
    """
    data = path.read_bytes()
    try:
        height, width, stored_as, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):  # nothing before the first scan is a pixel
        return None
    space = {"Gray": "GRAY", "CMYK": "CMYK", "YCCK": "CMYK"}.get(stored_as, "RGB")
    try:
        pixels = simplejpeg.decode_jpeg(data, space, min_height=-(-height // shrink), min_width=-(-width // shrink))
    except ValueError as error:
        if _is_damage(str(error), data):
            raise
        return None
    return None if space == "CMYK" else pixels


def _is_damage(warning: str, data: bytes) -> bool:
    if stray := _STRAY_BYTES.search(warning):
        count, marker = int(stray[1]), bytes.fromhex("ff" + stray[2])
        return count > _FEW_STRAY_BYTES and bytes(count) + marker not in data  # zeros are padding too
    return not _HARMLESS.search(warning)
