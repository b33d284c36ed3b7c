"""Turns the stacks of a bracketed set into one view each, all with the same tones."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from stitcher.api.cache import ImageCache
from stitcher.api.projects import near_pairs
from stitcher.compose.framing import within_limit
from stitcher.geometry.box import Box
from stitcher.geometry.camera import Camera, Motion
from stitcher.geometry.canvas import Canvas
from stitcher.geometry.homography import fit_homography, transform
from stitcher.geometry.least_squares import NormalEquations
from stitcher.geometry.lens import Lens
from stitcher.geometry.projection import PLANAR
from stitcher.geometry.rotation import best_rotation, unit
from stitcher.image.filters import fitted, values_at
from stitcher.image.merge import Exposure, Merge
from stitcher.image.raster import Raster
from stitcher.image.response import Response, paired_levels
from stitcher.image.tone_map import ToneCurve, brightness
from stitcher.io.bracket import BracketSource
from stitcher.io.exif import exposure_stops
from stitcher.match.stacks import Stack, is_bracketed, stacks_of
from stitcher.model.alignment import Alignment, Matches, Pair, Preview
from stitcher.model.graph import ViewGraph
from stitcher.model.options import Options
from stitcher.model.plan import Plan
from stitcher.model.view import PixelFormat, View
from stitcher.runtime.arrays import Floats
from stitcher.runtime.workers import Workers

_MOST_PAIRS = 40  # are enough to tell the response
_LIGHT_PIXELS = 60_000  # of each stack, from which the tones are decided
_PROBES = np.mgrid[0.01:0.99:80j, 0.01:0.99:60j].T
_LOWEST_WHITE = 230  # level; some cameras clip short of 255
_LEAST_OVERLAP = 0.1  # share of a photo of a project, for another to tell its exposure
_GAMMA = 2.2  # a project states gains on the stored values
_SLIVER = 1  # pixels that an exposure may fall short of the reference's edge, since its own edge stands in


def fused(
    graph: ViewGraph, previews: Mapping[int, Preview], format: PixelFormat, options: Options | None, workers: Workers
) -> list[View]:
    """The graph's views, with each stack of a bracketed group as one that has its reference's id.

    `options` are None for a project, which has a canvas of its own.
    """
    views: list[View] = []
    for group in graph.groups:
        own = graph.among(group)
        stacks = list(stacks_of(own, previews))
        if not is_bracketed(stacks):
            views += [previews[id].view for id in group]
        elif len(stacks) == 1 and options and _is_as_shot(options):  # its canvas leaves the rim out
            views += _fused(stacks, own, previews, format, workers)
        else:
            views += map(_without_rim, _fused(stacks, own, previews, format, workers))
    return sorted(views, key=lambda view: view.id)


def fused_by_cameras(alignment: Alignment, cache: ImageCache, workers: Workers) -> tuple[Alignment, list[View]]:
    """Of a project, in which photos are matched only by their cameras."""
    cameras, links = alignment.cameras, []
    for a, b in near_pairs(alignment, 1):
        here = _PROBES[::5, ::5].reshape(-1, 2) * cameras[a].lens.size
        rays = cameras[a].world_from_photo(here := here[cameras[a].lens.shows(here)])
        if (shared := cameras[b].sees(rays)).mean() > _LEAST_OVERLAP:
            points = Matches(here[shared], cameras[b].photo_from_world(rays[shared]))
            links.append(Pair(a, b, points=points, b_from_a=fit_homography(points.in_a, points.in_b)))
    views = fused(ViewGraph(cache.photos, {}).with_pairs(links), cache.previews, cache.format, None, workers)
    kept = {view.id: cameras[view.id] for view in views}
    return replace(
        alignment, cameras=kept, pairs=[pair for pair in alignment.pairs if {pair.a, pair.b} <= kept.keys()]
    ), views


def unstacked(alignment: Alignment, plan: Plan) -> tuple[Alignment, Plan]:
    """With a layer for each exposure, as a project lists them."""
    layers, cameras, pairs = [], dict(alignment.cameras), list(alignment.pairs)
    for layer in plan.layers:
        if not isinstance(source := layer.view.source, BracketSource):
            layers.append(layer)
            continue
        lens, reference = layer.camera.lens, layer.view.id
        here = _PROBES[6::16, 8::16].reshape(-1, 2) * lens.size
        for photo, exposure in zip(source.photos, source.merge.exposures, strict=True):
            there = transform(exposure.from_reference, here)
            rotation = best_rotation(unit(lens.unproject(here)), unit(lens.unproject(there)))
            camera, cameras[photo.id] = (
                replace(each, rotation=rotation @ each.rotation)
                for each in (layer.camera, alignment.cameras[reference])
            )
            gain = replace(layer.gain, pixels=layer.gain.pixels * 2 ** (-exposure.stops.mean() / _GAMMA))
            layers.append(
                replace(layer, view=photo, camera=camera, gain=gain, exposure=replace(layer.exposure, shoulder=0))
            )
            if photo.id != reference:
                pairs.append(Pair(reference, photo.id, points=Matches(here, there)))
    return replace(alignment, cameras=cameras, pairs=pairs), replace(plan, layers=tuple(layers))


def alone(view: View, options: Options) -> tuple[Alignment, Canvas | None]:
    """The camera of a single stack; and the canvas of its own pixels, unless the options ask for another."""
    is_fisheye, half = options.is_fisheye, math.radians(options.fov or 0) / 2
    focal = view.width / 2 / (half if is_fisheye else math.tan(half)) if half else view.focal_hint or view.diagonal
    lens = Lens(view.width, view.height, focal, fisheye=is_fisheye and not _is_as_shot(options))
    alignment = Alignment(Motion.ROTATION, {view.id: Camera(lens)}, [])
    if not _is_as_shot(options):
        return alignment, None
    frame = Canvas(PLANAR, focal, lens.centre, view.width, view.height).cropped(_shared(view))
    return alignment, within_limit(frame, options.max_megapixels)


def _is_as_shot(options: Options) -> bool:
    return options.projection in ("auto", "planar") and not options.turns


def _fused(
    stacks: Sequence[Stack], graph: ViewGraph, previews: Mapping[int, Preview], format: PixelFormat, workers: Workers
) -> list[View]:
    pairs = [levels for stack in stacks for _, _, levels in stack.steps]
    response = Response.fitted(pairs[:: math.ceil(len(pairs) / _MOST_PAIRS)])
    white = max(_LOWEST_WHITE, *(float(levels.max()) for levels in pairs)) / 255
    stops = _stops(stacks, graph, previews, response, format.channels)

    def merged(stack: Stack) -> tuple[Merge, Raster]:
        colours = [previews[photo].colour for photo in stack.photos]
        exposures = [Exposure(stack.from_reference[photo], stops[photo]) for photo in stack.photos]
        merge = Merge(exposures, stack.photos.index(stack.reference), response, white).without_ghosts(colours)
        like = colours[merge.reference]
        return merge, fitted(merge.light(colours, like, like.box)[0], _LIGHT_PIXELS)

    merges = workers.map(merged, stacks, "Merging")
    samples = [
        brightness(values_at(light, _PROBES * graph.views[stack.reference].box[2:]))
        for stack, (_, light) in zip(stacks, merges, strict=True)
    ]
    curve = ToneCurve.of(response, np.ravel(samples))
    dtype, power = np.dtype(format.dtype).name, _power(stacks, graph, stops)

    def view(k: int) -> View:
        (merge, light), photos = merges[k], [previews[photo].view for photo in stacks[k].photos]
        reference = photos[merge.reference]
        return replace(
            reference,
            source=BracketSource(photos, format, merge, curve.around(light), dtype, power),
            parts=tuple(sorted(photos, key=lambda photo: photo.index)),
            channels=format.channels,
            dtype=dtype,
            bits=format.bits,
            profile=format.profile,
            path=None,
            kind="bracket",
            orientation=1,
        )

    return workers.map(view, range(len(stacks)))


def _stops(
    stacks: Sequence[Stack], graph: ViewGraph, previews: Mapping[int, Preview], response: Response, channels: int
) -> dict[int, Floats]:
    """Each photo's exposure (channels,). The camera may have centred each bracket anew, so the overlaps tell."""
    stops: dict[int, Floats] = {}
    stack_of = {photo: k for k, stack in enumerate(stacks) for photo in stack.photos}
    for stack in stacks:
        own = {stack.steps[0][0] if stack.steps else stack.reference: np.zeros(channels)}
        for known, new, levels in stack.steps:
            own[new] = own[known] + response.step(levels)
        stops |= {photo: each - own[stack.reference] for photo, each in own.items()}
    links = [link for link in graph.links if stack_of[link.a] != stack_of[link.b]]
    if not links:
        return stops
    misses = []
    for link in links:
        levels = paired_levels(previews[link.a].colour, previews[link.b].colour, link.points.in_a, link.points.in_b)
        misses.append((response.step(levels) + stops[link.a] - stops[link.b]).mean())
    equations = NormalEquations.of(
        np.array([(stack_of[link.a], stack_of[link.b]) for link in links]),
        np.broadcast_to((1.0, -1.0), (len(links), 1, 2)),
        np.array(misses)[:, None],
        np.array([[len(link.points)] for link in links], float),
        (np.full(len(stacks), 1e-3), np.zeros(len(stacks))),
    )
    offsets = equations.solve(np.ones(len(stacks), bool))
    return {photo: own + offsets[stack_of[photo]] for photo, own in stops.items()}


