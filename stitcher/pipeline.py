"""The order of the stages, written once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stitcher.album import Album
from stitcher.align.features import QUICK, Features, detect
from stitcher.align.linking import Linker
from stitcher.align.omissions import left_out, no_panorama
from stitcher.align.solve import align
from stitcher.compose.plan import compose
from stitcher.errors import StitchError
from stitcher.files.header import open_photo
from stitcher.files.inputs import Inputs, list_inputs
from stitcher.files.mask import masked
from stitcher.files.signature import PROJECT_SUFFIX
from stitcher.options import Options
from stitcher.panorama import Panorama
from stitcher.progress import Stopwatch
from stitcher.records.alignment import Preview
from stitcher.records.photo import Photo
from stitcher.workers import Workers, usable_cores


@dataclass(frozen=True)
class Survey:
    """Photos that were read and compared with each other."""

    album: Album
    linker: Linker
    stopwatch: Stopwatch


def stitch(photos: Inputs, **options: Any) -> Panorama:
    """Stitches photos, given in any order as paths, folders or RGB arrays. `Options` lists the keywords.

    A Hugin project may stand in place of the photos.
    Raises `StitchError` if there is no panorama to be made. Photos that do not belong are in `Panorama.left_out`.
    """
    chosen, inputs = Options(**options), list_inputs(photos)
    if projects := [name for name in inputs if isinstance(name, str) and name.lower().endswith(PROJECT_SUFFIX)]:
        if len(inputs) > 1 or chosen.template is not None:
            raise StitchError(f"{projects[0]} names its own photos. Give it alone, or with --template for new photos.")
        return _follow(projects[0], None, chosen)
    opened = [open_photo(*numbered) for numbered in enumerate(inputs)]
    return assemble(survey(opened, chosen)) if chosen.template is None else follow_template(opened, chosen)


def survey(photos: Sequence[Photo], options: Options) -> Survey:
    photos = masked(photos, options.mask)
    if len(photos) < 2:
        given = f"{photos[0].name} is the only photo" if photos else "No photos were given"
        raise StitchError(f"{given}. A panorama needs two or more that overlap.")
    album, workers, stopwatch = Album(photos, options.max_megapixels or math.inf), _workers(options), Stopwatch()

    def study(photo: Photo) -> tuple[Preview, Features]:
        preview = album.preview(photo)
        return preview, detect(preview.grey, options.detector, QUICK)

    with stopwatch.stage("features"):
        previews, features = zip(*workers.map(study, photos, "Reading"), strict=True)
    with stopwatch.stage("pairs"):
        linker = Linker(dict(zip(album.photos, previews, strict=True)), options, workers)
        linker.link(dict(zip(album.photos, features, strict=True)))
    return Survey(album, linker, stopwatch)


def assemble(survey: Survey) -> Panorama:
    """The panorama of the largest group of photos that hang together."""
    linker, stopwatch = survey.linker, survey.stopwatch
    if not linker.links:
        raise no_panorama(list(linker.previews.values()))
    with stopwatch.stage("cameras"):
        alignment = align(linker.groups[0], linker)
    with stopwatch.stage("seams"):
        composition = compose(alignment, linker.previews, linker.options, linker.workers)
    omitted = left_out(linker, list(alignment.cameras))
    return Panorama(
        survey.album, alignment, composition, omitted, linker.workers, stopwatch, _paths(linker.options.mask)
    )


def follow_template(photos: Sequence[Photo], options: Options) -> Panorama:
    """The panorama of photos that take the places of those in `options.template`, in order. Nothing is matched."""
    return _follow(str(options.template), masked(photos, options.mask), options)


def _follow(name: str, new_photos: Sequence[Photo] | None, options: Options) -> Panorama:
    from stitcher.files.pto.read import read_project
    from stitcher.projects import check_shown, unused, view_of

    project = read_project(name, new_photos)
    view, photos = view_of(project, options, name), masked(project.photos, None if new_photos else options.mask)
    if len(photos) < len(project.photos):
        raise StitchError(f"The mask {options.mask} is one of the photos of {name}. Give a picture of its own.")
    album, workers, stopwatch = Album(photos, options.max_megapixels or math.inf), _workers(options), Stopwatch()
    with stopwatch.stage("previews"):
        previews = dict(zip(album.photos, workers.map(album.preview, photos, "Reading"), strict=True))
    with stopwatch.stage("seams"):
        composition = compose(project.alignment, previews, options, workers, view)
    check_shown(composition, name)
    inputs, notes = _paths(name, options.mask, *project.switched_off), [*project.notes, *unused(project, options, name)]
    return Panorama(album, project.alignment, composition, [], workers, stopwatch, inputs, notes)


def _workers(options: Options) -> Workers:
    return Workers(options.jobs or usable_cores(), options.progress)


def _paths(*names: str | None) -> list[Path]:
    return [Path(name).absolute() for name in names if name]
