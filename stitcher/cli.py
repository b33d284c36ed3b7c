"""The `stitch` command: a thin layer over the Python API."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stitcher import __version__
from stitcher.model.options import (
    DEFAULT_OUTPUT,
    DEFAULT_QUALITY,
    DETECTORS,
    FORMATS,
    LENSES,
    MODES,
    PROJECTIONS,
    QUALITIES,
    Options,
)
from stitcher.runtime import lazy
from stitcher.runtime.process import prepare_for_work, run_and_leave
from stitcher.runtime.progress import say
from stitcher.summary import Summary

if TYPE_CHECKING:
    import logging

    from stitcher.api import job
    from stitcher.batch import api as batches
    from stitcher.report import pages
else:
    logging = lazy.module("logging")
    job, batches, pages = (lazy.module(f"stitcher.{name}") for name in ("api.job", "batch.api", "report.pages"))

_BATCH_OUTPUT, _MAP_OUTPUT = "panoramas", "map.tif"
_ANY_PATH = click.Path(readable=False)  # checked where it is opened, so that a bad file is a failure and not misuse
_OUTPUT_PATH = click.Path(readable=False, path_type=Path)
_EPILOG = """\b
Examples:
  stitch img1.jpg img2.jpg -o pano.jpg
  stitch --batch holiday/ -o panoramas/
  stitch pan.mp4 -o pano.jpg
  stitch project.pto -o pano.tif
  stitch scans/ --max-error 1 --json --report report.html

