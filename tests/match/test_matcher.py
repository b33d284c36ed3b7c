"""Tracking against known homographies, and the order in which pairs are tried."""

from dataclasses import replace

import numpy as np
import pytest

from stitcher.align import evidence
from stitcher.align.motion import explanations
from stitcher.geometry.camera import Motion
from stitcher.geometry.homography import fit_homography, transfer_errors
from stitcher.geometry.lens import Lens
from stitcher.geometry.rotation import rotation_about
from stitcher.image.filters import grey_of
from stitcher.image.raster import Raster
from stitcher.match.matcher import _escalated
from stitcher.match.tracking import homography_guess, track
from stitcher.model.alignment import Matches, Pair, Preview
from stitcher.model.graph import ViewGraph
from stitcher.model.view import View
from tests.scenes import b_from_a, flat_world, scan


def tracked(step, seed, world_b=0, **flaws):
    """The share of the patches that are found from a guess some 10 px off, and their errors."""
    rng = np.random.default_rng(seed)
    a = scan(flat_world(), (600, 700), size=(800, 600), seed=1, **flaws)
    b = scan(flat_world(world_b), (600 + step, 720), rng.uniform(-5, 5), size=(800, 600), seed=2, **flaws)
    off = np.array([[1, 0, rng.uniform(-10, 10)], [0, 1, rng.uniform(-10, 10)], [0, 0, 1]])
    tracks = track(Raster(grey_of(a.pixels)), Raster(grey_of(b.pixels)), homography_guess(off @ b_from_a(a, b)))
    return tracks.share, transfer_errors(b_from_a(a, b), tracks.found.in_a, tracks.found.in_b)


@pytest.mark.parametrize("step", [200, 660], ids=["wide", "narrow"])
@pytest.mark.parametrize("seed", range(3))
class TestTracking:
    def test_is_good_to_a_tenth_of_a_pixel(self, step, seed):
        share, errors = tracked(step, seed, noise=1)
        assert share > 0.7 and np.median(errors) < 0.1

    def test_sees_through_heavy_noise(self, step, seed):
        share, errors = tracked(step, seed, gain=0.003, noise=1)
        assert share > 0.3 and np.median(errors) < 0.4

    def test_finds_nothing_in_another_scene(self, step, seed):
        assert tracked(step, seed, world_b=1, noise=1)[0] < 0.05


def test_escalation_tries_no_pair_twice_and_none_within_a_group():
    graph, tried, done = ViewGraph(dict.fromkeys(range(4)), {}), [], set()

    def attempt(graph, keys):
        tried.extend(keys)
        return [Pair(*key) for key in keys if key in {(0, 1), (1, 2)}]

    def apart(*keys):
        return lambda graph: {key for key in keys if not any(set(key) <= set(group) for group in graph.groups)}

    for likely in (apart((0, 1), (1, 2), (2, 3)), apart((0, 2), (2, 3), (0, 3))):
        graph = _escalated(graph, attempt, likely, done)
    assert tried == [(0, 1), (1, 2), (2, 3), (0, 3)]


def motion_of_two(points, lens):
    link = Pair(0, 1, points=points, b_from_a=fit_homography(points.in_a, points.in_b))
    views = {id: View(id, "", None, *lens.size, focal_hint=lens.focal) for id in (0, 1)}
    graph, grey = ViewGraph(views, {link.key: link}), Raster(np.zeros((9, 9), np.uint8))
    clues = evidence.Clues.of(graph, {id: Preview(view, grey, grey) for id, view in views.items()})
    undecided = replace(clues, for_rotation=0)  # so that only the points speak
    return evidence.likeliest([fit for each in Motion for fit in explanations(graph, each)], undecided).bundle.motion


@pytest.mark.parametrize("seed", range(4))
def test_a_sliver_of_overlap_does_not_overrule_a_known_lens(seed):
    """With a hand's parallax, a slide can fit a few points along one edge better than the true turn does."""
    rng, lens = np.random.default_rng(seed), Lens(1600, 1200, 1650)
    in_a = rng.uniform((600, 1140), (970, 1170), (18, 2))
    turned = lens.project(lens.unproject(in_a) @ rotation_about(np.radians([36, 0, 0])).T)
    points = Matches(in_a, (turned - turned.mean(0)) * 1.01 + turned.mean(0))
    assert motion_of_two(points, lens) is Motion.ROTATION


@pytest.mark.parametrize(("relief", "motion"), [(0, Motion.PERSPECTIVE), (0.025, Motion.ROTATION)])
def test_two_photos_from_two_spots_are_flat_only_if_the_subject_is(relief, motion):
    rng, lens = np.random.default_rng(0), Lens(1600, 1200, 1650)
    in_a = rng.uniform((700, 50), (1550, 1150), (150, 2))
    rays = lens.unproject(in_a)
    nearness = 1 + 0.6 * rays[:, 1:2] + rng.normal(0, relief, (150, 1))
    in_b = lens.project((rays - nearness * (0.15, 0, 0)) @ rotation_about(np.radians([0, -14, 0])).T)
    assert motion_of_two(Matches(in_a, in_b), lens) is motion
