"""Recognises the files that this program wrote."""

import zlib
from pathlib import Path
from typing import TYPE_CHECKING

from stitcher.io import decoders, vips
from stitcher.runtime import lazy
from stitcher.runtime.errors import StitchError

if TYPE_CHECKING:
    from stitcher.io import exr
else:
    exr = lazy.module("stitcher.io.exr")

SOFTWARE = "stitch"
PROJECT_SUFFIX, POSITIONS_SUFFIX = ".pto", ".txt"
REPORT_SUFFIXES = (".html", ".htm")
REPORT_OPENING = f"<!doctype html>\n<!-- Written by {SOFTWARE} -->\n"
XMP_SIGNATURE = f"<tiff:Software>{SOFTWARE}</tiff:Software>"
DZI_SIGNATURE = f"<!-- Written by {SOFTWARE} -->\n"
_MOST_DZI_BYTES = 4096  # ours take a few hundred


def project_signature(body: bytes) -> bytes:
    """A project's last line. With the checksum, a project that was edited by hand is no longer ours to replace."""
    return f"# Written by {SOFTWARE}, checksum {zlib.crc32(body):08x}\n".encode()


@vips.working()  # outside, so that its error is not taken for a no
def is_ours(path: Path) -> bool:
    """False too for a panorama of ours that an editor has since saved under its own name."""
    try:
        with decoders.reading(str(path)):
            if not path.is_file():
                return False
            if path.suffix.lower() == ".dzi":
                return path.stat().st_size < _MOST_DZI_BYTES and path.read_bytes().endswith(DZI_SIGNATURE.encode())
            if path.suffix.lower() in REPORT_SUFFIXES:
                with path.open("rb") as file:
                    return file.read(len(REPORT_OPENING)) == REPORT_OPENING.encode()
            if path.suffix.lower() in (PROJECT_SUFFIX, POSITIONS_SUFFIX):
                text, length = path.read_bytes(), len(project_signature(b""))
                return text[-length:] == project_signature(text[:-length])
            if path.suffix.lower() == ".exr":
                return exr.software_of(path) == SOFTWARE
            header = decoders.header(path)
            if software := header.tags.get("Software"):
                return software == SOFTWARE
            return XMP_SIGNATURE.encode() in header.xmp
    except StitchError:
        return False
