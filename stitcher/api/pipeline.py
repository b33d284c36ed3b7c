"""The order of the stages, written once.

Importing the later stages takes as long as reading the first photos, so the two are done side by side.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stitcher.api.cache import ImageCache
from stitcher.io.header import open_photo, ranked
from stitcher.io.inputs import VIDEO_SUFFIXES, Inputs, list_inputs
from stitcher.io.mask import masked
from stitcher.io.positions import located
from stitcher.io.signature import PROJECT_SUFFIX
from stitcher.io.stacks import stacked
from stitcher.match.features import Features, detect
from stitcher.model.graph import HAND_DRIFT, ViewGraph
from stitcher.model.options import Options
from stitcher.model.view import View
from stitcher.runtime import lazy
from stitcher.runtime.arrays import Pixels
from stitcher.runtime.errors import StitchError
from stitcher.runtime.progress import Stopwatch
from stitcher.runtime.workers import Workers, usable_cores

if TYPE_CHECKING:
    from stitcher.align import omissions, placement, solve, stage
    from stitcher.api import brackets, exactness, fisheye, panorama, projects, scrolling, spheres, video
    from stitcher.api.panorama import Panorama
    from stitcher.compose import plan
    from stitcher.geometry.canvas import Canvas
    from stitcher.match import matcher, stacks
    from stitcher.model import geo
    from stitcher.model.alignment import Alignment
    from stitcher.model.plan import Plan
else:
    omissions, solve = lazy.module("stitcher.align.omissions"), lazy.module("stitcher.align.solve")
    placement = lazy.module("stitcher.align.placement")
    panorama, projects = lazy.module("stitcher.api.panorama"), lazy.module("stitcher.api.projects")
    brackets, stacks = lazy.module("stitcher.api.brackets"), lazy.module("stitcher.match.stacks")
    exactness, stage = lazy.module("stitcher.api.exactness"), lazy.module("stitcher.align.stage")
    video, fisheye = lazy.module("stitcher.api.video"), lazy.module("stitcher.api.fisheye")
    geo, spheres = lazy.module("stitcher.model.geo"), lazy.module("stitcher.api.spheres")
    scrolling = lazy.module("stitcher.api.scrolling")
    plan, matcher = lazy.module("stitcher.compose.plan"), lazy.module("stitcher.match.matcher")


@dataclass(frozen=True)
class Survey:
    """Photos that were read and compared with each other."""

    cache: ImageCache
    matcher: matcher.Matcher
    graph: ViewGraph
    stopwatch: Stopwatch


class _OnDemand(dict[int, Features]):
    def __init__(self, make: Callable[[int], Features]) -> None:
        self._make = make

    def __missing__(self, id: int) -> Features:
        return self.setdefault(id, self._make(id))


def stitch(photos: Inputs, **options: Any) -> Panorama:
    """Stitches photos, given in any order as paths, folders or RGB arrays. `Options` lists the keywords.

    A video or a Hugin project may stand in place of the photos.
    Raises `StitchError` if there is no panorama to be made. Photos that do not belong are in `Panorama.left_out`.
    """
    chosen = Options(**options)  # checked before any folder is read
    return stitch_listed(list_inputs(photos), chosen)


def stitch_listed(
    inputs: Sequence[str | Pixels], options: Options, on_survey: Callable[[Survey], None] = lambda _: None
) -> Panorama:
    """`on_survey` gets the pairs that were tried, which explain a failure too."""
    if named := [name for name in inputs if isinstance(name, str) and name.lower().endswith(PROJECT_SUFFIX)]:
        if len(inputs) > 1 or options.template is not None:
            raise StitchError(f"{named[0]} names its own photos. Give it alone, or with --template for new photos.")
        for name in (name for name in ("exact", "grid", "positions", "geo") if getattr(options, name)):
            raise StitchError(f"{named[0]} states its own cameras and canvas. Leave out --{name}, or give the photos.")
        return _follow(named[0], None, options)
    if named := [name for name in inputs if isinstance(name, str) and name.lower().endswith(VIDEO_SUFFIXES)]:
        if len(inputs) > 1 or options.template is not None:
            raise StitchError(f"{named[0]} is a video. Give it alone, with no other input and no template.")
        if options.grid or options.positions:
            raise StitchError(f"{named[0]} is a video, and has no tiles. Leave out --grid and --positions.")
        if options.geo:
            raise StitchError(f"{named[0]} is a video, whose frames have no GPS. Give photos, or leave out --geo.")
        return _from_video(named[0], options, on_survey)
    photos = stacked([open_photo(*numbered) for numbered in enumerate(inputs)])
    if options.template is not None:
        return follow_template(photos, options)
    workers = _workers(options)
    on_survey(surveyed := survey(photos, options, workers))
    return assemble(surveyed, options, workers, on_survey)


def _from_video(name: str, options: Options, on_survey: Callable[[Survey], None]) -> Panorama:
    workers, stopwatch = _workers(options), Stopwatch()
    with stopwatch.stage("frames"):
        frames = masked(video.views_of(name, workers), options.mask)
    on_survey(surveyed := _surveyed(frames, options, workers, stopwatch))
    result = assemble(surveyed, options, workers, on_survey)
    doubts = (*result.alignment.doubts, *video.doubts(frames, result.alignment.cameras))
    return replace(result, alignment=replace(result.alignment, doubts=doubts), omitted=[])


def survey(photos: Sequence[View], options: Options, workers: Workers) -> Survey:
    photos = ranked(masked(photos, options.mask))
    if len(photos) < 2 and (options.geo or not any(map(spheres.is_wide_frame, photos))):
        raise _too_few(photos)
    if options.geo:
        _check_mappable(photos)
    return _surveyed(located(photos, options), options, workers, Stopwatch())


def _too_few(photos: Sequence[View]) -> StitchError:
    given = f"{photos[0].name} is the only photo" if photos else "No photos were given"
    return StitchError(f"{given}. A panorama needs two or more that overlap.")


def _check_mappable(photos: Sequence[View]) -> None:
    geo.utm_places(photos)
    for photo in (photo for photo in photos if photo.stack):
        raise StitchError(f"{photo.name} has several planes, and a map holds one. Give one band at a time.")


def _surveyed(photos: Sequence[View], options: Options, workers: Workers, stopwatch: Stopwatch) -> Survey:
    cache = ImageCache(photos, options.max_megapixels)

    def study(photo: View) -> Features:
        return detect(cache.preview(photo).grey, options.detector)

    def read(photo: View) -> None:
        if photo.stage:  # tiles that bear their positions out need no features
            cache.preview(photo)
        else:
            features[photo.id] = study(photo)

    features = _OnDemand(lambda id: study(cache.photos[id]))
    with stopwatch.stage("features"), workers.started(read, photos, "Reading") as studied:
        lazy.load(
            fisheye, spheres, solve, plan, panorama, lazy.module("numpy.ma")
        )  # which the first np.median would import
        studied()
    with stopwatch.stage("pairs"):
        finder = matcher.Matcher(cache.previews, features, options, workers)
        return Survey(cache, finder, fisheye.matched(cache.photos, finder, cache.previews, options), stopwatch)


def assemble(survey: Survey, options: Options, workers: Workers, on_survey: Callable[[Survey], None]) -> Panorama:
    """The panorama of the largest group of photos that hang together. Strays have no say in it.

    `on_survey` gets the pairs as the cameras judged them.
    """
    photos = list(survey.cache.photos.values())
    with survey.stopwatch.stage("pairs"):
        shot = spheres.shot_of(photos, survey.cache.previews, options)
    if shot:
        return _sphere(shot, survey, options, workers, on_survey)
    if len(photos) < 2:
        raise _too_few(photos)
    spheres.refuse_several(photos, survey.cache.previews, options)
    if sum(survey.cache.previews[id].is_screenshot for id in survey.graph.views) > 1:
        with survey.stopwatch.stage("pairs"):
            graph, pages = scrolling.with_pages(survey.graph, survey.cache.previews, options)
        on_survey(survey := replace(survey, graph=graph))
        if graph.panoramas[0] in pages:
            return _scrolled(survey, options, workers)
    if survey.graph.repeats and not any(view.is_measured for view in survey.graph.views.values()):
        on_survey(survey := _with_stacks_fused(survey, options, workers))
    graph, previews, stopwatch = survey.graph, survey.cache.previews, survey.stopwatch
    if options.geo and graph.links:  # a batch's group, or what is left without the strays
        _check_mappable([graph.views[id] for id in graph.groups[0]])
    if not (graph.links or (graph.corners and not options.geo)):
        if (stack := max(graph.views.values(), key=lambda view: len(view.parts))).kind == "bracket" and not options.geo:
            return _lone(stack, survey, options, workers)
        raise omissions.no_panorama(graph, previews)
    with stopwatch.stage("pairs"):
        group = survey.matcher.without_strays(graph, graph.panoramas[0])
        group = replace(group, views={**group.views, **placement.spares(graph, graph.groups[0], previews)})
    with stopwatch.stage("cameras"):
        alignment = stage.on_stage(group, options) if group.corners and not options.geo else None
        if alignment is None:
            alignment, group = solve.align(group, previews, survey.matcher, options, workers)
    graph = replace(
        graph, pairs={(a, b): pair for (a, b), pair in graph.pairs.items() if not {a, b} <= group.views.keys()}
    )
    on_survey(replace(survey, graph=(graph := graph.with_pairs(group.pairs.values()))))
    with stopwatch.stage("seams"):
        cache = survey.cache.among(alignment.cameras)
        alignment, composed, notes = _composed(alignment, cache, options, workers)
    if (stated := group.views[min(group.views)].stage) and stated.option and not group.corners:
        notes.append(f"The tiles do not fit {stated.option}, and were matched without it. Check it against them.")
    omitted = omissions.left_out(graph, previews, alignment.cameras)
    inputs = [*_paths(options.mask, options.positions), *(each.photo.path for each in omitted if each.photo.path)]
    return panorama.Panorama(cache, alignment, composed, omitted, workers, stopwatch, inputs, notes)


def _sphere(
    shot: spheres.Shot, survey: Survey, options: Options, workers: Workers, on_survey: Callable[[Survey], None]
) -> Panorama:
    cache, stopwatch = survey.cache, survey.stopwatch
    if len(cache.photos) == 1:
        cache = ImageCache(shot.views, options.max_megapixels)
        for preview in shot.previews:
            cache.adopt(preview)
    with stopwatch.stage("cameras"):
        alignment = shot.alignment()
    on_survey(replace(survey, cache=cache, graph=ViewGraph(cache.photos, {}).with_pairs(alignment.pairs)))
    with stopwatch.stage("seams"):
        _, composed, _ = _composed(alignment, cache, options, workers)
    return panorama.Panorama(cache, alignment, composed, [], workers, stopwatch, _paths(options.mask))


def _scrolled(survey: Survey, options: Options, workers: Workers) -> Panorama:
    with survey.stopwatch.stage("seams"):
        cache, alignment, composed = scrolling.composed(survey.graph.among(survey.graph.groups[0]), options)
    omitted = omissions.left_out(survey.graph, survey.cache.previews, alignment.cameras)
    inputs = [*_paths(options.mask), *(each.photo.path for each in omitted if each.photo.path)]
    return panorama.Panorama(cache, alignment, composed, omitted, workers, survey.stopwatch, inputs)


def _with_stacks_fused(survey: Survey, options: Options, workers: Workers) -> Survey:
    cache = survey.cache
    with survey.stopwatch.stage("pairs"):
        graph = stacks.with_repeats(survey.graph, cache.previews, survey.matcher)
        views = brackets.fused(graph, cache.previews, cache.format, options, workers)
    if len(views) == len(graph.views):
        return survey
    cache.forget()
    return _surveyed(views, options, workers, survey.stopwatch)


def _lone(stack: View, survey: Survey, options: Options, workers: Workers) -> Panorama:
    alignment, frame = brackets.alone(stack, options)
    with survey.stopwatch.stage("seams"):
        composed = plan.compose(alignment, survey.cache.previews, replace(options, fill=False), workers, frame)
    if frame and survey.cache.previews[stack.id].grey.opaque is None:
        composed = replace(composed, has_gaps=False)
    omitted = omissions.left_out(survey.graph, survey.cache.previews, alignment.cameras)
    return panorama.Panorama(
        survey.cache, alignment, composed, omitted, workers, survey.stopwatch, _paths(options.mask)
    )


def follow_template(photos: Sequence[View], options: Options) -> Panorama:
    """The panorama of photos that take the places of those in `options.template`, in order. Nothing is matched."""
    photos = masked(photos, options.mask)
    if len(photos) == 1:  # the two cameras of a 360° frame have one input
        photos = [replace(photos[0], parts=photos[0].inputs)]
    return _follow(str(options.template), photos, options)


def _follow(name: str, new_photos: Sequence[View] | None, options: Options) -> Panorama:
    project = projects.read_project(name, new_photos)
    frame = projects.frame_of(project, options, name)
    photos = masked(project.views, None if new_photos else options.mask)
    if len(photos) < len(project.views):
        raise StitchError(f"The mask {options.mask} is one of the photos of {name}. Give a picture of its own.")
    cache, workers, stopwatch = ImageCache(photos, options.max_megapixels), _workers(options), Stopwatch()
    with stopwatch.stage("previews"):
        workers.map(cache.preview, photos, "Reading")
        if any(projects.near_pairs(project.alignment, HAND_DRIFT)) and not any(view.is_measured for view in photos):
            alignment, views = brackets.fused_by_cameras(project.alignment, cache, workers)
            if len(views) < len(photos):
                project, cache = replace(project, alignment=alignment), ImageCache(views, options.max_megapixels)
                workers.map(cache.preview, views, "Merging")
    with stopwatch.stage("seams"):
        _, composed, _ = _composed(project.alignment, cache, options, workers, frame)
    projects.check_shown(composed, name)
    inputs = _paths(name, options.mask, *project.switched_off)
    notes = [*project.notes, *projects.unused(project, options, name)]
    return panorama.Panorama(cache, project.alignment, composed, [], workers, stopwatch, inputs, notes)


def _composed(
    alignment: Alignment, cache: ImageCache, options: Options, workers: Workers, frame: Canvas | None = None
) -> tuple[Alignment, Plan, list[str]]:
    views = [cache.photos[id] for id in alignment.cameras]
    may_be_screenshots = alignment.motion.is_flat and not any(v.focal_hint or v.kind == "jpeg" for v in views)
    if options.exact or may_be_screenshots or all(view.is_measured for view in views):
        return exactness.composed(alignment, cache, options, workers, frame)
    compose = partial(plan.compose, options=options, workers=workers, frame=frame)
    return alignment, spheres.planned_by_halves(alignment, cache.previews, compose), []


def _workers(options: Options) -> Workers:
    return Workers(options.jobs or usable_cores(), options.progress)


def _paths(*names: str | None) -> list[Path]:
    return [Path(name).absolute() for name in names if name]
