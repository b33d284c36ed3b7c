"""The same photos give the same picture in any order, with strays or without, alone or in a batch."""

import pickle
from pathlib import Path

import cv2
import numpy as np
import pytest

import stitcher
from stitcher.api import pipeline
from stitcher.model.options import Options
from stitcher.runtime.workers import Workers
from tests.cards import open_views, row, save_all
from tests.unkind import hand_held


@pytest.fixture(scope="module")
def photos():
    return [view.pixels for view in hand_held((0, 30, 62, 90))]


def test_the_order_of_arrays_changes_nothing(photos):
    assert np.array_equal(stitcher.stitch(photos).to_array(), stitcher.stitch(photos[::-1]).to_array())


@pytest.mark.parametrize("options", [{}, {"max_megapixels": 0.03}], ids=["whole", "reduced"])
def test_order_strays_and_a_batch_change_nothing(tmp_path, photos, options):
    names = save_all(tmp_path / "card", photos, "b")
    others = [*save_all(tmp_path / "card", row(1, 2), "a"), *save_all(tmp_path / "card", row(2, 1), "c")]
    for k, given in enumerate((names, [names[k] for k in (2, 0, 3, 1)], others + names)):
        stitcher.stitch(given, **options).save(tmp_path / f"{k}.jpg")
    batch = stitcher.stitch_batch(tmp_path / "card", tmp_path / "out", **options)
    (written,) = (Path(each["output"]) for each in batch["panoramas"] if each["photos"] == names)
    assert len({path.read_bytes() for path in (written, *tmp_path.glob("*.jpg"))}) == 1


def test_a_stray_has_no_say_in_the_format():
    grey, stray = [pixels[..., 1].copy() for pixels in row(0)], row(1, 1)[0] * np.uint16(257)
    assert np.array_equal(stitcher.stitch([*grey, stray]).to_array(), stitcher.stitch(grey).to_array())


def test_the_graph_and_the_alignment_pickle_and_no_stage_changes_them(photos):
    survey = pipeline.survey(open_views(photos), Options(), Workers())
    before = pickle.dumps(dict(survey.graph.pairs))
    alignment = pipeline.assemble(survey, Options(), Workers(), lambda _: None).alignment
    assert pickle.dumps(dict(survey.graph.pairs)) == before
    graph, again = pickle.loads(pickle.dumps((survey.graph, alignment)))
    assert graph.groups == [[0, 1, 2, 3]] and np.array_equal(again.cameras[2].rotation, alignment.cameras[2].rotation)


def test_the_host_s_random_generator_is_left_alone(photos):
    def drawn(between):
        cv2.setRNGSeed(7)
        between()
        return cv2.randu(np.zeros(4), 0, 1).tolist()

    assert drawn(lambda: stitcher.stitch(photos[:2], jobs=1)) == drawn(lambda: None)
