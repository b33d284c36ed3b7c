"""What users read from a panorama is in the order in which they gave the photos, whatever ids the stages use."""

from dataclasses import replace

import numpy as np
import pytest

import stitcher
from stitcher.geometry.homography import transform
from stitcher.model.alignment import LeftOut
from tests.scenes import flat_world, scan

CENTRES = np.array([(1100, 520), (500, 500), (800, 480)])
GAINS = np.array([1, 0.9, 1.1])


def reversed_indices(panorama):
    """As if the same photos had been given last to first."""
    layers = [replace(layer, view=replace(layer.view, index=2 - layer.view.index)) for layer in panorama.plan.layers]
    return replace(panorama, plan=replace(panorama.plan, layers=tuple(layers)))


@pytest.fixture(scope="module")
def stitched():
    tiles = [(20 + 0.7 * scan(flat_world(), centre).pixels) * gain for centre, gain in zip(CENTRES, GAINS, strict=True)]
    return stitcher.stitch([np.uint8(tile + 0.5) for tile in tiles])


@pytest.mark.parametrize("step", [1, -1])
def test_cameras_and_pairs_come_as_given_with_their_true_places_and_gains(stitched, step):
    panorama = stitched if step == 1 else reversed_indices(stitched)
    entry, centres = panorama.describe(), CENTRES[::step]
    assert [photo.id for photo in panorama.photos] == [0, 1, 2]
    names = [photo.name for photo in panorama.photos]
    assert entry["photos"] == names == [camera["photo"] for camera in entry["cameras"]]

    found = np.array([camera["centre_px"] for camera in entry["cameras"]])
    assert found == pytest.approx(centres - CENTRES.min(0) + (239.5, 179.5), abs=1)
    assert found - found[0] == pytest.approx(centres - centres[0], abs=0.1)
    assert panorama.panorama_from_photo((239.5, 179.5), 0) == pytest.approx(found[0], abs=1e-3)
    evened = np.array([camera["gain"] for camera in entry["cameras"]]) * GAINS[::step, None]
    assert evened == pytest.approx(np.ones((3, 3)), abs=0.015)

    ends = [(names.index(pair["a"]), names.index(pair["b"])) for pair in entry["pairs"]]
    assert ends == ([(0, 2), (1, 2)] if step == 1 else [(0, 1), (0, 2)])
    for (a, b), pair in zip(ends, entry["pairs"], strict=True):
        shift = centres[a] - centres[b]
        point = np.array([(240, 180)]) - shift / 2
        assert transform(np.array(pair["b_from_a"]), point) == pytest.approx(point + shift, abs=0.2)
        assert pair["error_px"] < 0.2


def test_photos_left_out_have_their_index_as_id(stitched):
    view = stitched.photos[0]
    omitted = [LeftOut(replace(view, id=3, index=4), "late"), LeftOut(replace(view, id=4, index=3), "early")]
    found = replace(stitched, omitted=omitted).left_out
    assert [(each.photo.id, each.reason) for each in found] == [(3, "early"), (4, "late")]