Exit status: 0 done; 1 failed; 2 wrong usage; 3 written, but a photo was left out or --max-error was exceeded.
"""


def _option(names: str, help: str, type: Any = None, metavar: str | None = None, **more: Any) -> click.Option:
    """A flag, unless it has a type. An option that is a field of `Options` takes its default from there."""
    declarations = names.split()
    field = declarations[-1].partition("/")[0].lstrip("-").replace("-", "_")
    if hasattr(Options, field):
        more["default"] = getattr(Options, field)
    return click.Option(declarations, help=help, type=type, metavar=metavar, is_flag=type is None or None, **more)


_GROUPS = {
    "Output": [
        _option(
            "-o --output",
            f"The suffix picks the format: {DEFAULT_OUTPUT} by default. With --batch, a folder: {_BATCH_OUTPUT}.",
            _ANY_PATH,
        ),
        _option("--projection", f"One of {', '.join(PROJECTIONS)}.", click.Choice(PROJECTIONS), "NAME"),
        _option("--crop/--no-crop", "By default, crop unless the subject is flat."),
        _option("--fill/--no-fill", "Fill every gap, or none. By default, only plain sky and pinholes."),
        _option("--exact/--no-exact", "Copy each pixel unchanged. By default, for instrument data and screenshots."),
        _option("--geo", "Write a north-up GeoTIFF map, from the photos' GPS."),
        _option("--yaw", "Turn the view to the right.", float, "DEGREES"),
        _option("--pitch", "Turn the view up.", float, "DEGREES"),
        _option("--roll", "Turn the view clockwise.", float, "DEGREES"),
        _option("--max-megapixels", "Scale the result down to fit.", float, "N"),
        _option("--quality", "Of lossy output.", click.IntRange(*QUALITIES), "Q", default=DEFAULT_QUALITY),
        _option("--strip-metadata", "Carry over no camera, date or location."),
        _option("--force", "Overwrite a file that stitch did not write."),
    ],
    "Alignment": [
        _option("--mode", "A turning camera, or a flat subject.", click.Choice(MODES)),
        _option("--lens", "The kind of lens, if the photos do not tell.", click.Choice(LENSES)),
        _option("--fov", "A hint: the angle across an upright photo's width.", float, "DEGREES"),
        _option("--grid", "The tiles, in natural order, form this grid.", str, "COLUMNSxROWS"),
        _option("--positions", "Rough positions of the tiles, as Fiji's TileConfiguration.txt.", _ANY_PATH, "FILE"),
        _option("--mask", "Ignore, in every photo, where this picture is black or transparent.", _ANY_PATH, "FILE"),
        _option("--local-warp/--no-local-warp", "Close parallax at the seams."),
        _option("--detector", "The kind of features.", click.Choice(DETECTORS)),
        _option("--ratio", "Threshold of the ratio test.", float, "R"),
        _option("--seed", "Of all random choices.", int, "N"),
    ],
    "Batch": [
        _option("--batch", "Find every panorama in the folder trees, and stitch each."),
        _option("--dry-run", "List the panoramas, and write none."),
        _option("--format", f"Of the panoramas: {FORMATS[0]} by default.", click.Choice(FORMATS)),
        _option("--scheduler", "Send the jobs to a Dask cluster that shares this storage.", str, "ADDRESS"),
    ],
    "Hugin": [
        _option("--project", "Also write a Hugin project.", _OUTPUT_PATH, "FILE.pto"),
        _option("--template", "Take the cameras from a project, and match nothing.", _ANY_PATH, "FILE.pto"),
        _option("--layers", "Also write each warped photo as a TIFF.", _OUTPUT_PATH, "DIR"),
    ],
    "Results": [
        _option("--report", "Write a page that explains the result.", _OUTPUT_PATH, "FILE.html"),
        _option("--save-positions", "Write where the tiles lie, in Fiji's form.", _OUTPUT_PATH, "FILE.txt"),
        _option("--json as_json", "Print the result as one JSON object."),
        _option("--max-error", "Exit with status 3 if the alignment is worse.", float, "PX"),
        _option("-q --quiet", "Print only problems."),
        _option("-v --verbose", "Also print each pair, and the time of each stage."),
    ],
    "Other": [_option("--jobs", "Threads. By default, one for each usable core.", int, "N")],
}


class _GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        title_of = {option.name: title for title, options in _GROUPS.items() for option in options}
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        for title in _GROUPS:
            own = [each for each in options if title_of.get(each.name, "Other") == title]
            with formatter.section(title):
                formatter.write_dl([record for each in own if (record := each.get_help_record(ctx))])


@click.command(
    cls=_GroupedCommand,
    params=[option for options in _GROUPS.values() for option in options],
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 120},
)
@click.argument("photos", nargs=-1, required=True, type=_ANY_PATH)
@click.version_option(__version__, "--version", prog_name="stitch")
def main(batch: bool, as_json: bool, max_error: float | None, quiet: bool, verbose: bool, **given: Any) -> None:
    """Stitch PHOTOS, in any order, into a panorama. A folder, a video or a Hugin project may stand for them."""
    photos, output = given.pop("photos"), given.pop("output")
    choices = {name: given.pop(name) for name in list(given) if hasattr(Options, name)}
    try:
        options = Options(**choices, progress=sys.stderr.isatty() and not quiet)
    except ValueError as error:
        raise click.UsageError(_with_flags(str(error))) from None
    if max_error is not None and not max_error >= 0:
        raise click.UsageError(f"--max-error must be 0 or more, not {max_error}")
    for name in ("project", "layers", "save_positions") if batch else ("dry_run", "format", "scheduler"):
        if given.pop(name):
            raise click.UsageError(f"--{name.replace('_', '-')} {'does not go with' if batch else 'needs'} --batch")

    if batch:
        if given["scheduler"]:
            logging.disable()  # Dask would log tracebacks of what the result says in a sentence
        result = batches.stitch_batch(
            photos, _BATCH_OUTPUT if output is None else output, processes=True, **given, **vars(options)
        )
    else:
        output = (_MAP_OUTPUT if options.geo else DEFAULT_OUTPUT) if output is None else output
        result = job.run_job(photos, options, job.Outputs(Path(output), **given), lambda *page: pages.write_page(*page))
        for panorama in result["panoramas"]:
            panorama["output"] = output  # as it was typed
    summary = Summary(result, batch, max_error)
    for line in [*summary.problems(), *([] if quiet else summary.account(verbose))]:
        say(line)
    if as_json:
        try:
            click.echo(json.dumps(result))
        except OSError as error:
            say(f"Error: The JSON cannot be printed ({error.strerror}). Check where standard output leads.")
            sys.exit(1)
    sys.exit(summary.status)


def _with_flags(message: str) -> str:
    """`Options` speaks of its keywords, which a message starts with."""
    keyword, _, rest = message.partition(" ")
    return f"--{keyword.replace('_', '-')} {rest}" if hasattr(Options, keyword) else message


def run() -> None:
    """The console script."""
    prepare_for_work()
    run_and_leave(main)