def _power(stacks: Sequence[Stack], graph: ViewGraph, stops: Mapping[int, Floats]) -> float:
    """EXIF's spans of the stacks over the fitted ones. Tags that were copied from one photo to all tell nothing."""
    stated = fitted = 0.0
    for stack in stacks:
        dark, bright = (exposure_stops(graph.views[stack.photos[end]].tags) for end in (0, -1))
        if dark is not None and bright is not None:
            stated += bright - dark
            fitted += float((stops[stack.photos[-1]] - stops[stack.photos[0]]).mean())
    return stated / fitted if fitted / 3 < stated < fitted * 3 else 1


def _shared(view: View) -> Box:
    """The pixels of a stack that every exposure shows."""
    assert isinstance(view.source, BracketSource)
    merge, whole = view.source.merge, view.box
    corners = np.array([(x, y) for y in (0, whole.height) for x in (0, whole.width)], float)
    seen = np.array([transform(np.linalg.inv(each.from_reference), corners) for each in merge.exposures])
    low = np.ceil([seen[:, ::2, 0].max(), seen[:, :2, 1].max()]).astype(int).tolist()
    high = np.floor([seen[:, 1::2, 0].min(), seen[:, 2:, 1].min()]).astype(int).tolist()
    return Box(*low, *high).grown(_SLIVER) & whole


def _without_rim(view: View) -> View:
    inner, whole = _shared(view), view.box
    sides = (
        whole._replace(right=inner.left),
        whole._replace(bottom=inner.top),
        whole._replace(left=inner.right),
        whole._replace(top=inner.bottom),
    )
    rim = [
        np.array([(left, top), (right - 1, top), (right - 1, bottom - 1), (left, bottom - 1)], float)
        for left, top, right, bottom in sides
        if right > left and bottom > top
    ]
    return replace(view, hidden=(*view.hidden, *rim))
