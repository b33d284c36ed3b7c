"""Whether the matches hint at a fisheye, and a first value for its lens."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import cv2
import numpy as np

from stitcher.geometry.box import Box
from stitcher.geometry.homography import transfer_errors
from stitcher.geometry.lens import Lens
from stitcher.geometry.rotation import find_rotation
from stitcher.image.circle import Circle, image_circle
from stitcher.model.alignment import Pair, Preview
from stitcher.model.graph import HAND_DRIFT, ViewGraph
from stitcher.model.options import Options
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats

_RIM = 0.98  # share of the circle's radius that is kept: its very edge is dim and fringed
_VOTERS, _FEWEST_MATCHES, _ROUNDS = 4, 8, 100  # pairs; matches of each; rounds of RANSAC
_TOLERANCE = 0.012  # of the diagonal: room for the coarse steps between the candidates
_NARROW, _WIDE = np.radians([60, 140])  # across the diagonal: a lens that hardly bends, and one that does
_ANGLES = np.radians(np.geomspace(100, 340, 14))  # the candidates; a circular fisheye's diagonal reaches far beyond it
_LAWS = (0, -1 / 24, 1 / 12)  # k in radius = focal · (θ + k·θ³): equidistant, equisolid, stereographic
_NEARLY = 0.8  # of the matches, or of those that homographies explain with five more parameters for each pair
_MOST_STACKED = 8  # photos, whose brightest pixels show the image circle


def fisheye_lenses(graph: ViewGraph, previews: Mapping[int, Preview], options: Options) -> dict[int, Lens]:
    """The lenses with which a turning camera explains the most matches; none if nothing speaks for a fisheye."""
    views = graph.views
    voters = [pair for pair in graph.pairs.values() if _can_vote(pair, views[pair.b])]
    voters = sorted(voters, key=lambda pair: (-len(pair.matches), pair.key))[:_VOTERS]
    by_planes = sum(
        _count(transfer_errors(pair.b_from_a, pair.matches.in_a, pair.matches.in_b), views[pair.b]) for pair in voters
    )

    def support(angle: float, law: float, circles: Mapping[Box, Circle | None]) -> float:
        def lens(view: View) -> Lens:
            return fisheye_lens(view, view.diagonal / angle, circles.get(view.box), law)

        return sum(_explained(pair, lens(views[pair.a]), lens(views[pair.b]), options.seed) for pair in voters)

    if not options.is_fisheye and (
        by_planes >= _NEARLY * sum(len(pair.matches) for pair in voters)
        or support(_WIDE, 0, {}) <= max(support(_NARROW, 0, {}), _NEARLY**2 * by_planes)
    ):
        return {}
    circles = {
        box: _circle([previews[id] for id in [id for id in views if views[id].box == box][:_MOST_STACKED]])
        for box in {view.box for view in views.values()}
    }
    first = views[min(views)]
    usual = np.radians(options.fov) * first.diagonal / first.width if options.fov else np.pi  # which wins a tie
    candidates = [(usual, 0.0), *((angle, law) for law in _LAWS for angle in _ANGLES)]
    supports = [support(angle, law, circles) for angle, law in candidates]
    if not options.is_fisheye and max(supports) < _NEARLY * by_planes:
        return {}
    angle, law = candidates[int(np.argmax(supports))]
    return {id: fisheye_lens(view, view.diagonal / angle, circles[view.box], law) for id, view in views.items()}


def fisheye_lens(view: View, focal: float, circle: Circle | None, law: float = 0) -> Lens:
    """`focal` holds on the axis. Hugin's polynomial is 1 at half the shorter side, so its own differs."""
    bend = law * (min(view.width, view.height) / 2 / focal) ** 2
    b = 0.0
    for _ in range(20):  # b = bend · (1 − b)³, by damped steps
        b = max((b + bend * (1 - b) ** 3) / 2, -0.3)
    lens = Lens(view.width, view.height, float(focal / (1 - b)), b=float(b), fisheye=True)
    if circle is None:
        return lens
    x, y = lens.centre
    return lens._replace(shift_x=circle.x - x, shift_y=circle.y - y, circle=circle.radius * _RIM)


def within_circle(preview: Preview, lens: Lens | None) -> Preview:
    """The preview with what lies outside the image circle made transparent."""
    if not (lens and lens.circle):
        return preview
    grey, shown = preview.grey, np.zeros(preview.grey.pixels.shape, np.uint8)
    cv2.circle(
        shown, grey.from_photo(np.array(lens.centre)).round().astype(int).tolist(), int(lens.circle / grey.step), 1, -1
    )
    return replace(preview, grey=replace(grey, opaque=shown > 0 if grey.opaque is None else (shown > 0) & grey.opaque))


def _circle(previews: Sequence[Preview]) -> Circle | None:
    brightest = np.maximum.reduce([preview.grey.pixels for preview in previews])
    return image_circle(replace(previews[0].grey, pixels=brightest))


def _can_vote(pair: Pair, view: View) -> bool:
    """Two shots of one view fit any lens."""
    if pair.found_by != "features" or len(pair.matches) < _FEWEST_MATCHES:
        return False
    return bool(np.median(np.linalg.norm(pair.matches.in_b - pair.matches.in_a, axis=1)) > HAND_DRIFT * view.diagonal)


def _explained(pair: Pair, a: Lens, b: Lens, seed: int) -> float:
    rays_a, rays_b = a.unproject(pair.matches.in_a), b.unproject(pair.matches.in_b)
    fit = find_rotation(rays_a, rays_b, _TOLERANCE * b.diagonal / b.focal, seed, _ROUNDS)
    return _count(np.linalg.norm(b.project(rays_a @ fit.matrix.T) - pair.matches.in_b, axis=1), b) if fit else 0


def _count(errors: Floats, frame: View | Lens) -> float:
    """Of the inliers, each by how near it is."""
    return float(np.exp(-((1.5 * np.fmin(errors / (_TOLERANCE * frame.diagonal), 10)) ** 2)).sum())
