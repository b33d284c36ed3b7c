"""Sets a batch up, and reports on it."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stitcher import __version__
from stitcher.api.job import Outputs, side_inputs
from stitcher.api.results import Entry, empty_result, failure
from stitcher.batch.cluster import cluster_at
from stitcher.batch.folders import Folder, walk
from stitcher.batch.manifest import Manifest, digest, stamp
from stitcher.batch.run import Batch
from stitcher.batch.runners import Local, Runner
from stitcher.io.atomic import locked, real, remove_abandoned
from stitcher.io.encoders import encoder_for
from stitcher.io.header import check_readable
from stitcher.io.write import check_map_output, check_report_output
from stitcher.model.options import DEFAULT_QUALITY, FORMATS, QUALITIES, Options, check_whole
from stitcher.runtime import lazy
from stitcher.runtime.errors import StitchError
from stitcher.runtime.progress import say
from stitcher.runtime.workers import Workers, usable_cores

if TYPE_CHECKING:
    from stitcher.report import pages
else:
    pages = lazy.module("stitcher.report.pages")

Name = str | os.PathLike[str]


def stitch_batch(
    folders: Name | Sequence[Name],
    output: Name,
    *,
    format: str | None = None,
    dry_run: bool = False,
    scheduler: str | None = None,
    processes: bool = False,
    report: Name | None = None,
    quality: int = DEFAULT_QUALITY,
    strip_metadata: bool = False,
    force: bool = False,
    **options: Any,
) -> Entry:
    """Finds every panorama in the folder trees and writes each into the folder `output`. `Options` lists the keywords.

    Returns what `--json` prints. Whatever went wrong is in its "failed", and is not raised.
    `processes` lets many small jobs run in processes; the caller's script then needs `if __name__ == "__main__"`.
    """
    roots = [os.fspath(root) for root in ([folders] if isinstance(folders, str | os.PathLike) else folders)]
    chosen, output, result = Options(**options), Path(output), empty_result()
    check_whole("quality", quality, *QUALITIES)
    format = format or ("tif" if chosen.geo else FORMATS[0])
    outputs = Outputs(Path(f"panorama.{format}"), quality, strip_metadata, force, Path(report) if report else None)
    index, inputs = None, side_inputs(chosen)
    try:
        if outputs.report:
            if not dry_run and real(outputs.report.parent) == real(output):
                _make(output)
            check_report_output(outputs.report, inputs, force)
            index = outputs.report
        encoder_for(outputs.picture)
        if chosen.geo:
            check_map_output(outputs.picture, strip_metadata, f"--format {format}")
        for name in inputs:
            check_readable(name, Path(name))
        found = walk(roots)
        inputs += (name for folder in found for name in folder.photos)
        _run(found, output, chosen, outputs, None if dry_run else scheduler, processes, dry_run, result)
    except StitchError as error:
        result["failed"].append(failure(roots, error))
    for entry in result["panoramas"] + result["failed"]:
        entry.update({key: str(output / entry[key]) for key in ("output", "report") if key in entry})
    thumbnails = [panorama.pop("thumbnail", None) for panorama in result["panoramas"]]
    if index:
        try:
            check_report_output(index, inputs, force)  # all inputs are known now, and a file may have arrived since
            pages.write_index(index, result, thumbnails)
        except StitchError as error:
            result["failed"].append(failure([], error))
    return result


def _run(
    folders: Sequence[Folder],
    output: Path,
    options: Options,
    outputs: Outputs,
    scheduler: str | None,
    processes: bool,
    dry_run: bool,
    result: Entry,
) -> None:
    workers = Workers(options.jobs or usable_cores(), options.progress)
    threads, options = options.jobs, replace(options, jobs=None, progress=False)
    files = [stamp(name) for name in side_inputs(options)]
    written_as = outputs.picture.suffix, outputs.quality, outputs.strip_metadata, bool(outputs.report)
    manifest = Manifest(output, digest(__version__, options, files, written_as))
    running: AbstractContextManager[Runner] = nullcontext(Local(workers, processes))
    if scheduler:  # workers have working directories of their own
        template, mask = (name and str(Path(name).absolute()) for name in (options.template, options.mask))
        manifest, options = replace(manifest, output=output.absolute()), replace(options, template=template, mask=mask)
        outputs = replace(outputs, report=outputs.report and outputs.report.absolute())
        running = cluster_at(scheduler, threads)
    with running as runner, _scratch(manifest, dry_run) as scratch:
        Batch(options, outputs, manifest, scratch, runner, workers, dry_run, result).run(folders)


@contextmanager
def _scratch(manifest: Manifest, dry_run: bool) -> Iterator[Path]:
    """Beside the output, which a cluster shares, and which is on a disk; the system's folder may be in memory."""
    if dry_run:
        with tempfile.TemporaryDirectory(prefix="stitch-") as folder:
            yield Path(folder)
    else:
        _make(manifest.output)
        _make(manifest.folder)
        with locked(manifest.folder, lambda: say(f"Waiting for another batch that writes to {manifest.output}.")):
            remove_abandoned(manifest.output)  # even if nothing is left to write
            remove_abandoned(manifest.folder)
            yield manifest.folder


def _make(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StitchError(f"The folder {folder} cannot be made ({error.strerror}). Choose another with -o.") from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise StitchError(f"The folder {folder} is not writable. Choose another with -o.")
