"""One panorama, from the names that the user gave to the files that they asked for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from stitcher.api.pipeline import Survey, stitch_listed
from stitcher.api.results import Entry, empty_result, failure, omission
from stitcher.io.atomic import real
from stitcher.io.inputs import list_inputs
from stitcher.io.write import (
    check_map_output,
    check_output,
    check_positions_output,
    check_project_output,
    check_report_output,
)
from stitcher.model.options import DEFAULT_QUALITY, Options
from stitcher.runtime import lazy
from stitcher.runtime.arrays import Pixels
from stitcher.runtime.errors import StitchError

if TYPE_CHECKING:
    from stitcher.api.panorama import Panorama
    from stitcher.io import layers
else:
    layers = lazy.module("stitcher.io.layers")

PageWriter = Callable[[Path, Entry, "Panorama | None", Survey | None], None]


@dataclass(frozen=True)
class Outputs:
    picture: Path
    quality: int = DEFAULT_QUALITY
    strip_metadata: bool = False
    force: bool = False
    report: Path | None = None
    project: Path | None = None
    layers: Path | None = None
    save_positions: Path | None = None
    protected: Sequence[str] = ()  # inputs of a batch's other jobs


def run_job(photos: Sequence[str], options: Options, outputs: Outputs, write_page: PageWriter) -> Entry:
    """The JSON result. A failure is a part of it, and the report is written all the same."""
    result, report, panorama = empty_result(), None, None
    read: list[str | Pixels] = [*photos, *side_inputs(options)]
    surveys: list[Survey] = []

    @contextmanager
    def attempt() -> Iterator[None]:
        try:
            yield
        except StitchError as error:
            result["failed"].append(failure(photos, error))
        except MemoryError:
            result["failed"].append(failure(photos, f"Memory ran out on {outputs.picture}. Try fewer --jobs."))

    with attempt():
        if outputs.report:
            check_report_output(outputs.report, read, outputs.force)
            report = outputs.report
        if options.geo:
            check_map_output(outputs.picture, outputs.strip_metadata)
        read += (inputs := list_inputs(photos, outputs.picture))
        check_outputs(outputs, [*inputs, *side_inputs(options)])
        panorama = stitch_listed(inputs, options, surveys.append)
        result["left_out"] = [omission(each.photo.name, each.reason) for each in panorama.left_out]
        result["panoramas"].append(entry := deliver(panorama, outputs))
        if outputs.project:
            with attempt():
                panorama.save_project(outputs.project, force=outputs.force)
                entry["project"] = str(outputs.project)
        if outputs.save_positions:
            with attempt():
                panorama.save_positions(outputs.save_positions, force=outputs.force)
                entry["positions"] = str(outputs.save_positions)
        if outputs.layers:
            entry["layers"] = [str(path) for path in panorama.save_layers(outputs.layers, force=outputs.force)]
            entry["seconds"] = panorama.describe()["seconds"]  # with the time that they took
    if report:
        with attempt():
            check_report_output(report, read, outputs.force)  # for a file that has arrived since
            write_page(report, result, panorama, surveys[-1] if surveys else None)
    return result


def side_inputs(options: Options) -> list[str]:
    """The files other than photos that a job reads."""
    return [name for name in (options.template, options.mask, options.positions) if name is not None]


def check_outputs(outputs: Outputs, inputs: Sequence[str | Pixels]) -> None:
    """Raises, before any work is done, unless all that was asked for can be written without loss."""
    inputs = [*inputs, *outputs.protected]
    check_output(outputs.picture, inputs, outputs.force)
    if outputs.report:
        check_report_output(outputs.report, inputs, outputs.force)
    if outputs.project:
        check_project_output(outputs.project, inputs, outputs.force)
    if outputs.save_positions:
        check_positions_output(outputs.save_positions, inputs, outputs.force)
    if outputs.layers:
        layers.check_layers_output(outputs.layers, inputs, outputs.force)
        if layers.is_layer(outputs.picture, outputs.layers):
            raise StitchError(f"{outputs.picture} is a name that --layers uses. Choose another name with -o.")
    paths = list(
        filter(None, (outputs.picture, outputs.report, outputs.project, outputs.layers, outputs.save_positions))
    )
    places = [real(path) for path in paths]
    if twice := [path for path, place in zip(paths, places, strict=True) if places.count(place) > 1]:
        raise StitchError(f"{twice[0]} is named for two outputs. Give each a name of its own.")


def deliver(panorama: "Panorama", outputs: Outputs) -> Entry:
    """Writes the picture, and gives its entry in the result."""
    notes = panorama.save(
        outputs.picture, quality=outputs.quality, strip_metadata=outputs.strip_metadata, force=outputs.force
    )
    entry = {"output": str(outputs.picture), "state": "written"} | panorama.describe()
    return entry | {"notes": [*panorama.notes, *notes]}
