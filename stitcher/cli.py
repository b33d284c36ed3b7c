"""The `stitch` command: a thin layer over the Python API."""

import gc
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

import click

from stitcher import __version__
from stitcher.errors import StitchError
from stitcher.options import DEFAULT_OUTPUT, DEFAULT_QUALITY, DETECTORS, MODES, PROJECTIONS, Options

DONE, FAILED, INCOMPLETE = 0, 1, 3

_ANY_PATH = click.Path(readable=False)  # checked where it is opened, so that a bad file is a failure and not misuse


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.argument("photos", nargs=-1, required=True, type=_ANY_PATH)
@click.option("-o", "--output", type=_ANY_PATH, default=DEFAULT_OUTPUT, help="The suffix picks the format.")
@click.option("--mode", type=click.Choice(MODES), default=Options.mode, help="A turning camera, or a flat subject.")
@click.option("--projection", type=click.Choice(PROJECTIONS), default=Options.projection)
@click.option("--crop/--no-crop", default=None, help="By default, crop unless much would be lost.")
@click.option("--max-megapixels", type=float, metavar="N", help="Scale the result down to fit.")
@click.option("--local-warp/--no-local-warp", default=Options.local_warp, help="Close parallax at the seams.")
@click.option("--detector", type=click.Choice(DETECTORS), default=Options.detector)
@click.option("--ratio", type=float, default=Options.ratio, metavar="R", help="Threshold of the ratio test.")
@click.option("--quality", type=click.IntRange(1, 100), default=DEFAULT_QUALITY, metavar="Q", help="Of lossy output.")
@click.option("--strip-metadata", is_flag=True, help="Carry over no camera, date or location.")
@click.option("--force", is_flag=True, help="Overwrite a file that stitch did not write.")
@click.option("--jobs", type=int, metavar="N", help="Threads. By default, one for each usable core.")
@click.option("--seed", type=int, default=Options.seed, metavar="N")
@click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
@click.option("-q", "--quiet", is_flag=True, help="Print only problems.")
@click.option("-v", "--verbose", is_flag=True, help="Also print each pair, and the time of each stage.")
@click.version_option(__version__, "--version", prog_name="stitch")
def main(
    photos: tuple[str, ...],
    output: str,
    quality: int,
    strip_metadata: bool,
    force: bool,
    as_json: bool,
    quiet: bool,
    verbose: bool,
    **choices: Any,
) -> None:
    """Stitch PHOTOS, in any order, into a panorama. A folder stands for its photos."""
    try:
        Options(**choices)
    except ValueError as error:
        raise click.UsageError(str(error)) from None

    from stitcher.files.inputs import list_inputs
    from stitcher.files.write import check_output
    from stitcher.pipeline import stitch
    from stitcher.results import VERSION

    result: dict[str, Any] = {"version": VERSION, "panoramas": [], "left_out": [], "failed": []}
    try:
        inputs = list_inputs(photos, Path(output))
        check_output(Path(output), inputs, force)
        panorama = stitch(inputs, progress=sys.stderr.isatty() and not quiet, **choices)
        panorama.save(output, quality=quality, strip_metadata=strip_metadata, force=force)
        result["panoramas"].append({"output": output, **panorama.describe()})
        result["left_out"] = [{"photo": each.photo.name, "reason": each.reason} for each in panorama.left_out]
    except StitchError as error:
        result["failed"].append({"photos": photos, "reason": str(error)})
    _tell(result, quiet, verbose)
    if as_json:
        click.echo(json.dumps(result))
    sys.exit(FAILED if result["failed"] else INCOMPLETE if result["left_out"] else DONE)


def _tell(result: dict[str, Any], quiet: bool, verbose: bool) -> None:
    lines = [f"Error: {failure['reason']}" for failure in result["failed"]]
    lines += [f"Left out: {each['photo']} {each['reason']}." for each in result["left_out"]]
    for panorama in [] if quiet else result["panoramas"]:
        for pair in panorama["pairs"]:
            if pair["dispute"]:
                lines.append("Note: the two fits of {a} and {b} disagreed: {dispute}.".format_map(pair))
            if verbose:
                lines.append("{a} and {b}: {inliers} of {matches} matches, error {error_px} px".format_map(pair))
        if verbose:
            lines.append(", ".join(f"{stage} {seconds} s" for stage, seconds in panorama["seconds"].items()))
        summary = "Wrote {output}: {width} × {height}, {projection}, from {count} photos."
        lines.append(summary.format(count=len(panorama["photos"]), **panorama))
    for line in lines:
        click.echo(line, err=True)


def run() -> None:
    """The console script: sets the process up for the job."""
    # Our threads each have a photo or a tile; threads within the libraries would only compete with them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwinds, which removes partial files
    gc.set_threshold(200_000)  # importing numpy and OpenCV would set off many collections that find nothing
    main()
