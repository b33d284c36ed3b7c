"""Which photos a batch puts together."""

from itertools import combinations

import numpy as np
import pytest

from stitcher import stitch_batch
from stitcher.match import search, weak_links
from stitcher.match.candidates import time_clusters
from stitcher.match.weak_links import weak_cut
from stitcher.model.view import View
from tests.cards import groups_of, row, rows_with_one_poster, save, save_all


def planned(folder, **options):
    result = stitch_batch(folder, folder / "out", dry_run=True, **options)
    assert not result["failed"] and not (folder / "out").exists()
    return result


CLOCKS = {
    "none": lambda scene, k, rng: None,
    "right": lambda scene, k, rng: 3600 * scene + 5 * k,
    "stopped": lambda scene, k, rng: 0,
    "random": lambda scene, k, rng: rng.integers(3000),
    "reset halfway": lambda scene, k, rng: 3600 * scene + k if k < 2 else -(10**8) + 10 * scene + k,
}


@pytest.mark.parametrize(("clock", "detector"), [*((clock, "sift") for clock in CLOCKS), ("none", "orb")])
def test_a_shuffled_heap_gives_its_panoramas_back_whatever_the_clock(tmp_path, monkeypatch, clock, detector):
    monkeypatch.setattr(search, "_SHARD", 1600)  # so that this small heap takes the path of a large one
    rng = np.random.default_rng(1)
    names = iter(rng.permutation(100))
    scenes = [
        sorted(
            save(tmp_path / f"{next(names)}.jpg", pixels, CLOCKS[clock](scene, k, rng))
            for k, pixels in enumerate(row(scene, count))
        )
        for scene, count in enumerate((4, 3, 2, 1))
    ]
    result = planned(tmp_path, detector=detector)
    assert groups_of(result) == sorted(scenes[:3])
    assert [each["photo"] for each in result["left_out"]] == scenes[3]


def test_separate_folders_are_separate_jobs(tmp_path):
    photos = row(0, 4)
    halves = [save_all(tmp_path / "a", photos[:2]), save_all(tmp_path / "a" / "deeper", photos[2:])]
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    save_all(tmp_path / ".hidden", photos)
    assert groups_of(planned(tmp_path)) == halves


def test_repeated_shots_are_no_panorama_but_a_slow_pan_is(tmp_path):
    burst = save_all(tmp_path / "burst", row(1, 3, step=6))
    copies = save_all(tmp_path / "copies", row(2, 1) * 2)
    pan = save_all(tmp_path / "pan", row(3, 6, step=30))
    result = planned(tmp_path)
    assert groups_of(result) == [pan]
    assert [each["photo"] for each in result["left_out"] if "repeats the view" in each["reason"]] == burst + copies


def test_a_poster_in_two_scenes_does_not_join_them(tmp_path, monkeypatch):
    scenes = [save_all(tmp_path, photos, prefix) for prefix, photos in zip("ab", rows_with_one_poster(), strict=True)]
    assert groups_of(planned(tmp_path)) == scenes
    monkeypatch.setattr(weak_links, "weak_cut", lambda group, weights: [])
    assert groups_of(planned(tmp_path)) == [scenes[0] + scenes[1]]


@pytest.mark.parametrize("seed", range(10))
def test_the_cut_finds_a_planted_weak_link_and_no_other(seed):
    rng = np.random.default_rng(seed)
    photos = (3 * rng.permutation(40)).tolist()
    sides, weights = (photos[: (split := rng.integers(2, 38))], photos[split:]), {}
    for side in sides:
        for (i, a), (j, b) in combinations(enumerate(side), 2):
            if j == i + 1 or rng.random() < 0.05:
                weights[min(a, b), max(a, b)] = rng.uniform(0.4, 1)
    bridge = tuple(sorted(int(rng.choice(side)) for side in sides))
    assert weak_cut(sorted(photos), weights | {bridge: 0.03}) == [bridge]
    assert weak_cut(sorted(photos), weights | {bridge: 0.4}) == []


def test_time_clusters_follow_chains_in_time_and_part_by_place():
    rome, oslo = (41.9, 12.5), (59.9, 10.7)
    shots = [(200, None), (0, None), (100, rome), (None, rome), (900, None)]
    shots += [(5000, rome), (5001, oslo), (5002, rome), (5003, oslo)]
    photos = [View(id, "", None, 1, 1, taken=taken, place=place) for id, (taken, place) in enumerate(shots)]
    assert time_clusters(photos) == [[0, 1, 2], [5, 7], [6, 8]]
    assert time_clusters(photos[3:4]) == []
