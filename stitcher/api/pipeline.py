"""The order of the stages, written once.

Importing the later stages takes as long as reading the first photos, so the two are done side by side.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stitcher.api.cache import ImageCache
from stitcher.io.header import open_photo
from stitcher.io.inputs import Inputs, list_inputs
from stitcher.io.mask import masked
from stitcher.io.signature import PROJECT_SUFFIX
from stitcher.model.alignment import Preview
from stitcher.model.options import Options
from stitcher.model.view import View
from stitcher.runtime.arrays import Pixels
from stitcher.runtime.errors import StitchError
from stitcher.runtime.progress import Stopwatch
from stitcher.runtime.workers import Workers, usable_cores

if TYPE_CHECKING:
    from stitcher.api.panorama import Panorama
    from stitcher.match.matcher import Matcher

# numpy.ma is what the first np.median would import.
_LATER_STAGES = ("stitcher.align.solve", "stitcher.compose.plan", "stitcher.api.panorama", "numpy.ma")


@dataclass(frozen=True)
class Survey:
    """Photos that were read and compared with each other."""

    cache: ImageCache
    matcher: Matcher
    stopwatch: Stopwatch


def stitch(photos: Inputs, **options: Any) -> Panorama:
    """Stitches photos, given in any order as paths, folders or RGB arrays. `Options` lists the keywords.

    A Hugin project may stand in place of the photos.
    Raises `StitchError` if there is no panorama to be made. Photos that do not belong are in `Panorama.left_out`.
    """
    chosen = Options(**options)  # checked before any folder is read
    return stitch_listed(list_inputs(photos), chosen)


def stitch_listed(
    inputs: Sequence[str | Pixels], options: Options, on_survey: Callable[[Survey], None] = lambda _: None
) -> Panorama:
    """`on_survey` gets the pairs that were tried, which explain a failure too."""
    if projects := [name for name in inputs if isinstance(name, str) and name.lower().endswith(PROJECT_SUFFIX)]:
        if len(inputs) > 1 or options.template is not None:
            raise StitchError(f"{projects[0]} names its own photos. Give it alone, or with --template for new photos.")
        return _follow(projects[0], None, options)
    photos = [open_photo(*numbered) for numbered in enumerate(inputs)]
    if options.template is not None:
        return follow_template(photos, options)
    on_survey(surveyed := survey(photos, options))
    return assemble(surveyed)


def survey(photos: Sequence[View], options: Options) -> Survey:
    from stitcher.match.features import Features, detect, first_effort

    photos = masked(photos, options.mask)
    if len(photos) < 2:
        given = f"{photos[0].name} is the only photo" if photos else "No photos were given"
        raise StitchError(f"{given}. A panorama needs two or more that overlap.")
    cache, workers, stopwatch = ImageCache(photos, options.max_megapixels or math.inf), _workers(options), Stopwatch()

    def study(photo: View) -> tuple[Preview, Features]:
        preview = cache.preview(photo)
        return preview, detect(preview.grey, options.detector, first_effort(len(photos)))

    with stopwatch.stage("features"), workers.started(study, photos, "Reading") as studied:
        for name in _LATER_STAGES:
            import_module(name)
        previews, features = zip(*studied(), strict=True)
    from stitcher.match.matcher import Matcher

    with stopwatch.stage("pairs"):
        matcher = Matcher(dict(zip(cache.photos, previews, strict=True)), options, workers)
        matcher.link(dict(zip(cache.photos, features, strict=True)))
    return Survey(cache, matcher, stopwatch)


def assemble(survey: Survey) -> Panorama:
    """The panorama of the largest group of photos that hang together."""
    from stitcher.align.omissions import left_out, no_panorama
    from stitcher.align.solve import align
    from stitcher.api.panorama import Panorama
    from stitcher.compose.plan import compose

    matcher, stopwatch = survey.matcher, survey.stopwatch
    if not matcher.links:
        raise no_panorama(list(matcher.previews.values()))
    with stopwatch.stage("cameras"):
        alignment = align(matcher.groups[0], matcher)
    with stopwatch.stage("seams"):
        plan = compose(alignment, matcher.previews, matcher.options, matcher.workers)
    omitted = left_out(matcher, list(alignment.cameras))
    return Panorama(survey.cache, alignment, plan, omitted, matcher.workers, stopwatch, _paths(matcher.options.mask))


def follow_template(photos: Sequence[View], options: Options) -> Panorama:
    """The panorama of photos that take the places of those in `options.template`, in order. Nothing is matched."""
    return _follow(str(options.template), masked(photos, options.mask), options)


def _follow(name: str, new_photos: Sequence[View] | None, options: Options) -> Panorama:
    from stitcher.api.panorama import Panorama
    from stitcher.api.projects import check_shown, frame_of, read_project, unused
    from stitcher.compose.plan import compose

    project = read_project(name, new_photos)
    frame, photos = frame_of(project, options, name), masked(project.views, None if new_photos else options.mask)
    if len(photos) < len(project.views):
        raise StitchError(f"The mask {options.mask} is one of the photos of {name}. Give a picture of its own.")
    cache, workers, stopwatch = ImageCache(photos, options.max_megapixels or math.inf), _workers(options), Stopwatch()
    with stopwatch.stage("previews"):
        previews = dict(zip(cache.photos, workers.map(cache.preview, photos, "Reading"), strict=True))
    with stopwatch.stage("seams"):
        plan = compose(project.alignment, previews, options, workers, frame)
    check_shown(plan, name)
    inputs, notes = _paths(name, options.mask, *project.switched_off), [*project.notes, *unused(project, options, name)]
    return Panorama(cache, project.alignment, plan, [], workers, stopwatch, inputs, notes)


def _workers(options: Options) -> Workers:
    return Workers(options.jobs or usable_cores(), options.progress)


def _paths(*names: str | None) -> list[Path]:
    return [Path(name).absolute() for name in names if name]
