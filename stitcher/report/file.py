"""Recognises a report, so that no other file is overwritten by one."""

from collections.abc import Sequence
from pathlib import Path

from stitcher.io.signature import SOFTWARE
from stitcher.io.write import check_file
from stitcher.runtime.arrays import Pixels
from stitcher.runtime.errors import StitchError

OPENING = f"<!doctype html>\n<!-- Written by {SOFTWARE} -->\n"


def check_report_output(path: Path, inputs: Sequence[str | Pixels], force: bool) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise StitchError(f"{path} is not the name of a web page. Give --report a name that ends in .html.")
    check_file(path, inputs, force, is_ours=_is_report, option="--report")


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(OPENING)) == OPENING.encode()
