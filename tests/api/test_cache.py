import pickle
import tracemalloc
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from PIL import Image

from stitcher.api import cache
from stitcher.api.cache import ImageCache
from tests.cards import open_views
from tests.io.photo_kinds import deep, image, jpeg, scene


@pytest.mark.parametrize("max_megapixels", [None, 1])
def test_a_grey_preview_depends_on_its_view_alone(tmp_path, max_megapixels):
    noisy = scene(1301, 901) + np.random.default_rng(0).integers(0, 40, (901, 1301, 3), np.uint8)
    (tmp_path / "a.jpg").write_bytes(jpeg(noisy))
    image(noisy).icc_transform("p3", input_profile="srgb").tiffsave(tmp_path / "b.tif")
    views = open_views([str(tmp_path / "a.jpg"), str(tmp_path / "b.tif"), deep(scene()) >> 4, deep(scene())])
    together = ImageCache(views, max_megapixels)
    for view in views:
        alone = ImageCache([view], max_megapixels, keep=False).previews[view.id]
        assert np.array_equal(alone.grey.pixels, together.previews[view.id].grey.pixels)


def test_deep_data_is_stretched_but_noise_is_not():
    rng, truth = np.random.default_rng(0), scene()[..., 0]
    faint = (29_000 + 5.0 * truth + rng.normal(0, 4, truth.shape)).astype(np.uint16)
    faint[5, 5], faint[9, 9] = 0, 65535
    blank = rng.normal(29_000, 20, truth.shape).astype(np.uint16)
    faint, blank = (ImageCache(open_views([pixels])).previews[0].grey.pixels for pixels in (faint, blank))
    assert np.ptp(np.percentile(faint, (1, 99))) > 230 and np.corrcoef(faint.ravel(), truth.ravel())[0, 1] > 0.99
    assert blank.std() < 3.5


def test_previews_beyond_the_budget_take_no_memory(monkeypatch):
    views = open_views([np.roll(scene(), shift, 1) for shift in range(60)])
    in_memory = dict(ImageCache(views).previews)
    monkeypatch.setattr(cache, "_MOST_PREVIEW_BYTES", 0)
    tracemalloc.start()
    spilled = dict((spilling := ImageCache(views, keep=False)).previews)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < in_memory[0].grey.pixels.nbytes * len(views) / 4
    for id, preview in in_memory.items():
        for copy in (spilled[id], replace(spilled[id]), pickle.loads(pickle.dumps(spilled[id]))):
            assert np.array_equal(copy.grey.pixels, preview.grey.pixels)
            assert np.array_equal(copy.colour.pixels, preview.colour.pixels)
    assert np.array_equal(pickle.loads(pickle.dumps(spilling)).previews[7].grey.pixels, in_memory[7].grey.pixels)


def test_ids_do_not_depend_on_the_order_given(tmp_path):
    for name, second in [("z.jpg", 1), ("a.jpg", 2), ("9.jpg", None), ("10.jpg", None)]:
        exif = Image.Exif()
        exif[0x8769] = {0x9003: f"2020:01:01 00:00:0{second}"} if second else {}
        Image.fromarray(scene()).save(tmp_path / name, exif=exif)
    names = [str(tmp_path / name) for name in ("z.jpg", "a.jpg", "9.jpg", "10.jpg")]
    for given in permutations(names):
        views = open_views(given)
        assert [(view.id, view.name, given[view.index]) for view in views] == [(k, n, n) for k, n in enumerate(names)]
    arrays = [scene(), scene()[::-1], scene()[:, ::-1]]
    assert [view.index for view in open_views(arrays)] == [2 - view.index for view in open_views(arrays[::-1])]
